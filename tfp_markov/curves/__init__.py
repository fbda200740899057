"""Curves: Keras layers from time to the value of one parameter."""

from .base import Curve
from .given import Fixed, Held, Known
from .learned import Constant, Learned, Linear, Varying
from .specification import as_curve, as_curves
from .state import STATE

__all__ = [
    "STATE",
    "Constant",
    "Curve",
    "Fixed",
    "Held",
    "Known",
    "Learned",
    "Linear",
    "Varying",
    "as_curve",
    "as_curves",
]
