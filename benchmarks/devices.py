"""Compares fits on the CPU and on a GPU: their time, the share of it in the data pass, and their results.

Only the data pass runs on a GPU, so its share on the CPU bounds the gain. Without a GPU, that is all there is to see.
"""

import argparse
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from unittest import mock

import numpy as np
import tensorflow as tf
from scipy.signal import lfilter
from timing import markdown, spell

import tfp_markov as tm
from tfp_markov.fitting.likelihood.data_pass import DataPass


def jobs(n: int) -> Iterator[tuple[str, Callable, tm.Trajectory]]:
    t, shocks = np.linspace(0, 100, n), np.random.default_rng(0).normal(size=(n, 2))
    shocks *= np.sqrt(t[1]) * np.exp(0.4 * np.sin(t / 10))[:, None]
    yield "Brownian motion", tm.BrownianMotion, tm.Trajectory(t, shocks[:, 0].cumsum())
    seasonal = shocks[:, 0] * np.exp(0.3 * np.sin(2 * np.pi * t))
    yield "The same with a cycle", tm.BrownianMotion, tm.Trajectory(t, seasonal.cumsum())
    pulled = lfilter([1], [1, -np.exp(-1.5 * t[1])], shocks @ [[1, 0.6], [0, 0.8]], axis=0)
    yield "Two-column OU", tm.OrnsteinUhlenbeck, tm.Trajectory(t, pulled)


def measured(make: Callable, data: tm.Trajectory, device: str) -> tuple[float, float, np.ndarray]:
    """The seconds of a fit after tracing, their share in the data pass, and its bands (3, times, components)."""
    spent, is_inside, model = 0.0, False, make()

    def timed(function: Callable) -> Callable:
        def wrapper(*arguments):
            nonlocal spent, is_inside
            if is_inside or threading.current_thread() is not threading.main_thread():
                return function(*arguments)
            is_inside, started = True, time.perf_counter()
            try:
                return function(*arguments)
            finally:
                is_inside, spent = False, spent + time.perf_counter() - started

        return wrapper

    with tf.device(device), ExitStack() as patches:
        make().fit(data[:: max(len(data) // 10**4, 1)], verbose=0)
        for name in ("run", "_evaluate"):
            patches.enter_context(mock.patch.object(DataPass, name, timed(getattr(DataPass, name))))
        started = time.perf_counter()
        model.fit(data, verbose=0)
        seconds = time.perf_counter() - started
    curves = model.curves(np.linspace(0, 100, 200))
    bands = [curves.xs(part, axis=1, level=1) for part in ("estimate", "lower", "upper")]
    return seconds, spent / seconds, np.array(bands)


def table(sizes: list[int], other: str | None) -> str:
    header, rows = ["Job", "n", "CPU", "In the data pass"], []
    for n in sizes:
        for name, make, data in jobs(n):
            seconds, share, (estimate, lower, upper) = measured(make, data, "CPU:0")
            rows.append([name, f"{n:,}", spell(seconds), f"{share:.0%}"])
            if other:
                own, share, (found, *_) = measured(make, data, other)
                gap = np.max(np.abs(found - estimate) / (upper - lower))
                rows[-1] += [spell(own), f"{share:.0%}", f"{seconds / own:.1f}", f"{gap:.0e}"]
    if not other:
        return markdown(header, rows, "TensorFlow sees no GPU. The last column is the share that could move to one.")
    note = "The difference is the largest between the two devices' estimates, in widths of the 95% band."
    return markdown([*header, other, "In the data pass", "Times as fast", "Difference"], rows, note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10**4, 10**6], help="the numbers of rows")
    parser.add_argument("--device", help="the device to compare with the CPU; by default the first GPU")
    options = parser.parse_args()
    print(table(options.sizes, options.device or ("GPU:0" if tf.config.list_logical_devices("GPU") else None)))
