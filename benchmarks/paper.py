"""The examples of arXiv 2312.08493 under default settings, as Markdown tables. Run with `--help`."""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from accuracy import print_table, rmse
from numpy import cos, pi, sin, sqrt
from peers import gaulss_job, mgcv
from timing import cost

import tfp_markov as tm


class Nonlinear(tm.SDE):
    parameters = {"sigma": tm.Real()}

    def drift(self, t, x, p):
        return 0.4 * tf.cos(x)

    def diffusion(self, t, x, p):
        return (tf.sin(x) + 1.5) * p.sigma + 2


class Example(NamedTuple):
    """`model` takes the curves of `truth` by name. `published` is the paper's RMSE of sigma, from one run."""

    model: Callable
    truth: dict[str, Callable]
    x0: float
    T: float
    n: int
    seeds: int
    published: float = np.nan


WAVE = {"sigma": lambda t: 2 * t + 0.4 + 1.5 * sin(4 * t)}
PRICE = {
    "mu": lambda t: 7.5 * t**2 * sin(3.5 * pi * t),
    "sigma": lambda t: (3 + 3 * t**2 - 3 * t * sin(3 * pi * t)) / 40,
}
EXAMPLES = {
    "E1": Example(lambda sigma: tm.OrnsteinUhlenbeck(2, 0.5, sigma, density="euler"), WAVE, 1, 2, 10_000, 5, 0.142),
    "E2": Example(lambda sigma: tm.ThresholdDiffusion(2, 0.5, sigma), WAVE, 1, 2, 10_000, 5, 0.063),
    "E3": Example(Nonlinear, {"sigma": lambda t: 2 * sin(2 * pi * t) + t}, 1.2, 3.8, 10_000, 10, 0.230),
    "E4": Example(tm.BlackScholes, PRICE, np.exp(1.2), 1.2, 80_000, 5),
}


def measure(example: Example, seed: int) -> dict[str, float]:
    t = np.linspace(0, example.T, example.n + 1)
    true, fitted = example.model(**example.truth), example.model(**{name: tm.Varying() for name in example.truth})
    x = true.simulate(t, example.x0, seed=seed)[0]
    started = time.perf_counter()
    fitted.fit(t, x, verbose=0)
    row = {"seconds": time.perf_counter() - started}
    for name, function in example.truth.items():
        curve, truth = fitted.curves(t[:-1])[name], function(t[:-1])
        row[f"RMSE of {name}"] = rmse(curve["estimate"], truth)
        row[f"coverage of {name}"] = np.mean((curve["lower"] <= truth) & (truth <= curve["upper"]))
    ends = tm.compare_endpoints(true, fitted, t, example.x0, seed=1000 + seed, names=("true", "fitted"), p_value=False)
    return (
        row
        | {f"{name}, {side}": ends.table.loc[name, side] for name in ("mean", "sd") for side in ends.table}
        | {"KS": ends.distance}
    )


def diffusion(name: str, seeds: int | None) -> None:
    example = EXAMPLES[name]
    table = pd.DataFrame({f"seed {seed}": measure(example, seed) for seed in range(seeds or example.seeds)}).T
    summary = pd.DataFrame({"mean": table.mean(), "largest": table.max()}).T
    published = "" if np.isnan(example.published) else f" (published RMSE of sigma: {example.published:.3f})"
    print_table(name + published, pd.concat([table, summary]))


def signs(seeds: int | None) -> None:
    """E3 on many paths. Its diffusion crosses zero, so a fit can end on the wrong side, or beside a pole."""
    example, rows = EXAMPLES["E3"], []
    t, sigma, model = np.linspace(0, example.T, example.n + 1), example.truth["sigma"], Nonlinear()
    true = Nonlinear(sigma)
    for x in true.simulate(t, example.x0, paths=seeds or 100, seed=0):
        model.fit(t, x, verbose=0)
        error = rmse(model.curves(t)["sigma", "estimate"], sigma(t))
        rows.append([error, model.evaluate(t, x, verbose=0) - true.evaluate(t, x, verbose=0)])
    table = pd.DataFrame(rows, columns=["RMSE of sigma", "loss less the truth's"])
    print_table(f"E3 on {len(table)} paths", table.agg(["median", "mean", "max"]))


def regression(seeds: int | None) -> None:
    t = 2 * pi * np.arange(3001) / 3000

    def mean(t):
        return np.column_stack([0.5 + sin(t), cos(t)])

    def scale(t):
        return [0.1, 0.15] * sqrt(abs(mean(t)))

    def correlation(t):
        return 0.5 * sqrt(abs(mean(t).prod(axis=1)))

    true, errors, covered = tm.Regression(mean, scale, correlation), [], []
    for seed in range(seeds or 5):
        x, *fresh = true.simulate(t, paths=21, seed=seed)
        model = tm.Regression()
        model.fit(t, x, verbose=0)
        ours = model.curves(t).xs("estimate", axis=1, level=1)
        rows = {"correlation": {"ours": rmse(ours["correlation[0,1]"], correlation(t))}}
        for k, fit in enumerate(mgcv([gaulss_job(t, column) for column in x.T])):
            for name, theirs, truth in (("mean", "mean", mean(t)), ("scale", "sigma", scale(t))):
                estimates = {"ours": ours[f"{name}[{k}]"], "mgcv": fit.curves[theirs, "estimate"]}
                rows[f"{name}[{k}]"] = {method: rmse(curve, truth[:, k]) for method, curve in estimates.items()}
        errors.append(pd.DataFrame(rows).T)
        limits = [model.predict_interval(t, level) for level in (0.68, 0.95)]
        inside = [(table["lower"].to_numpy() <= fresh) & (fresh <= table["upper"].to_numpy()) for table in limits]
        covered.append(np.mean(inside, axis=(1, 2)))
    table = pd.concat(errors).groupby(level=0).mean()
    print_table("Regression: RMSE beside mgcv's gaulss", table.assign(ratio=table["ours"] / table["mgcv"]))
    coverage = pd.DataFrame(np.mean(covered, axis=0), ["68% interval", "95% interval"], ["x[0]", "x[1]"])
    print_table("Regression: share of fresh observations inside the prediction intervals", coverage)


def simulation_times(repeats: int) -> pd.DataFrame:
    from pymle import models
    from pymle.sim.Simulator1D import Simulator1D

    t, rows = np.linspace(0, 2, 10_001), {}
    for ours, theirs, parameters in (
        (tm.OrnsteinUhlenbeck, models.OrnsteinUhlenbeck, [2.0, 0.5, 0.3]),
        (tm.BlackScholes, models.GeometricBM, [0.1, 0.3]),
        (tm.CoxIngersollRoss, models.CIR, [2.0, 0.5, 0.3]),
    ):
        peer = theirs()
        peer.params = np.array(parameters)
        simulator = Simulator1D(1.0, len(t) - 1, t[1], peer, sub_step=1, seed=0, method="Euler")
        reference = cost(lambda simulator=simulator: simulator.sim_path(1000), repeats, np.inf).later
        for density in ("exact", "euler"):
            model = ours(*parameters, density=density)
            first, later, *_ = cost(lambda model=model: model.simulate(t, 1.0, 1000, seed=0), repeats, np.inf)
            rows[f"{ours.__name__}, {density}"] = [first, later, reference, reference / later]
    columns = ["first call", "later calls", "pymle (Euler)", "times faster"]
    return pd.DataFrame(rows, columns).T


def simulation(repeats: int | None) -> None:
    print_table("Seconds for 1000 paths of 10,000 steps", simulation_times(repeats or 5))


if __name__ == "__main__":
    others = {"signs": signs, "regression": regression, "simulation": simulation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*EXAMPLES, *others], default=[*EXAMPLES, *others])
    parser.add_argument("--seeds", type=int, help="how many seeds to run (default: five, ten for E3, 100 for signs)")
    arguments = parser.parse_args()
    for study in arguments.only:
        if study in EXAMPLES:
            diffusion(study, arguments.seeds)
        else:
            others[study](arguments.seeds)
