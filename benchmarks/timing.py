"""Times and peak memory, also in a fresh process with a time limit."""

import importlib.util
import json
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import psutil

HERE = Path(__file__).resolve().parents[1]


class Cost(NamedTuple):
    """Seconds of the first call and of the best later one (NaN if there was none), the process's peak in GB, and the
    longest that a signal such as Ctrl-C's had to `wait`.
    """

    first: float
    later: float
    peak: float
    wait: float = 0.0

    @property
    def best(self) -> float:
        return min(self.first, self.later)


def cost(function: Callable, repeats: int = 3, patience: float = 3.0) -> Cost:
    """Calls `function`, and again up to `repeats` times unless that has taken `patience` seconds."""
    process, done, times = psutil.Process(), threading.Event(), []
    memory, heard = [process.memory_info().rss], [time.perf_counter()]

    def watch() -> None:
        while not done.wait(0.02):
            memory.append(process.memory_info().rss)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, lambda *_: heard.append(time.perf_counter()))
    threading.Thread(target=watch, daemon=True).start()
    try:
        while len(times) <= repeats and sum(times) < patience:
            started = time.perf_counter()
            function()
            times.append(time.perf_counter() - started)
    finally:
        done.set()
    wait = max(later - earlier for earlier, later in pairwise([*heard, time.perf_counter()]))
    return Cost(times[0], min(times[1:], default=float("nan")), max(*memory, process.memory_info().rss) / 1e9, wait)


def isolated(generator: Callable[..., Iterator], *arguments: Any, limit: float) -> list:
    """What `generator(*arguments)` yields in a fresh process within `limit` seconds."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send, args=(sender, generator, arguments))
    process.start()
    sender.close()
    results, deadline = [], time.monotonic() + limit
    try:
        while receiver.poll(max(deadline - time.monotonic(), 0)):
            results.append(receiver.recv())
    except EOFError:
        process.join(10)
    finally:
        process.kill()
        process.join()
    return results


def _send(sender: Any, generator: Callable[..., Iterator], arguments: tuple) -> None:
    try:
        for result in generator(*arguments):
            sender.send(result)
    except Exception:
        traceback.print_exc()
    sender.close()


def spell(seconds: float) -> str:
    if seconds != seconds:
        return "-"
    return f"{float(f'{1000 * seconds:.2g}'):g} ms" if seconds < 0.995 else f"{float(f'{seconds:.3g}'):g} s"


def markdown(header: list[str], rows: list[list], note: str = "") -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(lines) + (f"\n\n{note}" if note else "")


def faster(job: str, ours: float, peer: str, theirs: float, target: float) -> list[str]:
    """A row of the table of targets."""
    ratio = theirs / ours
    return [job, spell(ours), f"{peer}: {spell(theirs)}", f"{ratio:,.1f}", f"{target}", met(ratio >= target)]


def met(holds: bool) -> str:
    return "yes" if holds else "**no**"


def beside_release(job: str, release: str | Path, case: tuple, targets: tuple[float, float]) -> Iterator[list[str]]:
    """The rows of `fit_and_backtest` on a `case`, here and in a checkout of the `release`."""
    ours, theirs = (fit_and_backtest(checkout, *case) for checkout in (HERE, release))
    for name, own, other, target in zip(("fit", "backtest"), ours, theirs, targets):
        yield faster(f"{job}: {name}", own, "version 0.2.0", other, target)


def fit_and_backtest(checkout: str | Path, model: str, t: Any, x: Any, n: int) -> list[float]:
    """The seconds to fit the class named `model` to the first `n` rows, and to backtest it on the rest.

    They are those of a fresh process that imports the package from `checkout`, after a small job has paid for tracing.
    """
    job = pickle.dumps((Path(checkout), model, t, x, n))
    output = subprocess.run([sys.executable, __file__], input=job, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def _fit_and_backtest(checkout: Path, name: str, t: Any, x: Any, n: int) -> list[float]:
    # An editable install may come before the search path, so the package is loaded from its file.
    spec = importlib.util.spec_from_file_location("tfp_markov", checkout / "tfp_markov" / "__init__.py")
    tm = sys.modules["tfp_markov"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tm)

    def seconds(stride: int) -> list[float]:
        model, rows = getattr(tm, name)(), tm.Trajectory(t[::stride], x[::stride])
        jobs = lambda: model.fit(rows[: n // stride], verbose=0), lambda: model.backtest(rows)
        return [cost(job, repeats=0).first for job in jobs]

    seconds(max(n // 10**4, 1))
    return seconds(1)


if __name__ == "__main__":
    print(json.dumps(_fit_and_backtest(*pickle.load(sys.stdin.buffer))))
