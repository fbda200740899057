"""Bias of each density on coarse CIR data. Prints a Markdown table."""

import argparse

import numpy as np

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=50)
    bias(parser.parse_args().paths, 4000)
