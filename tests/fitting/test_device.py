"""The data pass as it runs on an accelerator. A CPU stands in, and what would cross to the host is counted."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager.context import context
from tensorflow.python.framework import op_callbacks

import tfp_markov as tm
from tfp_markov.curves.terms import Line
from tfp_markov.fitting.likelihood import device, replicas
from tfp_markov.fitting.likelihood.data_pass import DataPass
from tfp_markov.fitting.likelihood.point import Attached, Point
from tfp_markov.fitting.likelihood.source import CHUNK, Source

# The size of their result depends on the data, so the host waits for it.
WAITING = ("SegmentSum", "Where", "Unique", "While", "StatelessWhile")


def measured(n, memory, monkeypatch):
    """The sums of a second pass over two series with a term and offsets, and its launches and transfers."""
    monkeypatch.setattr(device, "memory", lambda: memory)
    monkeypatch.setattr(replicas, "THREADS", 1)  # callbacks see their own thread only
    model, x = tm.BrownianMotion(tm.Constant(random_effect=True)), np.random.default_rng(0).normal(size=n).cumsum()
    model._bind_data(tm.Trajectory(np.arange(n) / n, x, id=np.arange(n) >= n / 2))
    data = DataPass.of(model, Source(model.steps(model.data))).regridded([0.3, 0.6])
    line, offsets = Attached(1, Line(0.5, 1.0, variances=np.ones(1))), np.array([[0.1, -0.1], [0, 0]])
    point, known, unread, counts = Point(np.full((2, 3), 5.0), (line,), np.ones(1), offsets), {}, set(), Counter()

    def seen(kind, inputs, attributes, outputs, *_, **__):
        # Lists are shapes and axes. Arrays come from the host, and so does a tensor that no operation has seen.
        inputs, outputs = [one for one in tf.nest.flatten(inputs) if hasattr(one, "dtype")], tf.nest.flatten(outputs)
        counts["in"] += sum(
            id(one) not in known and one.dtype.is_floating if tf.is_tensor(one) else 1 for one in inputs
        )
        known.update({id(one): one for one in (*inputs, *outputs)})
        unread.difference_update(map(id, inputs))
        kinds = [node.op for node in context().get_function_def(kind).node_def] if "inference" in str(kind) else [kind]
        counts.update(launches=len(kinds), out=sum(one in WAITING for one in kinds), kernels=len(kinds) > 1)
        unread.update(map(id, outputs if counts["kernels"] else ()))

    data.run(point)
    op_callbacks.add_op_callback(seen)
    try:
        data.run(point)
        counts.clear(), unread.clear()
        sums = data.run(point)
    finally:
        op_callbacks.remove_op_callback(seen)
    # A sum that no operation reads is for the host. Results step by step stay where they are.
    return sums, counts + Counter(out=sum(np.prod(known[key].shape) < 500 for key in unread))


def test_a_pass_makes_one_transfer_each_way_and_no_more_launches_for_more_steps(monkeypatch):
    (_, few), (sums, many) = (measured(n, 1 << 32, monkeypatch) for n in (3000, 3 * CHUNK))
    assert few == many and many["in"] == many["out"] == 1 and 50 < many["launches"] < 250
    # The pass for a CPU gives the same sums, and shows that the counts can rise.
    expected, on_cpu = measured(3 * CHUNK, 0, monkeypatch)
    assert on_cpu["launches"] > 2 * many["launches"] and on_cpu["in"] > 5 and on_cpu["out"] > 20
    for name in ("log_prob", "score", "pairs", "term_score", "term_information", "term_cross", "by_series"):
        assert getattr(sums, name) == pytest.approx(getattr(expected, name), rel=1e-9)
    # Steps that do not fit in a small device stay there in two chunks.
    assert measured(3000, 1 << 23, monkeypatch)[1] & Counter({"in": 9, "out": 9}) == {"in": 1, "out": 2}


def test_a_cpu_is_no_accelerator():
    with tf.device("CPU"):
        assert device.memory() == 0
