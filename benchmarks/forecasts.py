"""Walk-forward forecasts of three real series, beside GARCH(1,1) from `arch`.

Each model is fitted once, on the prices before 2010, and forecasts every later day from its past.
The score is the mean negative log density per percent log return; lower is better.
"""

import time

import numpy as np
import pandas as pd
from arch import arch_model
from arch.data import wti
from pymle.data import loader
from scipy import stats

import tfp_markov as tm

SERIES = {"WTI oil": wti.load, "US 10-year rate": loader.load_10yr_CMrate, "EUR/USD": loader.load_FX_USD_EUR}
SPLIT = "2010-01-01"


def prices(name: str) -> pd.Series:
    frame = SERIES[name]()
    dates = frame.index if frame.shape[1] == 1 else pd.to_datetime(frame.iloc[:, 0])
    return frame.iloc[:, -1].set_axis(dates).dropna().astype(float)


def ours(price: pd.Series, noise: str) -> pd.DataFrame:
    model = tm.BlackScholes(noise=noise)
    model.fit(price[price.index < SPLIT], verbose=0)
    table = model.backtest(price)
    return table.assign(log_prob=table["log_prob"] + np.log(table["observed"] / 100))


def garch(price: pd.Series, noise: str) -> pd.DataFrame:
    returns = 100 * np.log(price).diff().dropna()
    model = arch_model(returns, dist="t" if noise == "student" else "normal")
    fitted = model.fit(last_obs=int((returns.index < SPLIT).sum()), disp="off").params
    sd, df = model.fix(fitted).conditional_volatility, fitted.get("nu", 1e9)
    law = stats.t(df, fitted["mu"], sd * np.sqrt(1 - 2 / df))
    return pd.DataFrame({"log_prob": law.logpdf(returns), "pit": law.cdf(returns)}, returns.index)[SPLIT:]


def covered(price: pd.Series, steps: int = 20) -> list[bool]:
    """Whether the 95% interval held the price so many days ahead, from origins that far apart."""
    model = tm.BlackScholes(noise="student")
    model.fit(price[price.index < SPLIT], verbose=0)
    inside = []
    for origin in range(len(model.data), len(price) - steps, steps):
        row = model.forecast(price.index[origin : origin + steps], price.iloc[:origin], paths=2000).iloc[-1]
        inside.append(row["lower"] <= price.iloc[origin + steps - 1] <= row["upper"])
    return inside


def main() -> None:
    print(
        "| Series | Noise | Model | Days | Score | 1% breaches | Expected | Kupiec p | Seconds |\n" + "|---" * 9 + "|"
    )
    for name in SERIES:
        for noise in ("student", "normal"):
            for label, method in (("tfp_markov", ours), ("GARCH", garch)):
                start = time.perf_counter()
                table = method(prices(name), noise)
                seconds, tail = time.perf_counter() - start, tm.coverage(table).loc[0.01]
                print(
                    f"| {name} | {noise} | {label} | {len(table):,} | {-table['log_prob'].mean():.4f} "
                    f"| {tail['breaches']} | {tail['expected']:.1f} | {tail['p_rate']:.2f} | {seconds:.1f} |"
                )
    for name in SERIES:
        inside = covered(prices(name))
        print(f"\n{name}: the 95% interval 20 days ahead held {sum(inside)} of {len(inside)} prices.")


if __name__ == "__main__":
    main()
