"""The speed of hidden states, beside cd-dynamax and beside the last release. Run by speed.py, or with `--help`."""

import argparse
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import operations
from hidden import Neuron
from timing import beside_release, cost, faster, isolated, markdown

import tfp_markov as tm

TRUTH = {"current": 0.6, "rate": 0.1, "leak": 0.8, "sigma": 0.1, "observation_noise": 0.15}
START = {"current": 0.4, "rate": 0.15, "leak": 0.5, "sigma": 0.2, "observation_noise": 0.3}
SHORT, LONG = 1000, 100_000


class Started(Neuron):
    def guess(self, steps):
        return START


def first_fit(t: np.ndarray, voltage: np.ndarray) -> Iterator[tuple[float, list[float]]]:
    """Its seconds, and the estimate."""
    model = Started(current=tm.Constant(), observation_noise=tm.Constant())
    seconds = cost(lambda: model.fit(t, voltage, verbose=0), repeats=0).first
    yield seconds, [float(model.curves(t[:1])[name, "estimate"].iloc[0]) for name in START]


def dynamax(python: str, t: np.ndarray, voltage: np.ndarray, estimate: list[float]) -> list[float]:
    """The peer's seconds to compile, and then to reach the likelihood of our `estimate`."""
    job = json.dumps([t.tolist(), voltage.tolist(), list(START.values()), estimate])
    command = [python, Path(__file__).with_name("peers_dynamax.py")]
    return json.loads(subprocess.run(command, input=job, text=True, stdout=subprocess.PIPE, check=True).stdout)


def dynamax_rows(python: str, scale: int = 1, full: bool = False) -> Iterator[list[str]]:
    """First fits, compiling included. `python` is an interpreter that has cd-dynamax.

    Unless `full`, the peer's search on the long series is taken to need no more evaluations than on the short one.
    """
    t = np.arange(LONG // scale) * 0.5
    voltage, label = Neuron(**TRUTH).simulate(t, seed=0)[0], "cd-dynamax"
    for n in sorted({SHORT, len(t)}):
        ((ours, estimate),) = isolated(first_fit, t[:n], voltage[:n], limit=600)
        if n == SHORT or full:
            compiling, search = dynamax(python, t[:n], voltage[:n], estimate)
        else:
            search, label = search * n / SHORT, f"{label} (search scaled from {SHORT:,} points)"
        yield faster(f"A hidden SDE with constant parameters, n = {n:,}", ours, label, compiling + search, 2)


def release_rows(release: str | Path, scale: int = 1) -> Iterator[list[str]]:
    """`release` is a checkout of the last release."""
    n = 10**6 // scale
    yield from beside_release(f"Hidden velocity, n = {n:,}", release, operations.case("Hidden velocity", n), (5, 5))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dynamax", metavar="PYTHON", help="an interpreter that has cd-dynamax")
    parser.add_argument("--release", metavar="FOLDER", help="a checkout of the last release")
    parser.add_argument("--scale", type=int, default=1, help="divides the length of the long series")
    parser.add_argument("--full", action="store_true", help="runs cd-dynamax on the long series too")
    options = parser.parse_args()
    rows = [*dynamax_rows(options.dynamax, options.scale, options.full)] if options.dynamax else []
    rows += release_rows(options.release, options.scale) if options.release else []
    print(markdown(["Job", "tfp-markov", "Beside", "Ratio", "Target", "Met"], rows))
