"""Test signals of the wavelet literature, against wavelet thresholding. Run `python benchmarks/signals.py --help`."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import pywt
from accuracy import print_table, rmse
from numpy import exp, pi, sin
from scipy.stats import gmean

DONOHO_JOHNSTONE = ("Blocks", "Bumps", "HeaviSine", "Doppler")
# Other signals: those that PyWavelets has by name, and some of the kinds that instruments record.
OTHERS: dict[str, Callable[[np.ndarray], np.ndarray] | None] = {
    "Ramp": None,
    "Piece-Regular": None,
    "Piece-Polynomial": None,
    "Riemann": None,
    "peaks": lambda u: sum(
        h / (1 + ((u - c) / w) ** 2) for h, c, w in [(1, 0.2, 0.01), (3, 0.45, 0.002), (2, 0.47, 0.004), (1, 0.8, 0.03)]
    ),
    "ringing": lambda u: (u > 0.3) * exp(-8 * abs(u - 0.3)) * sin(160 * (u - 0.3)),
    "packet": lambda u: sin(2 * pi * u) + 2 * exp(-(((u - 0.6) / 0.04) ** 2)) * sin(400 * u),
    "cusp": lambda u: np.sqrt(abs(u - 0.37)),
}


def signal(name: str, n: int, sd: float) -> np.ndarray:
    shape = OTHERS.get(name)
    values = shape(np.arange(1, n + 1) / n) if shape else pywt.data.demo_signal(name, n)
    return values * sd / values.std()


def thresholded(x: np.ndarray, wavelet: str) -> np.ndarray:
    """Translation-invariant hard thresholding at the universal threshold, with the noise from the finest level."""
    smooth, *details = pywt.swt(x, wavelet, level=pywt.swt_max_level(len(x)) - 4, trim_approx=True)
    threshold = np.median(np.abs(details[-1])) / 0.6745 * np.sqrt(2 * np.log(len(x)))
    return pywt.iswt([smooth, *(pywt.threshold(detail, threshold, "hard") for detail in details)], wavelet)


def measured(name: str, seed: int, n: int, sd: float) -> dict[str, float]:
    import tfp_markov as tm

    t, truth = np.arange(1, n + 1) / n, signal(name, n, sd)
    x = truth + np.random.default_rng([seed, *name.encode()]).standard_normal(n)
    model, started = tm.Regression(), time.process_time()
    model.fit(t, x, verbose=0)
    seconds, curves = time.process_time() - started, model.curves(t)
    mean = curves["mean"]
    return {wavelet: rmse(thresholded(x, wavelet), truth) for wavelet in ("haar", "sym8")} | {
        "ours": rmse(mean["estimate"], truth),
        "coverage": ((mean["lower"] <= truth) & (truth <= mean["upper"])).mean(),
        "error of scale": rmse(curves["scale"]["estimate"], 1.0),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="The RMSE of the mean under a default Regression(), with noise 1.")
    parser.add_argument("--only", nargs="+", choices=[*DONOHO_JOHNSTONE, *OTHERS], metavar="NAME", help="%(choices)s")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--points", type=int, default=2048, help="a power of two")
    parser.add_argument("--sd", type=float, default=7.0, help="the standard deviation of each signal")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.draws)
    for title, names in {"Donoho and Johnstone's signals": DONOHO_JOHNSTONE, "Other signals": OTHERS}.items():
        rows = {
            name: pd.DataFrame([measured(name, seed, options.points, options.sd) for seed in seeds]).mean()
            for name in names
            if not options.only or name in options.only
        }
        if rows:
            table = pd.DataFrame(rows).T
            table["ours / best"] = table["ours"] / table[["haar", "sym8"]].min(axis=1)
            print_table(f"{title}, mean over {len(seeds)} seeds", table)
            print(f"\nGeometric mean of ours / best: {gmean(table['ours / best']):.2f}.")


if __name__ == "__main__":
    main()
