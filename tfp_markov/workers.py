"""Processes that take jobs off the end of a list, while the caller works through it from the start."""

import gc
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import loky
import psutil
from tqdm import auto

_BYTES_PER_WORKER = 1.5e9
# The jobs are small, so a worker needs neither a GPU nor threads.
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "-1", "OPENBLAS_NUM_THREADS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}


def spare() -> int:
    """How many workers the other cores and the free memory allow."""
    return int(min(loky.cpu_count() - 1, psutil.virtual_memory().available / 2 / _BYTES_PER_WORKER))


def _run(job: Callable[[], Any]) -> Any:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
        # By default tqdm makes a system semaphore, which would be reported as leaked when the worker is ended.
        auto.tqdm.set_lock(threading.RLock())
    return job()


class Workers:
    """The caller never waits for them, and a job that fails in a worker is simply left to the caller."""

    def __init__(self) -> None:
        self.pool: Any = None
        self.running: dict[str, Future] = {}

    def start(self, count: int, jobs: Iterator[tuple[str, Callable[[], Any]]]) -> None:
        def prepare() -> None:
            """Being local, this is sent whole, and so runs before the package is imported."""
            # Ctrl-C reaches all processes. The caller ends the workers, which would only add their tracebacks.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            # The collector rests until the first job, since the import makes a million objects that live to the end.
            gc.disable()

        # Unlike multiprocessing, loky does not run the user's script again, and it can send lambdas.
        self.pool = loky.ProcessPoolExecutor(count, initializer=prepare, env=_ENVIRONMENT)
        self.count, self.jobs = count, jobs

    def results(self) -> dict[str, Any]:
        """What has been finished since the last call. It also hands out further jobs."""
        done = {key: self.running.pop(key) for key, future in list(self.running.items()) if future.done()}
        while self.pool and len(self.running) < 4 * self.count and (job := next(self.jobs, None)):
            try:
                self.running[job[0]] = self.pool.submit(_run, job[1])
            except loky.BrokenProcessPool:
                self.jobs = iter(())
        return {key: future.result() for key, future in done.items() if future.exception() is None}

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown(kill_workers=True)
