"""Forecasts of real and simulated markets, beside the GARCH family from `arch`.

    python benchmarks/forecasts.py [scores] [breaches] [joint] [others] [simulated] [ahead] [speed]

Each model is fitted once, and forecasts every later step from its past. A score is the mean negative log density per
percent log return; lower is better. Ours is `BlackScholes()` with no options. The peers have skewed Student-t noise.
The data come with `arch` and `pymle`.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from arch import arch_model
from arch.data import crude, default, frenchdata, nasdaq, sp500, wti
from pymle.data import loader
from scipy import optimize, signal, special, stats

import tfp_markov as tm

SPLIT = "2010-01-01"
PEERS = {"GJR": {"o": 1}, "TARCH": {"o": 1, "power": 1.0}, "EGARCH": {"o": 1, "vol": "EGARCH"}}


def dated(frame: pd.DataFrame) -> pd.Series:
    values = pd.to_numeric(frame.iloc[:, -1], errors="coerce")
    return values.set_axis(pd.to_datetime(frame.iloc[:, 0])).dropna()


def priced(returns: np.ndarray) -> pd.Series | pd.DataFrame:
    """Prices with these percent log returns."""
    prices = 100 * np.exp(np.cumsum(np.insert(returns, 0, 0.0, axis=0), axis=0) / 100)
    return pd.Series(prices) if prices.ndim == 1 else pd.DataFrame(prices).add_prefix("x")


def returns_of(prices: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    return 100 * np.log(prices).diff().iloc[1:]


FIVE = {
    "S&P 500": sp500.load()["Adj Close"],
    "NASDAQ": nasdaq.load()["Adj Close"],
    "WTI": wti.load().iloc[:, 0].dropna(),
    "US 10-year rate": dated(loader.load_10yr_CMrate())["1986":],
    "EUR/USD": dated(loader.load_FX_USD_EUR()),
}
SHARES = FIVE["S&P 500"]
FACTORS = 100 * np.log1p(frenchdata.load()[["Mkt-RF", "SMB", "HML"]] / 100)


def before(prices: pd.Series | pd.DataFrame, date: str = SPLIT) -> int:
    return int((prices.index < date).sum())


def ours(prices: pd.Series | pd.DataFrame, fitted: int, noise: str = "normal") -> pd.DataFrame:
    """The `log_prob` and `pit` of the returns after the first `fitted` prices."""
    model = tm.BlackScholes(noise=noise)
    model.fit(prices.iloc[:fitted], verbose=0)
    table = model.backtest(prices)
    return table.assign(log_prob=table["log_prob"] + np.log(pd.DataFrame(prices) / 100).sum(axis=1)[table.index])


def garch(prices: pd.Series, fitted: int, kind: str = "GJR", dist: str = "skewt") -> pd.DataFrame:
    model = arch_model(returns := returns_of(prices), dist=dist, rescale=False, **PEERS[kind])
    parameters = model.fit(last_obs=fitted - 1, disp="off", show_warning=False).params
    shape, law = parameters.to_numpy()[-model.distribution.num_params :], model.distribution
    sd = arch_model(returns, dist=dist, rescale=False, **PEERS[kind]).fix(parameters).conditional_volatility
    z = (returns - parameters["mu"]) / sd
    log_prob = law.loglikelihood(shape, z, np.ones(len(z)), individual=True) - np.log(sd)
    return pd.DataFrame({"log_prob": log_prob, "pit": law.cdf(z, shape), "z": z, "sd": sd})


def dcc(prices: pd.DataFrame, fitted: int) -> pd.DataFrame:
    """Engle's dynamic conditional correlation on GJR margins, with Student-t noise."""
    margins = [garch(prices[name], fitted, dist="t") for name in prices]
    z, size = np.column_stack([margin["z"] for margin in margins]), prices.shape[1]
    products = z[:, :, None] * z[:, None]
    target = products[: fitted - 1].mean(axis=0)

    def log_probs(point: np.ndarray, count: int) -> np.ndarray:
        (gain, kept, _), df = special.softmax([*point[:2], 0]), 2 + np.exp(point[2])
        matrices = target + signal.lfilter([0, gain], [1, -kept], products[:count] - target, axis=0)
        roots = np.linalg.cholesky(matrices) / np.sqrt(np.einsum("nii->ni", matrices))[..., None]
        white = np.linalg.solve(roots, z[:count, :, None])[..., 0]
        law = stats.multivariate_t(np.zeros(size), (1 - 2 / df) * np.eye(size), df)
        return law.logpdf(white) - np.log(np.einsum("nii->ni", roots)).sum(axis=1)

    best = optimize.minimize(lambda point: -log_probs(point, fitted - 1).mean(), [0.5, 4.5, 2.0], tol=1e-4).x
    return pd.DataFrame({"log_prob": log_probs(best, len(z)) - sum(np.log(margin["sd"]) for margin in margins)})


def show(title: str, rows: dict[str, dict[str, float]], digits: int = 4, mean: bool = False) -> None:
    table = pd.DataFrame(rows).T
    if mean:
        table.loc["Mean"] = table.mean()
    print(f"\n| {title} | {' | '.join(table)} |\n" + "|---" * (1 + table.shape[1]) + "|")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(f'{value:.{digits}f}' for value in row)} |", flush=True)


def scored(prices: pd.Series, fitted: int, noises: tuple[str, ...] = ("normal",)) -> dict[str, float]:
    """Each model's score on the steps that ours scores, which are all but held prices."""
    tables = {"Ours" if noise == "normal" else f"Ours, {noise}": ours(prices, fitted, noise) for noise in noises}
    tables |= {kind: garch(prices, fitted, kind).loc[tables["Ours"].index] for kind in PEERS}
    return {name: -table["log_prob"].mean() for name, table in tables.items()}


def scores() -> None:
    rows = {name: scored(prices, before(prices), ("normal", "skew-student")) for name, prices in FIVE.items()}
    show("Fitted before 2010", rows, mean=True)


def breaches() -> None:
    def count(method: Callable[..., pd.DataFrame], prices: pd.Series, years: range) -> int:
        pits = [method(prices[: str(y + years.step - 1)], before(prices, str(y)))["pit"][str(y) :] for y in years]
        return int((pd.concat(pits) < 0.01).sum())

    jobs = {
        "S&P 500, 2005 to 2018, refitted every two years": (SHARES, range(2005, 2019, 2)),
        "NASDAQ, the same": (FIVE["NASDAQ"], range(2005, 2019, 2)),
        "S&P 500 in 2018, fitted to 2017": (SHARES["2017":], range(2018, 2019)),
    }
    rows = {
        name: {"Expected": len(prices[str(years[0]) :]) / 100, "Ours": count(ours, prices, years)}
        | {"GJR": count(garch, prices, years)}
        for name, (prices, years) in jobs.items()
    }
    show("Breaches of the 1% value at risk", rows, 0)


def joint() -> None:
    pair = pd.DataFrame(FIVE)[["S&P 500", "NASDAQ"]].dropna()
    mixed = pd.DataFrame(FIVE).drop(columns="NASDAQ").dropna()
    jobs = {
        "S&P 500 with NASDAQ": (pair, before(pair)),
        "S&P 500, WTI, rate and EUR/USD": (mixed, before(mixed)),
        "Three Fama-French factors, monthly": (priced(FACTORS.to_numpy()), 500),
    }
    rows = {}
    for name, job in jobs.items():
        table = ours(*job)
        rows[name] = {"Ours": -table["log_prob"].mean(), "DCC": -dcc(*job)["log_prob"][table.index].mean()}
    show("Joint score", rows)


def others() -> None:
    weekly = pd.read_csv(Path(__file__).parents[1] / "examples/data/treasury_10y.csv")
    series = {
        "VIX": dated(loader.load_VIX()),
        "US 10-year rate, 1970 to 1985": dated(loader.load_10yr_CMrate())["1970":"1985"],
        "WTI, 1986 to 1999": FIVE["WTI"][:"1999"],
        "US 10-year rate, weekly": dated(weekly),
        "Brent, monthly": crude.load()["Brent"],
        "Baa yield, monthly": default.load()["BAA"],
    } | {f"Fama-French {name}, monthly": priced(FACTORS[name].to_numpy()) for name in FACTORS}
    rows = {name: scored(prices, len(prices) // 2) for name, prices in series.items()}
    show("Fitted to the first half", rows, mean=True)


def stochastic(random: np.random.Generator, count: int, leverage: float = -0.7) -> np.ndarray:
    shocks, own = random.standard_normal((2, count))
    pushes = leverage * shocks + np.sqrt(1 - leverage**2) * own
    return shocks * np.exp(signal.lfilter([0, 0.09], [1, -0.98], pushes))


def truths(random: np.random.Generator, count: int) -> Iterator[tuple[str, np.ndarray]]:
    shocks, t = random.standard_normal(count), np.arange(count)
    yield "Constant", shocks
    yield "Smooth", shocks * np.exp(0.6 * np.sin(t**1.2 / random.uniform(300, 700)))
    yield "Tripled after the fit", shocks * np.where(t > 0.6 * count, 3, 1)
    yield "Stochastic, with leverage", stochastic(random, count)
    returns, variance = np.empty(count), 1.0
    for step, shock in enumerate(random.standard_t(7, count) * np.sqrt(5 / 7)):
        returns[step] = shock * np.sqrt(variance)
        variance = 0.02 + (0.02 + 0.12 * (shock < 0)) * returns[step] ** 2 + 0.9 * variance
    yield "GJR", returns


def simulated() -> None:
    found: dict[str, list[dict[str, float]]] = {}
    for seed in range(4):
        for name, returns in truths(np.random.default_rng(seed), 4000):
            found.setdefault(name, []).append(scored(priced(returns), 2000))
    show("Truth, fitted to 2,000 steps", {name: dict(pd.DataFrame(rows).mean()) for name, rows in found.items()})


def ahead(steps: int = 20) -> None:
    rows = {}
    for name, prices in FIVE.items():
        model = tm.BlackScholes()
        model.fit(prices[:SPLIT], verbose=0)
        origins, held = range(len(model.data), len(prices) - steps, steps), []
        for origin in origins:
            times, outcome = prices.index[origin : origin + steps], prices.iloc[origin + steps - 1]
            row = model.forecast(times, prices.iloc[:origin], 0.9, paths=2000).iloc[-1]
            held.append((outcome < row["lower"], outcome > row["upper"]))
        rows[name] = dict(zip(("Below", "Above"), 100 * np.mean(held, axis=0)))
    show(f"Percent outside the 90% interval, {steps} days ahead", rows, 1, mean=True)

    past, model = SHARES["2016-06":"2018-02-05"], tm.BlackScholes()
    model.fit(past, verbose=0)
    paths = np.log(np.insert(model.scenarios(steps, paths=10_000, seed=0), 0, past.iloc[-1], axis=1))
    peer = arch_model(returns_of(past), o=1, dist="skewt").fit(disp="off").forecast(horizon=steps)
    squares = {"Ours": np.mean(np.diff(100 * paths) ** 2), "GJR": peer.variance.iloc[-1].mean()}
    squares["Realised"] = np.mean(returns_of(SHARES["2018-02-05":])[:steps] ** 2)
    rows = {"S&P 500, fitted from June 2016": {name: np.sqrt(252 * value) for name, value in squares.items()}}
    show(f"Percent volatility of the {steps} days after 5 February 2018", rows, 1)


def seconds(job: Callable[[], object], repeats: int = 5) -> float:
    """The least processor time of some calls, after one that may trace."""
    times = []
    for _ in range(1 + repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times[1:])


def speed() -> None:
    def fitted(prices: pd.Series) -> tm.BlackScholes:
        model = tm.BlackScholes()
        model.fit(prices, verbose=0)
        return model

    def peer(prices: pd.Series) -> object:
        result = arch_model(returns_of(prices), o=1, dist="skewt").fit(disp="off")
        return result.forecast(horizon=10, method="simulation", simulations=10_000)

    rows = {}
    for name in ("S&P 500", "WTI"):
        prices = FIVE[name].iloc[-5000:]
        jobs = {"Our fit": fitted, "With the forecast": lambda prices: fitted(prices).forecast(10), "GJR": peer}
        rows[name] = {label: seconds(lambda: job(prices)) for label, job in jobs.items()}  # noqa: B023
    show("Seconds to fit 5,000 prices and draw 10,000 paths of ten days", rows, 3)
    prices = priced(stochastic(np.random.default_rng(0), 1_005_000) / 10)
    model = fitted(prices[:5000])
    print(f"\nA backtest of a million steps takes {seconds(lambda: model.backtest(prices), 1):.1f} s.")


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (scores, breaches, joint, others, simulated, ahead, speed)}
    for wanted in sys.argv[1:] or PARTS:
        PARTS[wanted]()
