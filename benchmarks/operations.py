"""What each operation costs for each kind of model: through Python, the command and a SavedModel.

speed.py puts a summary into the docs. Run alone, this prints every operation's first and later call, its peak memory,
and the longest that Ctrl-C would have had to wait.
"""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from hidden import Neuron
from outbreaks import CONTACT, GAMMA, POPULATION, REPORTED, outbreak
from tfp_markov_cli import main
from timing import Cost, cost, isolated, markdown

import tfp_markov as tm

USUAL_ROWS = 2000
SPAN = 100.0


class Family(NamedTuple):
    """A new model, so many rows of data for it, and the command's flags for the same fit if it has any."""

    model: Callable[[], Any]
    data: Callable[[int], Any]
    flags: str | None = None


class OwnEquation(tm.SDE):
    parameters = {"rate": tm.Positive(tm.Constant), "sigma": tm.Positive()}

    def drift(self, t, x, p):
        return -p.rate * tf.tanh(x)

    def diffusion(self, t, x, p):
        return p.sigma * (1.5 + tf.sin(x))


def wave(level: float) -> Callable:
    return lambda t: level * np.exp(0.4 * np.sin(t / 10))


def simulated(true: Callable[[], Any], x0: Any = 1.0) -> Callable[[int], tm.Trajectory]:
    def data(n: int) -> tm.Trajectory:
        t = np.arange(n) * (SPAN / n)
        return tm.Trajectory(t, true().simulate(t, x0, seed=0)[0])

    return data


def intraday(n: int) -> tm.Trajectory:
    """Five-minute prices from 9:00 to 17:00 on weekdays."""
    times = pd.date_range("2024-01-01", periods=5 * n, freq="5min")
    times = times[(times.dayofweek < 5) & (times.hour >= 9) & (times.hour < 17)][:n]
    sigma = wave(0.001)(np.linspace(0, SPAN, n)) * np.where((times.hour == 9) & (times.minute == 0), 4, 1)
    return tm.Trajectory(times, 100 * np.exp(np.cumsum(sigma * np.random.default_rng(0).normal(size=n))))


def hedged(n: int) -> tm.Trajectory:
    t, (market, noise) = np.linspace(0, SPAN, n), np.random.default_rng(0).normal(size=(2, n))
    return tm.Trajectory(t, wave(1.0)(t) * market + 0.5 * noise, covariates={"market": market})


def features(n: int) -> tuple[np.ndarray, np.ndarray]:
    x = (random := np.random.default_rng(0)).uniform(-1, 1, (n, 4))
    return x, np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.3 * np.exp(x[:, 3] / 2) * random.normal(size=n)


def well(n: int) -> tm.Trajectory:
    x = np.zeros(n)
    for k, shock in enumerate(np.random.default_rng(0).normal(0, 0.7 * np.sqrt(0.05), n - 1)):
        x[k + 1] = x[k] + 0.05 * (x[k] - x[k] ** 3) + shock
    return tm.Trajectory(0.05 * np.arange(n), x)


def voltage(n: int) -> tm.Trajectory:
    t = 0.2 * np.arange(n)
    true = Neuron(lambda t: 0.6 + 0.3 * np.sin(50 * t / n), 0.1, 0.8, 0.1, observation_noise=0.15)
    return tm.Trajectory(t, true.simulate(t, [0.0, 0.0], seed=0)[0])


def outbreaks(n: int) -> tm.Trajectory:
    """One outbreak of 150 days in place of the usual number of rows."""
    cases = np.array([outbreak(CONTACT["waves"], seed, False)[0] for seed in range(max(n // USUAL_ROWS, 1))])
    ids, days = np.indices(cases.shape).reshape(2, -1)
    return tm.Trajectory(days, cases.ravel(), ids if len(cases) > 1 else None)


GROWTH = {"mu": 0.05, "sigma": wave(0.3)}
PULL = {"kappa": 1.5, "mu": 0.6, "sigma": wave(0.3)}
JUMPS = {"mu": 0.1, "sigma": wave(0.2), "jump_rate": 0.5, "jump_mean": -0.2, "jump_sd": 0.3}
SKEWED = {"noise": "skew-student"}
FAMILIES = {
    "Black-Scholes": Family(
        tm.BlackScholes, simulated(lambda: tm.BlackScholes(**GROWTH)), "black-scholes --noise normal"
    ),
    "Skewed Student-t noise": Family(
        lambda: tm.BlackScholes(**SKEWED),
        simulated(lambda: tm.BlackScholes(**GROWTH, df=5, skewness=-0.2, **SKEWED)),
        "black-scholes --noise skew-student",
    ),
    "Closed hours": Family(tm.BlackScholes, intraday, "black-scholes --noise normal"),
    "Two-column OU": Family(
        tm.OrnsteinUhlenbeck,
        simulated(lambda: tm.OrnsteinUhlenbeck(**PULL, correlation=wave(0.5)), [1.0, 0.0]),
        "ornstein-uhlenbeck --noise normal --values 0 1",
    ),
    "Exact CIR": Family(
        tm.CoxIngersollRoss, simulated(lambda: tm.CoxIngersollRoss(**PULL)), "cox-ingersoll-ross --noise normal"
    ),
    "Merton jumps": Family(
        tm.MertonJumpDiffusion, simulated(lambda: tm.MertonJumpDiffusion(**JUMPS)), "merton-jump-diffusion"
    ),
    "Poisson counts": Family(tm.PoissonProcess, simulated(lambda: tm.PoissonProcess(wave(300.0))), "poisson-process"),
    "Own SDE": Family(OwnEquation, simulated(lambda: OwnEquation(1.0, wave(0.3)))),
    "Varying coefficient": Family(
        lambda: tm.Regression(tm.Varying(by="market")), hedged, "regression --noise normal --values x --by market"
    ),
    "Four features": Family(tm.Regression, features),
    "Drift by state": Family(tm.Diffusion, well, "diffusion --noise normal"),
    "Hidden velocity": Family(
        tm.IntegratedOrnsteinUhlenbeck,
        simulated(lambda: tm.IntegratedOrnsteinUhlenbeck(**PULL)),
        "integrated-ornstein-uhlenbeck",
    ),
    "Own hidden SDE": Family(lambda: Neuron(observation_noise=tm.Constant()), voltage),
    "SIR outbreak": Family(
        lambda: tm.SIR(gamma=GAMMA, reported=REPORTED, population=POPULATION),
        outbreaks,
        f"sir --fix gamma={GAMMA} reported={REPORTED} --option population={POPULATION}",
    ),
}
LARGER_FIT = "fit, ten times the rows"


def case(name: str, n: int) -> tuple:
    """A family's data as `timing.beside_release` takes them: n rows to fit, and a tenth as many for a backtest."""
    data = FAMILIES[name].data(n + n // 10)
    return FAMILIES[name].model.__name__, data.t, data.x, n


def operations(family: Family, n: int, folder: Path) -> Iterator[tuple[str, Callable]]:
    """In an order in which each can follow those before it."""
    model, data = family.model(), family.data(n)
    yield "fit", lambda: model.fit(data, verbose=0)
    yield "summary", lambda: str(model.summary())
    if isinstance(data, tm.Trajectory):
        (early := family.model()).fit(data[: len(data) * 9 // 10], verbose=0)
        covariates = pd.DataFrame(0.0, range(20), data.covariate_names) if data.covariate_names else None
        yield "forecast", lambda: model.forecast(20, covariates=covariates)
        yield "backtest", lambda: early.backtest(data)
    yield "save", lambda: model.save(folder / "model.keras")
    yield "load", lambda: tm.load(folder / "model.keras")
    yield "export", lambda: model.export(folder / "exported")
    exported, steps = tf.saved_model.load(folder / "exported"), model.steps(model.data)
    log_prob, given = exported.signatures["log_prob"], steps._asdict() | {"features": steps.covariates}
    inputs = {key: tf.constant(given[key]) for key in log_prob.structured_input_signature[1]}
    yield "SavedModel", lambda: log_prob(**inputs)

    def command() -> None:
        flags = ["--out", tempfile.mkdtemp(dir=folder), "--model", *family.flags.split()]
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["fit", str(folder / "data.csv"), *flags]) == 0

    if family.flags is not None:
        data.to_frame().to_csv(folder / "data.csv")
        yield "command", command
    larger = family.data(10 * n)
    yield LARGER_FIT, lambda: model.fit(larger, verbose=0)


def measure(name: str, n: int) -> Iterator[tuple[str, Cost]]:
    with tempfile.TemporaryDirectory() as folder:
        for operation, function in operations(FAMILIES[name], n, Path(folder)):
            yield (
                operation,
                cost(function, repeats=int(operation != "export"), patience=10 if operation == "fit" else 2),
            )


def measured(names: list[str], n: int) -> pd.DataFrame:
    """Each model in a fresh process, so that no trace is shared."""
    rows = {}
    for name in names:
        rows[name] = pd.DataFrame(dict(isolated(measure, name, n, limit=600)), Cost._fields).T
        print(f"{name}\n{rows[name].round(3)}\n", flush=True)
    return pd.concat(rows)


def table(quick: bool) -> str:
    found = measured([*FAMILIES][: 1 if quick else None], USUAL_ROWS)
    first, best = found["first"].unstack(), found[["first", "later"]].min(axis=1).unstack()
    columns = {"First fit": first["fit"], "Later fit": best["fit"], "Ten times the rows": best[LARGER_FIT]}
    columns |= {"First forecast": first["forecast"], "Later forecast": best["forecast"], "Backtest": best["backtest"]}
    columns |= {
        "SavedModel": best["SavedModel"],
        "Command": first["command"],
        "GB": found["peak"].unstack().max(axis=1),
    }
    cells = (
        pd.DataFrame(columns).reindex(found.index.unique(0)).map(lambda x: "-" if x != x else f"{float(f'{x:.2g}'):g}")
    )
    note = (
        f"Seconds, on {USUAL_ROWS:,} rows or one outbreak of 150 days. A forecast has 20 steps, a backtest the last "
        "tenth of the rows, and the SavedModel scores all rows. The command writes its report, and leaves out the "
        f"import and the first fit's tracing. GB is the peak memory. Apart from a fit, a call of over 2 s is not "
        f"repeated, so its first time stands for later ones. Ctrl-C waited at most {found['wait'].max():.1f} s."
    )
    return markdown(["Model", *cells], cells.reset_index().to_numpy().tolist(), note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=list(FAMILIES), metavar="MODEL", help=", ".join(FAMILIES))
    parser.add_argument("--rows", type=int, default=USUAL_ROWS)
    options = parser.parse_args()
    measured(options.models or [*FAMILIES], options.rows)
