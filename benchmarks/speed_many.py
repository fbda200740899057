"""`fit_many` beside a loop over mgcv. The times include the start of the workers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import volatility
from cases import LISTED, brownian_path, draw
from peers import mgcv_seconds
from timing import cost, faster, markdown

import tfp_markov as tm


def rough_path(number: int) -> tuple[np.ndarray, np.ndarray]:
    """Log prices from each process of stochastic volatility in turn."""
    seed, process = divmod(number, len(volatility.PROCESSES))
    returns = volatility.draw(list(volatility.PROCESSES)[process], seed)[0]
    return (t := np.arange(len(returns) + 1.0)), brownian_path(t, returns)


def many_rows(scale: int) -> Iterator[list[str]]:
    for name, paths in (
        ("smooth series", [draw(replace(LISTED[0], n=2500), seed)[:2] for seed in range(500 // scale)]),
        ("series with rough volatility", [rough_path(number) for number in range(200 // scale)]),
    ):
        tm.BrownianMotion(0.0).fit(*paths[-1], verbose=0)  # tracing is timed elsewhere
        ours = cost(lambda paths=paths: tm.fit_many(tm.BrownianMotion(0.0), paths, verbose=0), repeats=0).first
        theirs = sum(mgcv_seconds(paths, "K=40"))
        yield faster(f"{len(paths)} {name}, of 2,500 points", ours, "a loop over mgcv K=40", theirs, 2)


if __name__ == "__main__":
    print(markdown(["Job", "tfp-markov", "Beside", "Ratio", "Target", "Met"], list(many_rows(1))))
