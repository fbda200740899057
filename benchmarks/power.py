"""Day-ahead forecasts of hourly values: the automatic choice beside a regression for each hour. Prints Markdown.

Both are fitted once, and forecast each of the last days from its midnight. Without a file, a load is simulated.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from risk import timed, volatile
from scipy.signal import lfilter

import tfp_markov as tm

# A spike is a rise or a fall that only this share of the fitted hours exceed.
RARE = 0.01


def simulated_load(days: int = 240, seed: int = 0) -> tm.Trajectory:
    """A working week, weather that lasts days and raises the evening most, and habits that drift for each hour."""
    random, hour = np.random.default_rng(seed), np.arange(24)
    evening, morning = (np.exp(-(((hour - peak) / 2.5) ** 2)) for peak in (18.5, 9))
    weather = lfilter([1], [1, -0.985], random.standard_normal(24 * days)).reshape(days, 24)
    habits = lfilter([1], [1, -0.95], random.standard_normal((days, 24)).cumsum(axis=1) / 3, axis=0)
    works = (np.arange(days) % 7 < 5)[:, None]
    load = 800 + 150 * evening + 200 * works * morning + weather * (4 + 4 * evening)
    load += 8 * (habits - habits.mean(axis=1, keepdims=True)) + 3 * random.standard_t(4, load.shape)
    return tm.Trajectory(pd.date_range("2024-01-01", periods=load.size, freq="h"), load.ravel())


def per_hour(data: tm.Trajectory, tested: int) -> np.ndarray:
    """The errors of least squares on that hour 1, 2 and 7 days ago, yesterday's end and extremes, and the weekday."""
    values = pd.Series(data.x, data.index.tz_localize(None)).resample("h").mean().interpolate()
    days, weekdays = values.to_numpy().reshape(-1, 24), np.eye(7)[values.index[7 * 24 :: 24].day_of_week]
    yesterday, errors = days[6:-1], []
    for hour in range(24):
        lags = [days[7 - lag : -lag, hour] for lag in (1, 2, 7)]
        inputs = np.column_stack([*lags, yesterday[:, -1], yesterday.min(axis=1), yesterday.max(axis=1), weekdays])
        weights = np.linalg.lstsq(inputs[:-tested], days[7:-tested, hour])[0]
        errors.append(days[-tested:, hour] - inputs[-tested:] @ weights)
    return np.array(errors)


def spikes(model: tm.MarkovModel, data: tm.Trajectory, split: int, paths: int) -> None:
    """How often an hour's change is a spike: in the data, in each day's scenarios, and in those of the whole period."""
    fall, rise = np.quantile(np.diff(data.x[:split]), [RARE, 1 - RARE])

    def changes(origin: int, steps: int) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The data end inside the fitted period")
            return np.diff(model.scenarios(steps, data[:origin], paths, seed=origin), prepend=data.x[origin - 1])

    print("\n| Hours with | A spike up | A spike down |\n|---|---|---|")
    for name, find in {
        "The fitted data": lambda: np.diff(data.x[:split]),
        "Scenarios of every fifth fitted day": lambda: np.array([changes(n, 24) for n in range(336, split, 120)]),
        "The later data": lambda: np.diff(data.x[split - 1 :]),
        "Scenarios of every third later day": lambda: np.array([changes(n, 24) for n in range(split, len(data), 72)]),
        "Scenarios from the end of the fit": lambda: changes(split, len(data) - split),
    }.items():
        try:
            found = find()
        except tm.InputError as error:
            print(f"| {name} | {str(error).splitlines()[0]} | |")
        else:
            print(f"| {name} | {np.mean(found > rise):.1%} | {np.mean(found < fall):.1%} |")


def main(data: tm.Trajectory, tested: int, paths: int) -> None:
    split, start = len(data) - 24 * tested, time.process_time()
    comparison = tm.compare(data[:split], verbose=0)
    print(f"Chosen in {time.process_time() - start:.0f} CPU seconds: {comparison.table.index[0]}\n")
    prices = 100 * np.exp(volatile(np.random.default_rng(0), 5000)[0].cumsum() / 100)
    timed("forecast: 24 steps, from 720 newer rows", lambda: comparison.best.forecast(24, data[: split + 720]))
    timed("fit: 5,000 daily prices", lambda: tm.BlackScholes().fit(np.arange(5000), prices, verbose=0))
    table = comparison.best.backtest(data, 0.9, horizon=list(range(1, 25)), every=24, paths=paths)
    inside = table["observed"].between(table["lower"], table["upper"]).mean()
    print("\n| Method | Mean absolute error | Inside the 90% band |\n|---|---|---|")
    print(f"| The automatic choice | {(table['observed'] - table['median']).abs().mean():.2f} | {inside:.1%} |")
    print(f"| A regression for each hour | {np.abs(per_hour(data, tested)).mean():.2f} | |", flush=True)
    spikes(comparison.best, data, split, paths // 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="a file of hourly values in whole days, such as ENTSO-E's prices")
    parser.add_argument("--days", type=int, default=61, help="how many of the last days are forecast")
    parser.add_argument("--paths", type=int, default=1000)
    arguments = parser.parse_args()
    main(tm.read_csv(arguments.path) if arguments.path else simulated_load(), arguments.days, arguments.paths)
