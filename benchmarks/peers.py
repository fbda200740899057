"""The peers: R's mgcv, and the published recipe in stock Keras."""

import hashlib
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from cases import REVERSION_PER_STEP

SCRIPT = Path(__file__).with_suffix(".R")
CACHE = Path(tempfile.gettempdir()) / "tfp-markov-mgcv"
SETTINGS = ("K=10", "K=40", "K=200", "adaptive")
Z_95 = 1.959964


@dataclass(frozen=True)
class Job:
    """Smooth y against t and predict at the times `at`. `model` is "variance", "mean" or "gaulss"."""

    model: str
    setting: str
    t: np.ndarray
    y: np.ndarray
    at: np.ndarray

    def values(self) -> bytes:
        return np.concatenate([self.t, self.y, self.at], dtype=float).tobytes()

    def key(self) -> str:
        label = f"{self.model} {self.setting} {len(self.t)}".encode()
        return hashlib.sha256(SCRIPT.read_bytes() + label + self.values()).hexdigest()


@dataclass(frozen=True)
class Fit:
    """Columns `(name, "estimate" / "lower" / "upper")` by time, and the seconds of fitting (NaN from the cache).

    The names are "mean" and "sigma", whichever the model has. The band is pointwise, at 95%.
    """

    curves: pd.DataFrame
    seconds: float


def mgcv_job(t: np.ndarray, x: np.ndarray, setting: str, target: str = "sigma") -> Job:
    """How mgcv estimates a target from the data of `cases.draw`. For "level" it is told the true kappa."""
    if target == "sigma":
        return Job("variance", setting, t[:-1], np.diff(x) ** 2 / np.diff(t), t[:-1])
    if target == "level":
        memory = np.exp(-REVERSION_PER_STEP)
        return Job("mean", setting, t[:-1], (x[1:] - memory * x[:-1]) / (1 - memory), t[:-1])
    return Job("mean", setting, t, x.prod(axis=1) if target == "correlation" else x, t)


def gaulss_job(t: np.ndarray, y: np.ndarray) -> Job:
    """The mean and standard deviation of one component of a regression, fitted together."""
    return Job("gaulss", "K=40", t, y, t)


def mgcv(jobs: Sequence[Job], cached: bool = True) -> list[Fit]:
    """Run the jobs in one R process. Curves are kept on disk and times are not: pass `cached=False` to time."""
    CACHE.mkdir(exist_ok=True)
    keys = [job.key() for job in jobs]
    missing = {key: job for key, job in zip(keys, jobs) if not (cached and (CACHE / key).exists())}
    results = _run_r(missing) if missing else {}
    fits = []
    for key, job in zip(keys, jobs):
        seconds, values = results.get(key) or (np.nan, np.fromfile(CACHE / key))
        fits.append(Fit(_curves(job, values), seconds))
    return fits


def mgcv_seconds(paths: list, setting: str) -> list[float]:
    jobs = [mgcv_job(t, x, setting) for t, x in paths]
    # Only the fit is timed, so there is no need to predict at every time.
    jobs = [replace(job, at=job.at[:2]) for job in jobs]
    return [fit.seconds for fit in mgcv(jobs, cached=False)]


def _run_r(jobs: dict[str, Job]) -> dict[str, tuple[float, np.ndarray]]:
    results = {}
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        rows = []
        for key, job in jobs.items():
            (folder / f"{key}.in").write_bytes(job.values())
            rows.append((job.model, job.setting, len(job.t), len(job.at), folder / f"{key}.in", folder / key))
        table = pd.DataFrame(rows, columns=["model", "setting", "n", "m", "input", "output"])
        table.to_csv(folder / "jobs.csv", index=False)
        subprocess.run(["Rscript", SCRIPT, folder / "jobs.csv"], check=True)
        for key in jobs:
            output = np.fromfile(folder / key)
            results[key] = float(output[0]), output[1:]
            # Moved in whole, so that a study running beside this one never reads half a file.
            output[1:].tofile(folder / key)
            (folder / key).replace(CACHE / key)
    return results


def _curves(job: Job, values: np.ndarray) -> pd.DataFrame:
    inverse_links = {
        "variance": {"sigma": lambda eta: np.exp(eta / 2)},
        "mean": {"mean": np.asarray},
        "gaulss": {"mean": np.asarray, "sigma": np.exp},
    }[job.model]
    columns = {
        (name, column): inverse_link(estimate + z * error)
        for (name, inverse_link), (estimate, error) in zip(inverse_links.items(), values.reshape(-1, 2, len(job.at)))
        for column, z in (("estimate", 0), ("lower", -Z_95), ("upper", Z_95))
    }
    return pd.DataFrame(columns, index=job.at)


def published_recipe(
    t: np.ndarray, x: np.ndarray, epochs: int = 1000, drift: float | np.ndarray = 0.0, seed: int = 0
) -> tuple[np.ndarray, float]:
    """Sigma at the steps' starts and the seconds of training, by the recipe for E1 and E2 of arXiv 2312.08493.

    `drift` is the known drift at each step's start.
    """
    import keras

    keras.utils.set_random_seed(seed)
    dt = np.diff(t)
    starts, residuals = t[:-1, None], ((np.diff(x) - drift * dt) / np.sqrt(dt))[:, None]
    started = time.perf_counter()
    hidden = [keras.layers.Dense(width, "sigmoid") for width in (20, 50, 30)]
    network = keras.Sequential([keras.Input((1,)), *hidden, keras.layers.Dense(1, "exponential")])
    network.compile(keras.optimizers.Adam(0.005), lambda y, sigma: keras.ops.log(sigma) + (y / sigma) ** 2 / 2)
    network.fit(starts, residuals, batch_size=64, epochs=epochs, verbose=0)
    seconds = time.perf_counter() - started
    return np.asarray(network(starts), dtype=float)[:, 0], seconds
