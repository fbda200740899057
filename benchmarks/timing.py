"""Times and peak memory, also in a fresh process with a time limit."""

import multiprocessing
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import psutil


class Cost(NamedTuple):
    """Seconds of the first call and of the best later one (NaN if there was none), and the process's peak in GB."""

    first: float
    later: float
    peak: float

    @property
    def best(self) -> float:
        return min(self.first, self.later)


def cost(function: Callable, repeats: int = 3, patience: float = 3.0) -> Cost:
    """Calls `function`, and again up to `repeats` times unless that has taken `patience` seconds."""
    process, done, times = psutil.Process(), threading.Event(), []
    memory = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            memory.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        while len(times) <= repeats and sum(times) < patience:
            started = time.perf_counter()
            function()
            times.append(time.perf_counter() - started)
    finally:
        done.set()
    return Cost(times[0], min(times[1:], default=float("nan")), max(*memory, process.memory_info().rss) / 1e9)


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
