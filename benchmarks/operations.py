"""The cost of each operation for each family of models. Run by speed.py."""

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tfp_markov_cli import main
from timing import cost, isolated, markdown, spell

import tfp_markov as tm
from tfp_markov.choice import command_name


class Family(NamedTuple):
    """A class, the true parameters of its data, and its options, both as arguments and as the command's flags."""

    model: type
    truth: dict
    x0: object = 1.0
    options: dict = {}
    flags: str | None = ""


class OwnEquation(tm.SDE):
    parameters = {"rate": tm.Positive(tm.Constant), "sigma": tm.Positive()}

    def drift(self, t, x, p):
        return -p.rate * tf.tanh(x)

    def diffusion(self, t, x, p):
        return p.sigma * (1.5 + tf.sin(x))


def wave(level: float) -> Callable:
    return lambda t: level * np.exp(0.4 * np.sin(t / 10))


GROWTH = {"mu": 0.05, "sigma": wave(0.3)}
PULL = {"kappa": 1.5, "mu": 0.6, "sigma": wave(0.3)}
JUMPS = {"jump_rate": 0.5, "jump_mean": -0.2, "jump_sd": 0.3}
FAMILIES = {
    "Brownian motion": Family(tm.BrownianMotion, GROWTH),
    "Black-Scholes": Family(tm.BlackScholes, GROWTH),
    "Black-Scholes, Student-t": Family(tm.BlackScholes, GROWTH | {"df": 5}, 1, {"noise": "student"}, "--noise student"),
    "Ornstein-Uhlenbeck": Family(tm.OrnsteinUhlenbeck, PULL),
    "Ornstein-Uhlenbeck, two columns": Family(
        tm.OrnsteinUhlenbeck, PULL | {"correlation": wave(0.5)}, [1.0, 0.0], flags="--values 0 1"
    ),
    "Threshold diffusion": Family(tm.ThresholdDiffusion, PULL),
    "Cox-Ingersoll-Ross": Family(tm.CoxIngersollRoss, PULL),
    "3/2": Family(tm.ThreeHalves, PULL),
    "CEV": Family(tm.CEV, {"mu": 0.05, "sigma": wave(0.05), "gamma": 0.7}),
    "CKLS": Family(tm.CKLS, PULL | {"gamma": 0.7}),
    "Exponential OU": Family(tm.ExponentialOrnsteinUhlenbeck, PULL),
    "Logistic growth": Family(tm.LogisticGrowth, {"rate": 0.5, "capacity": 2.0, "sigma": wave(0.2)}),
    "Jacobi": Family(tm.Jacobi, PULL, 0.5),
    "Pearson": Family(tm.Pearson, PULL | {"width": 1.0, "skew": 0.2}),
    "Hidden velocity": Family(tm.IntegratedOrnsteinUhlenbeck, PULL),
    "Merton jumps": Family(tm.MertonJumpDiffusion, {"mu": 0.1, "sigma": wave(0.2), **JUMPS}),
    "OU with jumps": Family(tm.OrnsteinUhlenbeckJumps, PULL | JUMPS),
    "Autoregression": Family(tm.Autoregression, {"mu": 3.0, "sigma": wave(0.5), "phi1": 0.5}),
    "Poisson counts": Family(tm.PoissonProcess, {"rate": wave(300.0)}),
    "Negative binomial counts": Family(tm.NegativeBinomialProcess, {"rate": wave(300.0), "dispersion": 1.0}),
    "Markov chain": Family(tm.MarkovChain, {"probability": wave(0.3)}),
    "Regression": Family(tm.Regression, {"mean": wave(2.0), "scale": wave(0.5)}),
    "An SDE of one's own": Family(OwnEquation, {"rate": 1.0, "sigma": wave(0.3)}, flags=None),
}
OPERATIONS = ["simulate", "read", "fit", "curves", "forecast", "backtest", "save", "load", "SavedModel", "command"]
SIZES = (10**2, 10**4, 10**6)


def case(name: str, n: int) -> tuple:
    """A family's data, as `timing.beside_release` takes them."""
    family, t = FAMILIES[name], _times(n)
    return family.model.__name__, t, family.model(**family.truth).simulate(t, family.x0, seed=0)[0], n


def _times(n: int) -> np.ndarray:
    """n times to fit, and a tenth as many for a backtest."""
    return np.arange(n + n // 10) * (100 / n)


def measure(name: str, sizes: tuple[int, ...]) -> Iterator[tuple]:
    """The size, the operation and its cost, smallest size first."""
    for n in sizes:
        with tempfile.TemporaryDirectory() as folder:
            for operation, function in _operations(FAMILIES[name], n, Path(folder)):
                yield n, operation, cost(function, repeats=1, patience=4.0)


def _operations(family: Family, n: int, folder: Path) -> Iterator[tuple[str, Callable]]:
    t, model = _times(n), family.model(**family.options)
    true = family.model(**family.truth, **family.options)
    paths = []
    yield "simulate", lambda: paths.append(true.simulate(t, family.x0, seed=0)[0])
    everything = tm.Trajectory(t, paths[0])
    data = everything[:n]
    data.to_frame().to_csv(folder / "data.csv")
    yield "read", lambda: tm.read_csv(folder / "data.csv", values=data.columns)
    yield "fit", lambda: model.fit(data, verbose=0)
    yield "curves", model.curves
    yield "forecast", lambda: model.forecast(20)
    yield "backtest", lambda: model.backtest(everything)
    yield "save", lambda: model.save(folder / "model.keras")
    yield "load", lambda: tm.load(folder / "model.keras")
    model.export(folder / "exported")
    exported, steps = tf.saved_model.load(folder / "exported"), model.steps(data)
    log_prob = exported.signatures["log_prob"]
    inputs = {key: tf.constant(getattr(steps, key)) for key in log_prob.structured_input_signature[1]}
    yield "SavedModel", lambda: log_prob(**inputs)

    def command() -> None:
        flags = ["--model", command_name(family.model), "--out", tempfile.mkdtemp(dir=folder), *family.flags.split()]
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["fit", str(folder / "data.csv"), *flags]) == 0

    if family.flags is not None:
        yield "command", command


def table(quick: bool) -> str:
    sizes, rows = SIZES[:1] if quick else SIZES, []
    for name in FAMILIES:
        found = {(n, operation): own for n, operation, own in isolated(measure, name, sizes, limit=600)}
        rows += [[name, f"{n:,}", *(_cell(found.get((n, key))) for key in OPERATIONS)] for n in sizes]
        print(name, file=sys.stderr)
    return markdown(["Model", "n", *OPERATIONS], rows)


def _cell(found) -> str:
    return "" if found is None else f"{spell(found.first)} / {spell(found.later)}<br>{found.peak:.1f} GB"
