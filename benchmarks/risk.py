"""The size and power of the tests of backtests, and the speed of a risk desk's daily calls.

    python benchmarks/risk.py [tests] [draws] [speed] [hourly=FILE]

FILE holds a year of hourly power prices, such as ENTSO-E's day-ahead prices. Times are processor times.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import signal, stats

import tfp_markov as tm

DAYS, RUNS = 1000, 500


def volatile(random: np.random.Generator, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns with a stochastic volatility, and that volatility."""
    sd = np.exp(signal.lfilter([0.07], [1, -0.98], random.standard_normal(shape), axis=0))
    return sd * random.standard_normal(shape), sd


def tests() -> None:
    def sums(values: np.ndarray, horizon: int) -> np.ndarray:
        return np.convolve(values, np.ones(horizon), "valid")

    def table(horizon: int, **columns: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(columns)
        return frame if horizon == 1 else frame.assign(origin=frame.index - horizon)

    def shortfall(horizon: int, law: stats.rv_continuous) -> float:
        z = sums(law.rvs(DAYS + horizon - 1, random_state=random), horizon) / np.sqrt(horizon)
        return tm.coverage(table(horizon, pit=stats.norm.cdf(z)), [0.025])["p_shortfall"].item()

    def difference(horizon: int, informed: bool) -> float:
        returns, sd = volatile(random, DAYS + horizon - 1)
        true, outcomes = np.sqrt(sums(sd**2, horizon)), sums(returns, horizon)
        # Each forecast knows the volatility up to a persistent error of its own, of about 20%.
        errors = signal.lfilter([0.2 * np.sqrt(1 - 0.9**2)], [1, -0.9], random.standard_normal((2, DAYS)))
        errors[0] *= not informed
        logs = stats.norm.logpdf(outcomes, scale=true * np.exp(errors))
        return tm.diebold_mariano(*(table(horizon, log_prob=own) for own in logs))["p_value"].item()

    random, normal, wider, heavy = np.random.default_rng(0), stats.norm(), stats.norm(0, 1.15), stats.t(4, 0, 0.5**0.5)
    cases: dict[str, Callable[[int], float]] = {
        "Shortfall: the forecast is right": lambda horizon: shortfall(horizon, normal),
        "Shortfall: returns are 15% wider": lambda horizon: shortfall(horizon, wider),
        "Shortfall: Student-t(4) with the same variance": lambda horizon: shortfall(horizon, heavy),
        "Diebold-Mariano: both err by 20%": lambda horizon: difference(horizon, False),
        "Diebold-Mariano: only one does": lambda horizon: difference(horizon, True),
    }
    print(f"Rejections at 5% in {RUNS} backtests of {DAYS} days, one and ten days ahead")
    for name, case in cases.items():
        print(f"{name:50}", *(f"{np.mean([case(h) < 0.05 for _ in range(RUNS)]):7.1%}" for h in (1, 10)))


def draws() -> None:
    returns = volatile(np.random.default_rng(0), 1020, 3)[0] @ np.linalg.cholesky(0.5 + 0.5 * np.eye(3)).T / 100
    prices, model = pd.DataFrame(100 * np.exp(returns.cumsum(axis=0))).add_prefix("x"), tm.BlackScholes()
    model.fit(prices[:1000], verbose=0)

    def risk(**options: int) -> pd.DataFrame:
        table = model.backtest(prices, 0.99, weights=[1, -0.8, 0.5], returns=True, **options)
        return table[["value_at_risk", "expected_shortfall"]]

    exact = risk(paths=1 << 17)
    errors = pd.concat([risk(seed=seed) / exact - 1 for seed in range(1, 21)])
    print("Root mean square error of a portfolio's 99% risk at 2,000 paths, over 20 days and 20 seeds")
    print(np.sqrt((errors**2).mean()).map("{:.1%}".format).to_string())


def timed(name: str, job: Callable[[], object], repeats: int = 3) -> None:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(1000 * (time.process_time() - start))
    print(f"  {name:46} first {times[0]:7.0f} ms" + (f", later {min(times[1:]):7.1f} ms" if repeats > 1 else ""))


def speed() -> None:
    for rows, columns in ((5000, 1), (200_000, 1), (2500, 10)):
        returns = volatile(np.random.default_rng(0), rows + 250, columns)[0] / 100
        index = pd.date_range("2000", periods=len(returns), freq="B" if rows < 10_000 else "min")
        daily(pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), index).add_prefix("x"), rows)


def daily(prices: pd.DataFrame, rows: int) -> None:
    print(f"{rows:,} prices in {prices.shape[1]} column(s)")
    model, later = tm.BlackScholes(), iter(range(rows, len(prices)))
    held = {"weights": np.ones(prices.shape[1]), "returns": True}
    timed("fit", lambda: model.fit(prices[:rows], verbose=0), 1)
    timed("forecast: 10 steps, 10,000 paths", lambda: model.forecast(10, **held))
    timed("scenarios: 10 steps, 1,000 paths", lambda: model.scenarios(10))
    timed("backtest: 250 rows", lambda: model.backtest(prices, **held), 2)
    if prices.shape[1] == 1:
        timed("backtest: 250 rows, 10 steps ahead", lambda: model.backtest(prices, horizon=10, **held), 1)
    timed("update: one row", lambda: model.update(prices.iloc[[next(later)]]), 10)
    timed("forecast after it", lambda: model.forecast(10, **held))
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.keras")

        def through_file() -> None:
            (saved := tm.load(path)).update(prices.iloc[[next(later)]])
            saved.save(path)

        timed("load, update and save", through_file)


def hourly(file: str) -> None:
    data = tm.read_csv(file)
    model, end = (
        tm.OrnsteinUhlenbeck(mu=tm.Varying(period=["1D", "7D"]), sigma=tm.Varying(period="1D")),
        len(data) * 5 // 6,
    )
    print(f"{end:,} hourly prices")
    timed("fit", lambda: model.fit(data[:end], verbose=0), 1)
    timed("forecast: 24 steps, from 720 newer rows", lambda: model.forecast(24, data[: end + 720]))
    table = model.forecast(168, level=0.9)
    paths = model.simulate(data.index[end - 1 :][:169], data.x[end - 1] + 1, 10_000, seed=1)[:, 1:]
    ratios = np.subtract(*np.quantile(paths, [0.95, 0.05], axis=0)) / (table["upper"] - table["lower"])
    print(f"  Over a week, the 90% band of simulate is {ratios.min():.2f} to {ratios.max():.2f} times the forecast's")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or ["tests", "draws", "speed"]:
        part, *arguments = wanted.split("=", 1)
        {"tests": tests, "draws": draws, "speed": speed, "hourly": hourly}[part](*arguments)
