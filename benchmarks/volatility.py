"""Stochastic volatility: default fits against stochvol's sampler with leverage, and how often they find feedback."""

import argparse
import hashlib
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import print_table, rmse
from scipy.signal import lfilter

STEPS, WARM_UP, DAILY = 2500, 500, 0.01
CACHE = Path(tempfile.gettempdir()) / "tfp-markov-stochvol"
# The posterior mean of log sigma, its 95% band, and the sampler's CPU seconds, under stochvol's default priors.
SCRIPT = """
files <- commandArgs(TRUE)
set.seed(1)
y <- scan(files[1], quiet = TRUE)
draws <- {draws}
seconds <- system.time(fit <- stochvol::svlsample(y, draws, draws / 10, quiet = TRUE))[["user.self"]]
h <- as.matrix(stochvol::latent(fit)) / 2
write.table(cbind(colMeans(h), t(apply(h, 2, quantile, c(0.025, 0.975))), seconds), files[2], row.names = FALSE)
"""

# Each process gives log sigma and the standardised return of each day.
Path_ = tuple[np.ndarray, np.ndarray]


def autoregressive(rng: np.random.Generator, n: int, leverage: float = 0.0) -> Path_:
    """stochvol's own model: the log variance is an AR(1), whose innovations correlate with the day before's return."""
    shocks, other = rng.standard_normal((2, n))
    innovations = 0.17 * (leverage * shocks + np.sqrt(1 - leverage**2) * other)
    return np.log(DAILY) + lfilter([0, 0.5], [1, -0.98], innovations), shocks


def heston(rng: np.random.Generator, n: int, substeps: int = 10) -> Path_:
    """With kappa 4, theta 0.04, a volatility of variance 0.5 and correlation -0.7. The truth is a day's mean."""
    dt, (shocks, other) = 1 / 252 / substeps, rng.standard_normal((2, n * substeps))
    variance = [0.04]
    for shock in (-0.7 * shocks + np.sqrt(0.51) * other)[:-1].tolist():
        variance.append(abs(variance[-1] + 4 * (0.04 - variance[-1]) * dt + 0.5 * (variance[-1] * dt) ** 0.5 * shock))
    sd = np.sqrt(np.reshape(variance, (n, -1)) * dt)
    sigma = np.linalg.norm(sd, axis=1)
    return np.log(sigma), (sd * shocks.reshape(n, -1)).sum(axis=1) / sigma


def rough(rng: np.random.Generator, n: int, hurst: float = 0.1) -> Path_:
    """Log sigma is a fractional Brownian motion with daily changes of 0.25, drawn by circulant embedding."""
    lags = np.minimum(np.arange(2 * n), 2 * n - np.arange(2 * n))
    covariance = np.array([0.5, -1, 0.5]) @ np.abs(lags + np.array([[-1], [0], [1]])) ** (2 * hurst)
    spectrum = np.sqrt(np.maximum(np.fft.rfft(covariance).real, 0)) * np.fft.rfft(rng.standard_normal(2 * n))
    path = 0.25 * np.cumsum(np.fft.irfft(spectrum)[:n])
    return np.log(DAILY) + path - path.mean(), rng.standard_normal(n)


def gjr_garch(rng: np.random.Generator, n: int, asymmetry: float = 0.12) -> Path_:
    shocks, variance = rng.standard_normal(n), [1.0]
    for shock in shocks[:-1].tolist():
        variance.append(0.02 + variance[-1] * (0.9 + (0.08 + asymmetry * ((shock < 0) - 0.5)) * shock**2))
    return np.log(DAILY * np.sqrt(variance)), shocks


PROCESSES: dict[str, Callable[[np.random.Generator, int], Path_]] = {
    "AR(1)": autoregressive,
    "AR(1), leverage -0.75": partial(autoregressive, leverage=-0.75),
    "Heston": heston,
    "Rough, H = 0.1": rough,
    "GJR-GARCH": gjr_garch,
}


def draw(name: str, seed: int, n: int = STEPS) -> tuple[np.ndarray, np.ndarray]:
    """The log returns, and the logarithm of the sigma of each."""
    log_sigma, shocks = PROCESSES[name](np.random.default_rng([seed, list(PROCESSES).index(name)]), n + WARM_UP)
    return (np.exp(log_sigma) * shocks)[WARM_UP:], log_sigma[WARM_UP:]


def stochvol(returns: np.ndarray, rscript: str, draws: int, cached: bool) -> tuple[np.ndarray, float]:
    """The estimate of log sigma and its band as (3, steps), and the seconds. Both are kept on disk."""
    CACHE.mkdir(exist_ok=True)
    code = SCRIPT.format(draws=draws)
    result = CACHE / hashlib.sha256(code.encode() + returns.tobytes()).hexdigest()
    if not (cached and result.exists()):
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            script, given, written = (Path(folder, name) for name in ("script.R", "returns", "result"))
            script.write_text(code)
            np.savetxt(given, returns)
            subprocess.run([rscript, script, given, written], check=True)
            written.replace(result)
    table = np.loadtxt(result, skiprows=1).T
    return table[:3], float(table[3, 0])


def ours(returns: np.ndarray, model_name: str) -> tuple[np.ndarray, float]:
    """The same from a default fit, with the CPU seconds of fitting and of the band."""
    import tfp_markov as tm

    t, path = np.arange(len(returns) + 1.0), np.append(0.0, np.cumsum(returns))
    started, model = time.process_time(), getattr(tm, model_name)()
    model.fit(t, np.exp(path) if model_name == "BlackScholes" else path, verbose=0)
    curve = model.curves(t[:-1])["sigma"]
    return np.log(curve[["estimate", "lower", "upper"]].to_numpy().T), time.process_time() - started


def feedback(paths: int, steps: int = 1000) -> None:
    """The share of default fits that report feedback, on truths without it and on two with it."""
    import tfp_markov as tm

    def skewed(rng: np.random.Generator, n: int) -> Path_:
        return autoregressive(rng, n)[0], (4 - rng.gamma(4, size=n)) / 2

    truths: dict[str, Callable[[np.random.Generator, int], Path_]] = {
        "Constant, Student-t(4) shocks": lambda rng, n: (np.zeros(n), rng.standard_t(4, n)),
        "Regimes": lambda rng, n: (np.cumsum(rng.random(n) < 0.005) % 2, rng.standard_normal(n)),
        "AR(1)": autoregressive,
        "AR(1), skewed shocks": skewed,
        "GARCH": partial(gjr_garch, asymmetry=0.0),
    } | {name: PROCESSES[name] for name in ("AR(1), leverage -0.75", "GJR-GARCH")}
    rows = []
    for (number, name), seed in product(enumerate(truths), range(paths)):
        log_sigma, shocks = truths[name](np.random.default_rng([seed, number]), steps)
        model = tm.BrownianMotion()
        model.fit(np.arange(steps + 1.0), np.append(0.0, np.cumsum(np.exp(log_sigma) * shocks)), verbose=0)
        rows.append({"truth": name, "found": len(model.parameter_curves["sigma"].estimates[0].feedback)})
    table = pd.DataFrame(rows).groupby("truth", sort=False).mean()
    print_table(f"Share of {paths} paths of {steps} steps on which feedback is found", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", choices=["accuracy", "feedback"], default="accuracy")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has stochvol")
    parser.add_argument("--model", choices=["BlackScholes", "BrownianMotion"], default="BlackScholes")
    parser.add_argument("--paths", type=int, help="of each process: 3 for accuracy and 40 for feedback")
    parser.add_argument("--draws", type=int, default=3000, help="of stochvol's sampler, whose own default is 20,000")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--fresh", action="store_true", help="run stochvol again, where its results are on disk")
    options = parser.parse_args()
    if options.job == "feedback":
        return feedback(options.paths or 40)
    options.paths = options.paths or 3
    ours(draw("Heston", 0)[0], options.model)  # the first call traces
    rows = []
    for name in PROCESSES:
        for seed in range(options.first_seed, options.first_seed + options.paths):
            (returns, truth), row = draw(name, seed), {"process": name}
            fits = {"stochvol": stochvol(returns, options.rscript, options.draws, not options.fresh)}
            for method, ((estimate, lower, upper), seconds) in (fits | {"ours": ours(returns, options.model)}).items():
                row |= {method: rmse(estimate, truth), f"{method}, seconds": seconds}
                row[f"{method}, coverage"] = np.mean((lower <= truth) & (truth <= upper))
            rows.append(row)
    table = pd.DataFrame(rows).groupby("process", sort=False).mean()
    table.loc["Mean"] = table.mean()
    table["error ratio"] = table["ours"] / table["stochvol"]
    table["speed ratio"] = table["stochvol, seconds"] / table["ours, seconds"]
    print_table(f"RMSE of log sigma and coverage of the 95% band, mean over {options.paths} paths", table)


if __name__ == "__main__":
    main()
