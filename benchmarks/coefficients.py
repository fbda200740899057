"""Steps at known times beside the F-test.

python benchmarks/coefficients.py changes [--seeds N]
"""

import argparse

import numpy as np
import pandas as pd
from scipy import stats

import tfp_markov as tm

# Student-t noise with so many degrees of freedom is Normal.
_NORMAL = 1e9


def changes(seeds: int) -> pd.DataFrame:
    """How often a step of sigma amid 1,000 moves is detected at 5%, and how often its 95% interval holds it."""
    t, rows = np.arange(1000), []
    cases = {
        "+15%": (1.15, np.ones(len(t)), _NORMAL),
        "none": (1.0, np.ones(len(t)), _NORMAL),
        "+15%, Student-t noise": (1.15, np.ones(len(t)), 5),
        "+15% on a wave of 30%": (1.15, np.exp(0.3 * np.sin(t / 130)), _NORMAL),
        "+15% on a trend of 20%": (1.15, 1.2 ** (t / len(t)), _NORMAL),
    }
    for number, (case, (size, course, df)) in enumerate(cases.items()):
        for seed in range(seeds if number == 0 else seeds // 3):
            moves = stats.t.rvs(df, size=len(t), random_state=np.random.default_rng([number, seed]))
            moves *= course * np.where(t < 500, 1, size)
            model = tm.BrownianMotion(0.0, tm.Varying(changes=[500]))
            model.fit(np.arange(len(t) + 1), np.append(0, moves.cumsum()), verbose=0)
            (ours,) = model.summary().to_dict()["changes"]
            ratio = np.mean(moves[500:] ** 2) / np.mean(moves[:500] ** 2)
            intervals = {
                "ours": (ours["lower"], ours["upper"]),
                "with drift": tuple(ours["with_drift"].values()),
                "F-test": np.sqrt(ratio / stats.f.ppf([0.975, 0.025], 500, 500)),
            }
            for method, (low, high) in intervals.items():
                rows.append((case, method, not low < 1 < high, low < size < high))
    table = pd.DataFrame(rows, columns=["case", "method", "detects", "covers"])
    return table.groupby(["case", "method"], sort=False).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["changes"])
    parser.add_argument("--seeds", type=int, default=180)
    print(changes(parser.parse_args().seeds).round(3).to_string())
