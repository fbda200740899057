"""Curves that are learned from data."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import ndtri

from ..data.steps import Steps
from ..errors import InputError
from ..parameters import Array, Tensor
from .base import Curve, Refreshed, view
from .estimate import Estimate
from .network import width


class Learned(Curve, built_in=True):
    """A curve that a fit finds. With `random_effect`, each series gets its own offset from the shared curve."""

    estimates = Refreshed[Sequence[Estimate]]()

    def __init__(self, random_effect: bool = False) -> None:
        super().__init__()
        if not isinstance(random_effect, bool | np.bool_):
            raise InputError(
                f"random_effect must be True or False, not {random_effect!r}. {type(self).__name__}() is learned and "
                "takes no value; to fix a parameter, pass the number itself."
            )
        self.random_effect = bool(random_effect)
        self.estimates = ()

    def at_estimates(self, estimates: Sequence[Estimate]) -> "Learned":
        """A view of the curve that has these estimates, one for each component."""
        return view(self, _estimates=tuple(estimates), refresh=None)

    def unconstrained(self, t: Tensor, covariates: Tensor = None, series: Tensor = None) -> Tensor:
        """The curve before its constraint applies, as (..., steps, components)."""
        if not self.labels:
            return tf.zeros(tf.concat([tf.shape(t), [0]], 0), tf.float64)
        if not self.estimates:
            raise InputError(f"{self.parameter} has not been learned yet. Call fit first, or give it a value.")
        return tf.stack([estimate.value(t, covariates, series) for estimate in self.estimates], axis=-1)

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None, shift: Tensor = None) -> Tensor:
        unconstrained = self.unconstrained(t, covariates, series)
        return self.constraint.forward(unconstrained if shift is None else unconstrained + shift)

    def deviations(self, t: Array, shared: Array, random: np.random.Generator) -> Array:
        """Posterior draws (draws, times, components) of the shift that would make the curve true."""
        return np.stack([estimate.deviations(t, shared, random).T for estimate in self.estimates], axis=-1)

    def band(self, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        centre = self.unconstrained(tf.constant(t, tf.float64))
        below, above = np.stack([estimate.reach(t, level, simultaneous) for estimate in self.estimates], axis=-1)
        forward = self.constraint.forward
        if self.constraint.elementwise or len(self.labels) == 1:
            return forward(centre).numpy(), forward(centre - below).numpy(), forward(centre + above).numpy()
        # Each correlation depends on several learned numbers, so its reach is measured on Fisher's scale by draws.
        rows = np.argsort(t)[np.linspace(0, len(t) - 1, min(len(t), 200)).astype(int)]
        sd = (below + above)[rows] / (2 * ndtri((1 + level) / 2))
        noise = np.random.default_rng(0).standard_normal((200, 1, len(self.labels)))
        spread = np.arctanh(forward(tf.gather(centre, rows) + sd * noise).numpy()).std(axis=0) / noise.std(axis=0)
        ratio = np.stack([np.interp(t, t[rows], column) for column in (spread / np.maximum(sd, 1e-300)).T], axis=-1)
        value = forward(centre).numpy()
        return value, np.tanh(np.arctanh(value) - ratio * below), np.tanh(np.arctanh(value) + ratio * above)

    def get_config(self) -> dict[str, Any]:
        return {"random_effect": self.random_effect}


class Constant(Learned, built_in=True):
    """One unknown value for all times."""

    @property
    def is_flat(self) -> bool:
        return True


class Linear(Learned, built_in=True):
    """A straight line in time; for a positive parameter, a straight line in its logarithm."""


class Varying(Learned, built_in=True):
    """An unknown function of time, as smooth or as rough as the data show it to be.

    `period` adds one or several seasons of known length: numbers in the data's unit of time, or text such as "7D".
    `inputs` names covariates, each of which adds a smooth effect.
    `network` replaces the default curve by a Keras network from standardised time to unconstrained values.
    """

    def __init__(
        self,
        period: Any = None,
        inputs: Any = (),
        network: keras.Layer | None = None,
        random_effect: bool = False,
    ) -> None:
        super().__init__(random_effect)
        periods = [] if period is None else list(period) if np.ndim(period) else [period]
        self.periods = tuple(dict.fromkeys(float(p) if np.asarray(p).dtype.kind in "iuf" else str(p) for p in periods))
        if any(isinstance(p, float) and not 0 < p < np.inf for p in self.periods):
            raise InputError(f"A period must be a positive length of time, but got {period!r}.")
        names = () if inputs is None else inputs if np.iterable(inputs) and not isinstance(inputs, str) else [inputs]
        self.inputs = tuple(dict.fromkeys(str(name) for name in names))
        self.network = network
        if network is not None and not getattr(network, "built", False):
            width(network)

    def pieces(self, steps: Steps, coarse: bool = False) -> float:
        needed = super().pieces(steps) / (16 if coarse else 1)
        # Steps no longer than the fitted ones cannot show much of what happens within them.
        resolution = max((estimate.resolution for estimate in self.estimates), default=0)
        return min(needed, 16.0) if np.median(steps.dt) < 1.5 * resolution else needed

    def _pieces_for(self, change: Array) -> float:
        # Data resolve a learned curve no finer than their steps, so the few steps that hold a jump do not count.
        return float(np.quantile(change, 0.9) / np.sqrt(10 * self.negligible))

    def get_config(self) -> dict[str, Any]:
        settings = {"period": list(self.periods), "inputs": list(self.inputs), "network": self.network}
        return super().get_config() | settings


def used_covariates(curves: Iterable[Curve]) -> set[str]:
    return {name for curve in curves for name in getattr(curve, "inputs", ())}
