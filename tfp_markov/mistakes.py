"""Plain messages for the usual mistakes in a user's own equations."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from .errors import InputError

_FLOAT64 = (
    "The state and the parameters are float64. Write constants as Python or NumPy numbers (np.sqrt(2), np.eye(2)), "
    "or as tf.constant(value, tf.float64)."
)
SHAPES = (
    "For several columns, x is (n, d), and t and a parameter with one value are (n, 1): "
    "take a coordinate as x[:, :1], and join coordinates with tf.concat."
)
# What TensorFlow or NumPy says, and the remedy.
_REMEDIES = {
    "to be a float tensor": _FLOAT64,
    "to be a double tensor": _FLOAT64,
    "float32": _FLOAT64,
    "truth value": "The equations get many steps at once, so use tf.where in place of an `if` on a tensor.",
    "partially known": "The number of steps is not known in advance, so use tf.zeros_like(x) or tf.shape(x).",
    "drift() ": "Write drift(self, t, x, p).",
    "diffusion() ": "Write diffusion(self, t, x, p).",
    "observe() ": "Write observe(self, t, x, p).",
    "initial() ": "Write initial(self, p).",
    "transition() ": "Write transition(self, step, p).",
    "Shapes of all inputs must match": SHAPES,
}


@contextmanager
def explained(model: Any) -> Iterator[None]:
    """Turns a known mistake in the equations of `model` into an `InputError`. Other errors pass as they are."""
    try:
        yield
    except InputError, tf.errors.OperatorNotAllowedInGraphError:
        raise
    except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
        for sign, remedy in _REMEDIES.items():
            if sign in str(error):
                cause = str(error).strip().splitlines()[0]
                raise InputError(f"The equations of {type(model).__name__} fail: {cause}\n{remedy}") from error
        raise


@contextmanager
def tracing(model: Any) -> Iterator[None]:
    """Explains equations that run on numbers but cannot be made a graph."""
    try:
        yield
    except (NotImplementedError, tf.errors.OperatorNotAllowedInGraphError) as error:
        raise InputError(
            f"The equations of {type(model).__name__} cannot be traced. Write them with TensorFlow operations: "
            "tf.sin for np.sin, tf.where for an `if` on the state."
        ) from error
