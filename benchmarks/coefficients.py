"""Steps at known times beside the F-test, and varying coefficients beside mgcv and rolling regressions.

python benchmarks/coefficients.py changes [--seeds N]
python benchmarks/coefficients.py by [--seeds N]        needs Rscript with mgcv
python benchmarks/coefficients.py prices [--seeds N]
"""

import argparse
import io
import subprocess

import numpy as np
import pandas as pd
from scipy import stats

import tfp_markov as tm

# Student-t noise with so many degrees of freedom is Normal.
_NORMAL = 1e9
# For each set of rows: the error of the coefficient with mgcv's default basis, and with a larger one.
_MGCV = """
for (d in split(d <- read.csv("stdin"), d$set)) cat(sapply(c(10, 40), function(size) {
  fit <- mgcv::gam(y ~ s(t) + s(t, by = x, k = size), data = d, method = "REML")
  sqrt(mean((predict(fit, transform(d, x = 1), type = "terms")[, 2] - d$b)^2))
}), "\\n")
"""


def changes(seeds: int = 150) -> pd.DataFrame:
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


def _coefficient(case: str, random: np.random.Generator) -> pd.DataFrame:
    """1,000 rows of y = 0.2 + b x + noise. A jump of b goes from 0.5 to 1.3, somewhere in the middle half."""
    t = np.arange(1000.0)
    b = 0.9 + 0.4 * (np.sin(t / 100) if case == "wave" else np.sign(t - random.uniform(250, 750)))
    x, noise = random.normal(size=(2, len(t)))
    if case == "jump, wild returns":
        x, noise = random.standard_t(5, (2, len(t))) * np.exp(0.5 * np.sin(t / 70)) / 1.4
    x = x + 2 * (case == "jump, covariate around 2")
    return pd.DataFrame({"t": t, "x": x, "y": 0.2 + b * x + 0.7 * noise, "b": b})


def _rolling(rows: pd.DataFrame) -> float:
    """The error of the centred window that is best for these very rows, with or without a level of its own."""
    errors = []
    for size in np.geomspace(10, 500, 20).astype(int):
        x, y = rows.x, rows.y - 0.2
        means = pd.DataFrame({"x": x, "y": y, "xx": x * x, "xy": x * y}).rolling(size, 3, center=True).mean()
        slopes = means.xy / means.xx, (means.xy - means.x * means.y) / (means.xx - means.x**2)
        errors += [np.sqrt(np.mean((slope - rows.b) ** 2)) for slope in slopes]
    return min(errors)


def by(seeds: int = 12) -> pd.DataFrame:
    """The mean over seeds of the coefficient's RMSE, and of the share of times at which our 95% band holds it."""
    results = {}
    for number, case in enumerate(["jump", "jump, covariate around 2", "jump, wild returns", "wave"]):
        sets, own = [_coefficient(case, np.random.default_rng([number, seed])) for seed in range(seeds)], []
        for rows in sets:
            model = tm.Regression(tm.Varying(by="x"))
            model.fit(tm.Trajectory(rows.t, rows.y, covariates=rows[["x"]]), verbose=0)
            estimate, lower, upper = model.curves()["mean:x"].to_numpy().T
            error, covers = np.sqrt(np.mean((estimate - rows.b) ** 2)), np.mean((lower < rows.b) & (rows.b < upper))
            own.append((error, covers, _rolling(rows)))
        table = pd.concat(sets, keys=range(seeds), names=["set", "row"]).to_csv()
        printed = subprocess.run(["Rscript", "-e", _MGCV], input=table, text=True, stdout=subprocess.PIPE, check=True)
        results[case] = np.hstack([own, np.loadtxt(io.StringIO(printed.stdout), ndmin=2)]).mean(axis=0)
    return pd.DataFrame(results, ["ours", "covers", "best rolling", "mgcv, k=10", "mgcv, k=40"]).T


def prices(seeds: int = 10) -> pd.DataFrame:
    """How much of a and of b the 95% bands hold in y = a + b x + noise, where x is a random walk from 100."""
    t, rows = np.arange(1000.0), []
    shapes = {
        "flat": lambda random: 0 * t,
        "wave": lambda random: np.sin(t / random.uniform(60, 200) + random.uniform(0, 2 * np.pi)),
        "jump": lambda random: np.sign(t - random.uniform(250, 750)),
        "walk": lambda random: random.normal(size=len(t)).cumsum() / 16,
    }
    cases = [("wave", "jump"), ("jump", "wave"), ("wave", "wave"), ("walk", "walk"), ("flat", "wave"), ("wave", "flat")]
    for number, (first, second) in enumerate(cases):
        for seed in range(seeds):
            random = np.random.default_rng([number, seed])
            # At the usual price, either may move up to ten times as much as the other.
            sizes = 2 * 10 ** random.uniform(0, 1, 2)
            a, b = 3 + sizes[0] * shapes[first](random), 0.9 + sizes[1] / 100 * shapes[second](random)
            x, model = 100 + random.normal(size=len(t)).cumsum(), tm.Regression(tm.Varying(by="x"), tm.Constant())
            model.fit(tm.Trajectory(t, a + b * x + random.normal(size=len(t)), covariates={"x": x}), verbose=0)
            bands = model.curves()["mean"], model.curves()["mean:x"]
            covers = [np.mean((band.lower < truth) & (truth < band.upper)) for band, truth in zip(bands, (a, b))]
            error, width = np.sqrt(np.mean((bands[1].estimate - b) ** 2)), np.mean(bands[1].upper - bands[1].lower)
            rows.append((first, second, *covers, error, width / 2))
    table = pd.DataFrame(rows, columns=["a", "b", "covers a", "covers b", "error of b", "half-width of b"])
    return table.groupby(["a", "b"], sort=False).mean()


if __name__ == "__main__":
    studies = {"changes": changes, "by": by, "prices": prices}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int)
    asked = parser.parse_args()
    print(studies[asked.study](*filter(None, [asked.seeds])).round(3).to_string())
