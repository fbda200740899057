"""The shock of each step: how far its outcome lies from what the transition expected, in its own scale."""

from typing import Any

import tensorflow as tf

from ... import transitions
from ...distributions.information import unwrap
from ...distributions.multivariate import Elliptical
from ...parameters import Tensor


def standardised(distribution: Any, outcomes: Tensor) -> Tensor:
    """The shocks, shaped as `outcomes`. A law without a scale gives their signs, and one without a centre zeros."""
    base, pull_back = unwrap(distribution)
    outcomes = pull_back(outcomes)
    if isinstance(base, Elliptical):
        return (outcomes - base.loc) / tf.norm(base.scale_tril, axis=-1)
    location, scale = (base.parameters.get(name) for name in ("loc", "scale"))
    if tf.is_tensor(location) and tf.is_tensor(scale):
        return (outcomes - location) / scale
    errors = tf.zeros_like(outcomes)
    try:
        errors = outcomes - tf.cast(transitions.centre(base), tf.float64)
        return errors / base.stddev()
    except NotImplementedError:
        return tf.sign(errors)
