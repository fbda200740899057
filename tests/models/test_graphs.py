"""The traced graphs of the built-in models: they can run on a GPU, and they are made once."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels
from tensorflow.python.framework.func_graph import FuncGraph

import tfp_markov as tm
from tfp_markov.fitting.likelihood import kernel

from .test_harness import CASES


def gpu_can_run(node):
    """Whether TensorFlow registers a kernel for this op and its types on a GPU, or for any device."""

    def allows(constraint):
        value = node.attr[constraint.name]
        types = set(constraint.allowed_values.list.type)
        return not types or set(value.list.type or [value.type]) <= types

    registered = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(k.device_type in ("GPU", "DEFAULT") and all(map(allows, k.constraint)) for k in registered)


class Traced(Exception):
    pass


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build of TensorFlow lists no GPU kernels")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_data_pass_has_no_op_for_the_cpu_only(case, monkeypatch):
    def trace(model, plan, inputs, own):
        function = tf.function(lambda inputs: kernel.evaluate_chunk(model, plan, inputs), autograph=False)
        raise Traced(function.get_concrete_function(inputs).graph.as_graph_def())

    monkeypatch.setattr(kernel, "traced", trace)
    random, shape = np.random.default_rng(0), (3000, 2) if case.is_vector else 3000
    x = random.integers(3, size=shape) if case.discrete else random.uniform(0.2, 0.8, shape)
    with pytest.raises(Traced) as traced:
        case.build(**dict.fromkeys(case.truth, tm.Constant()) | {case.varies: tm.Varying()}).fit(np.arange(3000), x)
    graph = traced.value.args[0]
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert not {node.op for node in nodes if not gpu_can_run(node)}


def test_the_check_notices_an_op_for_the_cpu_only():
    graph = tf.function(tf.strings.lower).get_concrete_function("A").graph.as_graph_def()
    assert "StringLower" in {node.op for node in graph.node if not gpu_can_run(node)}


def fit(make, n):
    model = make()
    model.fit(np.arange(n) / n, np.random.default_rng(n).lognormal(0, 0.1, n))
    return model


@pytest.mark.parametrize(
    "make", [tm.BlackScholes, tm.Regression, lambda: tm.OrnsteinUhlenbeck(2.0, lambda t: 0 * t + 1)]
)
def test_nothing_is_traced_for_a_new_size_or_a_new_instance(make, monkeypatch):
    for n in (100, 2500):  # below 2000 steps, curves may be integrated across each step
        fit(make, n).curves()
    graphs, start = [], FuncGraph.__init__
    monkeypatch.setattr(FuncGraph, "__init__", lambda *given, **named: graphs.append(1) or start(*given, **named))
    for n in (77, 900, 3001, 40_000):
        fit(make, n).curves()
    assert not graphs
    tf.function(lambda: tf.zeros(1))()
    assert graphs


def test_fitted_models_and_their_data_are_freed(monkeypatch):
    monkeypatch.setattr(kernel, "_shared", {})  # so that the first of them is the one that is traced
    kept = []
    for n in range(60, 64):
        model = fit(tm.BlackScholes, n)
        model.summary()
        kept.append([weakref.ref(part) for part in (model, model.data, *model.parameter_curves["sigma"].estimates)])
    del model
    gc.collect()
    assert [reference() for references in kept for reference in references] == [None] * 12
