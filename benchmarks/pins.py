"""Pins the outputs of some fifty default fits, to show that a change of structure changes no result.

Run `python benchmarks/pins.py record FILE` before the change, and `python benchmarks/pins.py check FILE` after it.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from cases import KINDS, LISTED, draw, random_case
from operations import FAMILIES

import tfp_markov as tm

DATA = Path(__file__).parents[1] / "examples" / "data"


def fits() -> Iterator[tuple[str, tm.MarkovModel, tm.Trajectory]]:
    for case in [*LISTED[:2], *(random_case(kind, 0) for kind in KINDS)]:
        yield case.name, tm.BrownianMotion(0.0), tm.Trajectory(*draw(case, 0)[:2])
    for case in LISTED[4:6]:
        yield f"mean {case.name}", tm.Regression(), tm.Trajectory(*draw(case, 0, "mean")[:2])
        yield f"level {case.name}", tm.OrnsteinUhlenbeck(mu=tm.Varying()), tm.Trajectory(*draw(case, 0, "level")[:2])
    t, noise = np.linspace(0, 100, 1500), np.random.default_rng(0).standard_normal((1500, 6))
    for name, family in FAMILIES.items():
        x = family.model(**family.truth, **family.options).simulate(t, family.x0, seed=0)[0]
        yield name, family.model(**family.options), tm.Trajectory(t, x)
    yield "oil", tm.BlackScholes(), tm.read_csv(DATA / "wti.csv")
    yield "five columns", tm.Regression(), tm.Trajectory(t, np.sin(t / 9)[:, None] + noise[:, :1] + noise[:, 1:])
    series = np.arange(1500) % 5
    x = np.sin(2 * np.pi * t / 7) + np.tanh(noise[:, 0]) + series + np.exp(t / 100) * noise[:, 1] / 3
    panel = tm.Trajectory(t, x, series, {"load": noise[:, 0]})
    yield "terms", tm.Regression(tm.Varying(7, "load", random_effect=True), tm.Linear()), panel
    x = noise[:, 0].cumsum()
    x[700], x[300:330] = x[700] + 40, x[300]
    yield "tick and stale run", tm.BrownianMotion(), tm.Trajectory(pd.bdate_range("2015", periods=1500), x)
    yield "noisy", tm.BrownianMotion(observation_noise=tm.Constant()), tm.Trajectory(t, x[::-1] + noise[:, 1])


def outputs(model: tm.MarkovModel, data: tm.Trajectory) -> np.ndarray:
    """The curves with their bands within and beyond the data, then the log-likelihood, evidence and effective d.f."""
    model.fit(data, verbose=0)
    curves = model.curves(data.t.min() + np.ptp(data.t) * np.linspace(-0.1, 1.3, 57))
    return np.append(curves, [model.report.log_likelihood, model.report.evidence, model.report.effective_weights])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file", type=Path, help="ends in .npz")
    parser.add_argument("--tolerance", type=float, default=1e-6, help="the largest relative change that passes")
    options = parser.parse_args()
    warnings.simplefilter("ignore", tm.FitWarning)
    found = {name: outputs(model, data) for name, model, data in fits()}
    if options.action == "record":
        np.savez(options.file, **{name.replace("/", "_"): values for name, values in found.items()})
        return 0
    pinned, moved = np.load(options.file), 0
    for name, values in found.items():
        old = pinned[name.replace("/", "_")]
        change = np.nanmax(np.abs(values - old) / (np.abs(old) + 0.01 * np.median(np.abs(old)) + 1e-300))
        if not change <= options.tolerance:
            moved += 1
            print(f"{name}: changed by {change:.2g}; log evidence {old[-2]:.2f} to {values[-2]:.2f}")
    print(f"{len(found) - moved} of {len(found)} fits are as pinned.")
    return int(moved > 0)


if __name__ == "__main__":
    sys.exit(main())
