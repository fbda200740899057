"""Approximate densities of one step of any SDE, by name. Each takes the model, the step and the parameters."""

from collections.abc import Callable
from typing import Any

from ..data.steps import Steps
from ..parameters import Values

HIGHER_ORDER: dict[str, Callable[[Any, Steps, Values], Any]] = {}
