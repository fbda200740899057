"""Bias and coverage on coarse steps, by density. Prints Markdown tables."""

import argparse
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import tfp_markov as tm

DENSITIES = ["exact", "moments", "euler", "milstein", "shoji-ozaki", "kessler", "matched"]
# kappa, mu, sigma and the step.
DESIGNS = {"kappa dt = 0.5": (2.0, 0.05, 0.1, 0.25), "kappa dt = 0.5, near zero": (2.0, 0.05, 0.3, 0.25)}


def bias(paths: int, steps: int, densities: list[str]) -> None:
    print("| Density |", " | ".join(f"{name}: {of}" for name in DESIGNS for of in ("kappa", "sigma")), "|")
    print("|---" * (1 + 2 * len(DESIGNS)) + "|")
    for density in densities:
        cells = []
        for *truth, dt in DESIGNS.values():
            t, estimates = np.arange(steps + 1) * dt, []
            for x in tm.CoxIngersollRoss(*truth).simulate(t, truth[1], paths, seed=0):
                model = tm.CoxIngersollRoss(sigma=tm.Constant(), density=density)
                model.fit(t, x, verbose=0)
                estimates.append([model.parameter_curves[name](t[:1]).numpy().item() for name in ("kappa", "sigma")])
            cells += [f"{error:+.1%}" for error in np.mean(estimates, axis=0) / truth[::2] - 1]
        print("|", " | ".join([density, *cells]), "|", flush=True)


# These equations read no attributes, so their fits may share traces as those of built-in models do.
class LotkaVolterra(tm.SDE, built_in=True):
    """Prey and predators. The rate of birth may vary, and has no reason to."""

    parameters = {"birth": tm.Positive(), "death": tm.Positive(tm.Constant), "sigma": tm.Positive(tm.Constant)}

    def drift(self, t, x, p):
        return x * tf.concat([p.birth - x[:, 1:], x[:, :1] - p.death], 1)

    def diffusion(self, t, x, p):
        return p.sigma * x


class SIR(tm.SDE, built_in=True):
    """The susceptible and the infected among a million people, with the noise of single infections and recoveries."""

    parameters = {"beta": tm.Positive(), "gamma": tm.Positive(tm.Constant)}

    def drift(self, t, x, p):
        infections = p.beta * x[:, :1] * x[:, 1:] / 1e6
        return tf.concat([-infections, infections - p.gamma * x[:, 1:]], 1)

    def diffusion(self, t, x, p):
        rates = tf.concat([p.beta * x[:, :1] * x[:, 1:] / 1e6, p.gamma * x[:, 1:]], 1)
        return tf.sqrt(rates)[:, None] * np.array([[-1.0, 0.0], [1.0, -1.0]])


def _predators(x, h, random):
    rates = np.column_stack([1.0 - x[:, 1], x[:, 0] - 0.8]) - 0.03**2 / 2
    return x * np.exp(rates * h + 0.03 * np.sqrt(h) * random.standard_normal(x.shape))


def _outbreak(x, h, random):
    infections, recoveries = random.poisson([0.4 * x.prod(axis=1) / 1e6 * h, 0.2 * x[:, 1] * h])
    return x + np.column_stack([-infections, infections - recoveries])


def _threshold(x, h, random):
    return x + (0.2 - np.sign(x)) * h + 0.8 * np.sqrt(h) * random.standard_normal(x.shape)


class Process(NamedTuple):
    """`move(x, h, random)` is a short step in NumPy alone, of which `substeps` make one of the `t`."""

    model: type
    truth: dict
    move: object
    start: list
    t: np.ndarray
    substeps: int

    def paths(self, count: int, seed: int = 0) -> np.ndarray:
        random, h = np.random.default_rng(seed), (self.t[1] - self.t[0]) / self.substeps
        states = [x := np.tile(self.start, (count, 1))]
        for _ in self.t[1:]:
            for _ in range(self.substeps):
                x = self.move(x, h, random)
            states.append(x)
        return np.stack(states, 1)


PROCESSES = {
    "Lotka-Volterra, 30 points a cycle": Process(
        LotkaVolterra, {"birth": 1, "death": 0.8, "sigma": 0.03}, _predators, [1.6, 1.0], np.arange(300) * 0.24, 200
    ),
    "SIR, daily": Process(SIR, {"beta": 0.4, "gamma": 0.2}, _outbreak, [999_500.0, 500.0], np.arange(70.0), 500),
    "ThresholdDiffusion, steps of 0.5": Process(
        tm.ThresholdDiffusion, {"kappa": 1, "mu": 0.2, "sigma": 0.8}, _threshold, [0.0], np.arange(1000) * 0.5, 200
    ),
}


def coverage(paths: int, densities: list[str]) -> None:
    print("| Process | Density | Mean errors | Coverage | False findings |\n" + "|---" * 5 + "|")
    for name, process in PROCESSES.items():
        data, truth = process.paths(paths), np.array(list(process.truth.values()))
        for density in densities:
            tables, findings = [], []
            for x in data:
                model = process.model(density=density)
                model.fit(process.t, x, verbose=0)
                tables.append(model.curves(process.t))
                findings.append(any(map(is_found, model.parameter_curves.values())))
            kinds = "estimate", "lower", "upper"
            estimate, lower, upper = (
                np.concatenate([table.xs(kind, axis=1, level=1)[list(process.truth)] for table in tables])
                for kind in kinds
            )
            errors = ", ".join(f"{key} {e:+.1%}" for key, e in zip(process.truth, estimate.mean(axis=0) / truth - 1))
            covered = np.mean((lower <= truth) & (truth <= upper))
            print(f"| {name} | {density} | {errors} | {covered:.0%} | {sum(findings)} |", flush=True)


def is_found(curve) -> bool:
    return isinstance(curve, tm.Varying) and any(estimate.p_constant < 0.05 for estimate in curve.estimates)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=["bias", "coverage"], help="by default both")
    parser.add_argument("--paths", type=int, default=50)
    parser.add_argument("--densities", nargs="+", choices=DENSITIES)
    arguments = parser.parse_args()
    if arguments.study != "coverage":
        bias(arguments.paths, 4000, arguments.densities or DENSITIES)
    if arguments.study != "bias":
        coverage(arguments.paths, arguments.densities or ["moments", "euler"])
