"""How often the bands cover, and how often the test of "does it vary?" raises a false alarm, over many seeds."""

import argparse

import numpy as np
import pandas as pd
from accuracy import print_table
from cases import LISTED, brownian_path, draw
from scipy.signal import lfilter

import tfp_markov as tm

LEVELS = (0.05, 0.01)


def coverage(seeds: range) -> None:
    rows = {}
    for case in LISTED:
        results = []
        for seed in seeds:
            t, x, truth = draw(case, seed)
            model = tm.BrownianMotion(mu=0.0)
            model.fit(t, x, verbose=0)
            bands = [model.curves(t[:-1], simultaneous=whole)["sigma"] for whole in (False, True)]
            pointwise, whole = ((band["lower"] <= truth) & (truth <= band["upper"]) for band in bands)
            results.append((pointwise.mean(), whole.all()))
        rows[case.name] = np.mean(results, axis=0)
    table = pd.DataFrame(rows, ["times covered", "whole curve covered"]).T
    table.loc["mean"] = table.mean()
    print_table(f"95% pointwise and simultaneous bands, {len(seeds)} seeds", table)


def constant_case(name: str, random: np.random.Generator) -> tuple[tm.MarkovModel, str, np.ndarray, np.ndarray]:
    """A model, its varying parameter, and data in which that parameter is constant."""
    n = 200 if "200" in name else 2000
    t = np.linspace(0, 1, n + 1)
    shocks = random.standard_t(6, n) if "Student" in name else random.standard_normal(n)
    if name.startswith("mean"):
        return tm.Regression(scale=tm.Constant()), "mean", t[1:], shocks
    if name.startswith("level"):
        return tm.OrnsteinUhlenbeck(mu=tm.Varying(), sigma=tm.Constant()), "mu", t[1:], lfilter([1], [1, -0.8], shocks)
    return tm.BrownianMotion(mu=0.0), "sigma", t, brownian_path(t, shocks)


def false_alarms(count: int) -> None:
    rows = {}
    for name in ("sigma", "sigma, 200 steps", "sigma, Student-t(6) shocks", "mean", "level of an OU process"):
        p_values = []
        for seed in range(count):
            model, parameter, t, x = constant_case(name, np.random.default_rng(seed))
            model.fit(t, x, verbose=0)
            p_values.append(model.parameter_curves[parameter].estimates[0].p_constant)
        rows[name] = {f"at {level:.0%}": np.mean(np.array(p_values) < level) for level in LEVELS}
    print_table(f"False alarms on a constant parameter, {count} seeds", pd.DataFrame(rows).T, digits=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40, help="for each listed case")
    parser.add_argument("--constants", type=int, default=500, help="data sets for each false-alarm rate")
    options = parser.parse_args()
    if options.seeds:
        coverage(range(100, 100 + options.seeds))
    if options.constants:
        false_alarms(options.constants)
