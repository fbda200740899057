"""Sums a function over the chunks of a data pass, on several threads, devices or machines."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import tensorflow as tf

from ...interface import Model
from ...parameters import Array
from . import device
from .chunk import Chunk

Totals = dict[str, Array]

# TensorFlow releases the interpreter's lock. Beyond a few threads, the Python between its calls is the limit.
THREADS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
_pool = ThreadPoolExecutor(16, "tfp-markov")


def total(model: Model, chunks: Iterable[Any], sums: Callable[[Any], dict[str, Any]]) -> Totals:
    """The `sums` of all chunks, added in a fixed order. Of the entry "largest", the maximum is kept."""
    strategy, chunks = model.distribute_strategy, iter(chunks)
    replicas = strategy.num_replicas_in_sync
    if replicas > 1:
        first = list(islice(chunks, replicas))
        if len(first) < replicas and not model.has_memory:
            first = [piece for chunk in first for piece in _split(chunk, replicas)]
        chunks = chain(first, chunks)
        if len(first) >= replicas:
            return _over_replicas(strategy, chunks, sums)
    totals: Totals = {}
    for result in _in_order((partial(sums, chunk) for chunk in chunks), THREADS):
        _add(totals, result)
    return totals


def _add(totals: Totals, sums: dict[str, Any]) -> None:
    for name, value in sums.items():
        totals[name] = (np.maximum if name == "largest" else np.add)(totals.get(name, 0.0), np.asarray(value))


def _in_order(jobs: Iterator[Callable[[], Any]], threads: int) -> Iterator[Any]:
    """The jobs' results. The first runs alone, since it may trace, and only a few wait in memory at a time."""
    yield from (job() for job in islice(jobs, 1 if threads > 1 else None))
    running: deque[Future] = deque()
    # A scope of `tf.device` holds in its own thread only.
    place = cache(device.current)
    for job in jobs:
        running.append(_pool.submit(contextvars.copy_context().run, _placed, place(), job))
        if len(running) > threads:
            yield running.popleft().result()
    yield from (future.result() for future in running)


def _placed(name: str, job: Callable[[], Any]) -> Any:
    with tf.device(name):
        return job()


def _split(chunk: Chunk, count: int) -> Iterator[Chunk]:
    """A chunk in `count` pieces, or fewer if it has fewer steps."""
    edges = np.unique(np.linspace(0, chunk.steps.size, count + 1).astype(int))
    for rows in map(slice, edges, edges[1:]):
        samples = {name: values[:, rows] for name, values in chunk.samples.items()}
        yield Chunk(chunk.number, chunk.steps.take(rows), chunk.times[rows], samples)


def _over_replicas(strategy: Any, chunks: Iterator[Any], sums: Callable[[Any], dict[str, Any]]) -> Totals:
    """Deals the chunks out to the replicas in turn, and reduces their sums, so that every worker has the same totals.

    Each replica's device is driven by a thread, since an eager `strategy.run` would let them work only one at a time.
    """
    replicas = strategy.num_replicas_in_sync
    local = strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
    devices = dict(zip(map(int, strategy.experimental_local_results(local)), strategy.extended.worker_devices))

    def job(replica: int, chunk: Any) -> tuple[int, dict[str, Any]]:
        with tf.device(devices[replica]):
            return replica, sums(chunk)

    shares: dict[int, Totals] = {replica: {} for replica in devices}
    jobs = (partial(job, k % replicas, chunk) for k, chunk in enumerate(chunks) if k % replicas in devices)
    for replica, result in _in_order(jobs, max(THREADS, len(devices))):
        _add(shares[replica], result)

    def packed(context: Any) -> tf.Tensor:
        replica = int(context.replica_id_in_sync_group)
        # A sum of vectors with one place for each replica keeps all their maxima.
        shares[replica]["largest"] = np.where(np.arange(replicas) == replica, shares[replica]["largest"], 0.0)
        with tf.device(devices[replica]):
            return tf.identity(np.concatenate([np.ravel(value) for _, value in sorted(shares[replica].items())]))

    vectors = strategy.experimental_distribute_values_from_function(packed)
    reduced = strategy.experimental_local_results(_all_reduce(strategy)(vectors))[0].numpy()
    layout = sorted(next(iter(shares.values())).items())
    parts = np.split(reduced, np.cumsum([np.size(value) for _, value in layout]))
    totals = {name: part.reshape(np.shape(value)) for (name, value), part in zip(layout, parts)}
    return totals | {"largest": totals["largest"].max()}


@lru_cache(maxsize=1)
def _all_reduce(strategy: Any) -> Callable[[Any], Any]:
    def on_replica(vector: tf.Tensor) -> tf.Tensor:
        # The copy places the argument on the replica's device, which a collective needs to know.
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(vector))

    return tf.function(lambda vectors: strategy.run(on_replica, (vectors,)), autograph=False, reduce_retracing=True)
