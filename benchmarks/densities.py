"""Bias of each density on coarse CIR data, and the time of a constant fit beside pymle's. Prints Markdown tables."""

import argparse
import time

import numpy as np
from pymle.core.TransitionDensity import EulerDensity, ExactDensity
from pymle.fit.AnalyticalMLE import AnalyticalMLE
from pymle.models import CIR

import tfp_markov as tm

DENSITIES = ["exact", "euler", "milstein", "shoji-ozaki", "kessler", "matched"]
# kappa, mu, sigma and the step.
DESIGNS = {"kappa dt = 0.5": (2.0, 0.05, 0.1, 0.25), "kappa dt = 0.5, near zero": (2.0, 0.05, 0.3, 0.25)}


def bias(paths: int, steps: int) -> None:
    print("| Density |", " | ".join(f"{name}: {of}" for name in DESIGNS for of in ("kappa", "sigma")), "|")
    print("|---" * (1 + 2 * len(DESIGNS)) + "|")
    for density in DENSITIES:
        cells = []
        for *truth, dt in DESIGNS.values():
            t, estimates = np.arange(steps + 1) * dt, []
            for x in tm.CoxIngersollRoss(*truth).simulate(t, truth[1], paths, seed=0):
                model = tm.CoxIngersollRoss(sigma=tm.Constant(), density=density)
                model.fit(t, x, verbose=0)
                estimates.append([model.parameter_curves[name](t[:1]).numpy().item() for name in ("kappa", "sigma")])
            cells += [f"{error:+.1%}" for error in np.mean(estimates, axis=0) / truth[::2] - 1]
        print("|", " | ".join([density, *cells]), "|", flush=True)


def seconds(function, *arguments, **named) -> float:
    start = time.perf_counter()
    function(*arguments, **named)
    return time.perf_counter() - start


def speed(steps: int) -> None:
    t = np.arange(steps + 1) / 250
    x = tm.CoxIngersollRoss(3.0, 0.3, 0.2).simulate(t, 0.4, seed=0)[0]
    rows = []
    for density, peer in {"euler": EulerDensity, "exact": ExactDensity}.items():
        models = [tm.CoxIngersollRoss(sigma=tm.Constant(), density=density) for _ in range(6)]
        first, *later = (seconds(model.fit, t, x, verbose=0) for model in models)
        estimator = AnalyticalMLE(x, [(0.01, 10), (0.01, 4), (0.01, 1)], 1 / 250, peer(CIR()))
        theirs = min(seconds(estimator.estimate_params, np.array([1, 0.1, 0.4])) for _ in range(3))
        rows.append(f"| {density} | {steps:,} | {first:.3f} | {min(later):.3f} | {theirs:.3f} |")
    print("\n| Density | Steps | First fit (s) | Later fits (s) | pymle (s) |", "|---" * 5 + "|", *rows, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=50)
    parser.add_argument("--timed-steps", type=int, default=10_000)
    arguments = parser.parse_args()
    speed(arguments.timed_steps)
    print()
    bias(arguments.paths, 4000)
