"""The speed of daily jobs: a fit with a forecast, a day-ahead forecast, a first fit, and values that rest at night.

    python benchmarks/speed_daily.py [FILE]

FILE has hourly prices in whole days, such as ENTSO-E's. Without it, the load of `power.py` stands in.
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from timing import cost, faster, isolated, markdown, met, spell

import tfp_markov as tm

FIRST_FIT_SECONDS, NIGHTS_SECONDS = 0.4, 1.0


def fitted(prices: pd.Series) -> tm.BlackScholes:
    model = tm.BlackScholes()
    model.fit(prices, verbose=0)
    return model


def day_ahead(path: str | None, scale: int) -> Iterator[tuple[float, float]]:
    """Seconds of the first and of later forecasts, by the model that the automatic choice takes for Belgian prices."""
    from power import simulated_load

    data = tm.read_csv(path) if path else simulated_load(366)
    split = (len(data) - 24 * 61) // min(scale, 10)
    model = tm.Autoregression(order=2, season=24, noise="skew-student", intercept=tm.Varying())
    model.fit(data[:split], verbose=0)
    newer = data[: split + 720]
    yield cost(lambda: model.forecast(24, newer), repeats=5, patience=10)[:2]


def first_fit(n: int) -> Iterator[float]:
    """Seconds of an exact fit, as the first thing that a process asks of TensorFlow."""
    random, kept, x = np.random.default_rng(0), np.exp(-2 / 252), [0.5]
    unit = 0.3**2 * (1 - kept) / (4 * 2)
    for _ in range(n):
        x.append(unit * random.noncentral_chisquare(4 * 2 * 0.5 / 0.3**2, x[-1] * kept / unit))
    t = np.arange(n + 1) / 252
    yield cost(lambda: tm.CoxIngersollRoss(sigma=tm.Constant()).fit(t, x, verbose=0), repeats=0).first


def within(job: str, seconds: float, limit: float) -> list[str]:
    return [job, spell(seconds), "", "", f"under {spell(limit)}", met(seconds < limit)]


def daily_rows(scale: int, path: str | None = None) -> Iterator[list[str]]:
    from arch import arch_model
    from arch.data import sp500

    prices = sp500.load()["Adj Close"].iloc[-max(5000 // scale, 300) :]
    returns, job = 100 * np.log(prices).diff().dropna(), f"{len(prices):,} daily prices"

    def peer() -> None:
        result = arch_model(returns, o=1, dist="skewt").fit(disp="off")
        result.forecast(horizon=10, method="simulation", simulations=10_000)

    jobs = lambda: fitted(prices).forecast(10), lambda: fitted(prices), peer
    both, fit, theirs = (cost(one, repeats=5, patience=6).best for one in jobs)
    yield faster(f"Fit {job} and forecast ten days", both, "arch: GJR, with 10,000 paths", theirs, 1)

    first, later = (isolated(day_ahead, path, scale, limit=100) or [(np.nan, np.nan)])[0]
    yield ["24 hours ahead from newer data, first call", spell(first), "", "", "", ""]
    yield faster("24 hours ahead from newer data", later, f"our fit of {job}", fit, 1)

    n = max(10**4 // scale, 300)
    seconds = (isolated(first_fit, n, limit=40) or [np.nan])[0]
    yield within(f"Constant CIR, exact, n = {n:,}, first call of a process", seconds, FIRST_FIT_SECONDS)

    hours = pd.date_range("2024-03-01", periods=1440, freq="h")
    sun = 70 * np.maximum(np.sin((hours.hour.to_numpy() - 6) / 12 * np.pi), 0).round(9)
    output = sun * (1 + 0.2 * np.random.default_rng(0).standard_normal(len(hours)))
    seconds = cost(lambda: tm.Regression().fit(hours, output, verbose=0), patience=5).best
    yield within("1,440 hourly values that are zero at night", seconds, NIGHTS_SECONDS)


if __name__ == "__main__":
    print(markdown(["Job", "Ours", "Peer", "Times faster", "Target", "Met"], list(daily_rows(1, *sys.argv[1:2]))))
