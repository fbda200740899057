"""How well `tm.Diffusion()` recovers the double well dX = (X - X³) dt + sigma(X) dW from 20,000 steps.

python benchmarks/diffusion.py [--seeds N] [--first-seed N] [case ...]
"""

import argparse
import time

import numpy as np
import pandas as pd

import tfp_markov as tm

STEPS, CUTS, PATHS = 20_000, 10, 8
# The length of a step, and sigma.
CASES = {"fine": (0.01, lambda x: 0.7 + 0 * x), "coarse": (0.1, lambda x: 0.5 + 0.25 * x**2)}


def drift(x):
    return x - x**3


def path(dt, sigma, seed):
    """By Euler's scheme on steps that are `CUTS` times as short."""
    x = [1.0]
    for shock in np.random.default_rng(seed).normal(0, np.sqrt(dt / CUTS), STEPS * CUTS).tolist():
        x.append(x[-1] + drift(x[-1]) * dt / CUTS + sigma(x[-1]) * shock)
    return np.array(x[::CUTS])


def measure(case, seed):
    dt, sigma = CASES[case]
    t, x, model = np.arange(STEPS + 1) * dt, path(dt, sigma, seed), tm.Diffusion()
    start = time.process_time()
    model.fit(t, x, verbose=0)
    row = {"case": case, "seed": seed, "seconds": time.process_time() - start}
    for name, function in {"mu": drift, "sigma": sigma}.items():
        band = model.effects().loc[name].loc[tm.STATE]
        truth = function(band.index.to_numpy())
        row[f"{name} coverage"] = np.mean((band.lower <= truth) & (truth <= band.upper))
        row[f"{name} error"] = np.sqrt(np.mean((np.interp(x, band.index, band.estimate) - function(x)) ** 2))
    row["spread"] = model.simulate(t, x[0], PATHS, seed).std() / x.std()
    kinds = [fact["kind"] for fact in model.summary().to_dict()["facts"]]
    return row | {"stable states": kinds.count("stable state"), "possible ones": kinds.count("possible stable state")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    for case in arguments.cases or CASES:
        table = pd.DataFrame(measure(case, arguments.first_seed + k) for k in range(arguments.seeds))
        print(
            table.round(3).to_string(index=False), table.iloc[:, 2:].mean().round(3).to_string(), sep="\n", flush=True
        )
