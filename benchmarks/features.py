"""Regression on features: against mgcv's gaulss on real data, and the search for pairs on known truths.

    python benchmarks/features.py [real] [pairs] [--seeds N]

`real` needs Rscript with mgcv and MASS. It holds out each of five folds in turn. mgcv gets a smooth of each feature in
both the mean and the scale, by its defaults. Its results are kept on disk: delete CACHE to time it again.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tfp_markov as tm

CACHE = Path(tempfile.gettempdir()) / "tfp-markov-features"


def real() -> pd.DataFrame:
    """The mean held-out negative log-likelihood, the standard error of the difference, and CPU seconds per fit."""
    CACHE.mkdir(exist_ok=True)
    subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), CACHE], check=True)
    tm.Regression().fit(*draw("none", 100, 0)[:2])  # Neither side is charged for its first call.
    rows = {}
    for path in sorted(CACHE.glob("*.csv")):
        data = pd.read_csv(path)
        features, loss, seconds = data.drop(columns=["y", "fold", "loss", "seconds"]), np.zeros(len(data)), []
        for out in (data.fold == fold for fold in data.fold.unique()):
            start, model = time.process_time(), tm.Regression()
            model.fit(features[~out], data.y[~out])
            seconds.append(time.process_time() - start)
            loss[out] = -model(features[out]).log_prob(data.y[out].to_numpy(float))
        peer = data.groupby("fold").seconds.first().mean()
        rows[path.stem] = {"rows": len(data), "features": features.shape[1], "loss": loss.mean()}
        rows[path.stem] |= {"gaulss": data.loss.mean(), "error": (loss - data.loss).sem(), "seconds": np.mean(seconds)}
        rows[path.stem] |= {"gaulss seconds": peer, "speed": peer / np.mean(seconds)}
    return pd.DataFrame.from_dict(rows, orient="index")


def draw(kind: str, count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Five correlated features, of which one is skewed; values; and their mean. x1 and x2 may interact."""
    random = np.random.default_rng(seed)
    x = np.sqrt(0.6) * random.normal(size=(count, 5)) + np.sqrt(0.4) * random.normal(size=(count, 1))
    x[:, 3] = np.exp(x[:, 3] / 2)
    pair = {"product": 0.3 * x[:, 1] * x[:, 2], "bump": 2 * np.exp(-(x[:, 1] ** 2) - x[:, 2] ** 2)}.get(kind, 0)
    mean = np.sin(2 * x[:, 0]) + 0.3 * x[:, 1] ** 2 + np.log(x[:, 3]) + pair
    noise = random.standard_t(4, count) / np.sqrt(2) if kind == "none, heavy tails" else random.normal(size=count)
    return x, mean + 0.7 * np.exp(0.3 * x[:, 2]) * noise, mean


def pairs(seeds: int) -> pd.DataFrame:
    """On 500 rows: how often the true pair is found and any other is invented, and the coverage of the mean's band."""
    rows = []
    for kind in ("product", "bump", "none", "none, heavy tails"):
        for seed in range(seeds):
            x, y, mean = draw(kind, 500, seed)
            (model := tm.Regression()).fit(x, y)
            found = {(pair["parameter"], *pair["features"]) for pair in model.summary().to_dict()["pairs"]}
            true, band = set() if "none" in kind else {("mean", "x1", "x2")}, model.curves(x)["mean"]
            covered = np.mean((band.lower < mean) & (mean < band.upper))
            rows.append((kind, true <= found if true else np.nan, bool(found - true), covered))
    return (
        pd.DataFrame(rows, columns=["pair", "found", "invented", "coverage"])
        .astype({"found": float})
        .groupby("pair")
        .mean()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["real", "pairs"])
    parser.add_argument("--seeds", type=int, default=25)
    arguments = parser.parse_args()
    for part in arguments.parts or ["real", "pairs"]:
        print((real() if part == "real" else pairs(arguments.seeds)).round(3).to_string(), end="\n\n")
