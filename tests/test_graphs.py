"""The lean gradients against TensorFlow's own."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow_probability.python.distributions import gamma
from tensorflow_probability.python.internal import implementation_selection

from tfp_markov.graphs import Derivatives, lightly_optimised


@tf.custom_gradient
def steeper(x):
    return x, lambda gradient: 3 * gradient


def looped(a, b):
    return tf.while_loop(lambda k, _: k < 3, lambda k, x: (k + 1, tf.sin(x) * a), (0, b))[1]


FUNCTIONS = {
    "arithmetic": lambda a, b: (a * b - tf.square(a) / b + tf.exp(a - b)) * tf.math.log(b) - 1 / a,
    "choices": lambda a, b: tf.where(a > 1, tf.maximum(a, b), tf.minimum(a * a, b)) + tf.maximum(a, a),
    "pieces": lambda a, b: tf.reduce_sum(a[None] * np.arange(12.0).reshape(4, 1, 3) / b, (0, -1)),
    "kept axes": lambda a, b: tf.reduce_sum(b * b, 1, keepdims=True) * tf.broadcast_to(a, tf.shape(b)),
    "some rows": lambda a, b: tf.gather_nd(a * b, tf.where(a[:, 0] > 1)) ** 2 + tf.gather(b, [0]),
    "one part": lambda a, b: tf.unstack(b, axis=1)[1] * tf.stop_gradient(a[:, 0]),
    "all pairs": lambda a, b: a * b[:, 0],
    "matrices": lambda a, b: tf.linalg.set_diag(tf.gather(b**2, [[0, 2], [1, 0]], axis=-1), a * b[:, 1:]) ** 3,
    "reshaped": lambda a, b: tf.reduce_sum(tf.expand_dims(tf.squeeze(a, 1), 0), 0) * tf.gather(b, 1, axis=1),
    "own rule": lambda a, b: steeper(a) * b,
    "loop": looped,
}


def traced(function):
    specs = [tf.TensorSpec([None, width], tf.float64) for width in (1, 3)]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_derivatives_are_those_of_a_tape(function):
    values = [tf.constant(np.random.default_rng(width).uniform(0.5, 1.5, (7, width))) for width in (1, 3)]
    with tf.GradientTape() as tape:
        tape.watch(values)
        target = function(*values)
    with lightly_optimised():
        found = traced(lambda *sources: Derivatives(sources).of(function(*sources)))(*values)
    for own, expected in zip(found, tape.gradient(target, values), strict=True):
        if expected is None:
            assert own is None
        else:
            np.testing.assert_allclose(own, tf.convert_to_tensor(expected), rtol=1e-12, strict=True)


def test_derivatives_take_under_half_the_operations():
    function = FUNCTIONS["arithmetic"]
    lean = traced(lambda *sources: Derivatives(sources).of(function(*sources)))
    usual = traced(lambda *sources: tf.gradients(function(*sources), sources))
    assert len(lean.graph.get_operations()) < len(usual.graph.get_operations()) / 2


def test_the_optimiser_is_left_as_it_was():
    before = context.context().function_call_options
    with pytest.raises(ZeroDivisionError), lightly_optimised():
        _ = 1 / 0
    assert context.context().function_call_options is before


def test_a_draw_takes_the_sampler_for_the_cpu():
    function = tf.function(lambda shape: gamma.random_gamma_with_runtime([3], shape, seed=(1, 2))[1], autograph=False)
    with tf.device("CPU"), lightly_optimised():
        assert function(tf.constant(2.0)) == implementation_selection._RUNTIME_CPU
