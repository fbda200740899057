"""Turns what a user passes for a parameter into a curve."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from ..errors import InputError
from ..parameters import Constraint, Values
from .base import Curve
from .given import Fixed, Known
from .learned import Varying
from .links import Shared


def as_curves(arguments: Mapping[str, Any], declared: Mapping[str, Constraint]) -> dict[str, Curve]:
    """The curve of each parameter, and then any coefficients. A `Varying` that is given twice is one curve."""
    curves, first = dict[str, Curve](), dict[int, Curve]()
    for name, constraint in declared.items():
        argument = arguments.get(name)
        curves[name] = as_curve(Shared(first[id(argument)]) if id(argument) in first else argument, name, constraint)
        if isinstance(argument, Varying):
            first.setdefault(id(argument), curves[name])
    owners = (curve for curve in curves.values() if isinstance(curve, Varying))
    return curves | {one.parameter: one for curve in owners for one in curve.coefficients}


def as_curve(argument: Any, parameter: str, constraint: Constraint) -> Curve:
    """The curve for `parameter`. One that already belongs to a model is copied, so that it can serve several."""
    if not isinstance(constraint, Constraint):
        raise InputError(f"Declare the parameter {parameter} as Real(), Positive() or Interval(low, high).")
    if hasattr(Values, parameter) or parameter.startswith("_"):
        raise InputError(f"A parameter cannot be called {parameter!r}, since p.{parameter} is taken. Rename it.")
    if is_default := argument is None:
        argument = Varying if constraint.default is None else constraint.default
    curve: Curve
    if isinstance(argument, type) and issubclass(argument, Curve):
        curve = argument()
    elif isinstance(argument, Curve):
        curve = argument.copy() if is_default or argument.is_taken else argument
    elif isinstance(argument, keras.layers.Layer):
        raise InputError(f"To learn {parameter} with a network, pass {parameter}=Varying(network=...).")
    elif callable(argument):
        curve = Known(argument)
    elif np.asarray(argument).dtype.kind in "iuf":
        curve = Fixed(argument)
        if curve.fixed.ndim == 0:
            constraint.components(curve.fixed[None], 2, parameter)
    else:
        raise InputError(
            f"{parameter} must be a number, a function of time, Constant(), Linear() or Varying(), not {argument!r}."
        )
    curve.take(parameter, constraint)
    return curve
