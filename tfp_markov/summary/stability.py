"""How far the paths of an SDE move when its parameters do: the two theorems of arXiv 2312.08493.

Both concern two solutions with the same start and the same Brownian motion, and their distance
D = sup over t of the root mean square of X1(t) - X2(t).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import exprel

from .. import transitions
from ..data.steps import Steps
from ..errors import InputError
from ..interface import DriftAndDiffusion, Model
from ..parameters import Array
from ..simulation import simulate
from ..tables import time_axis


@dataclass(frozen=True)
class Stability:
    """The `distance` D measured on coupled paths, the theorem's `bound` on it, and the error that the bound is in."""

    distance: float
    bound: float
    parameter_error: float


def stability(
    first: Model,
    second: Model,
    t: Any,
    x0: Any,
    *,
    H: float,
    L: float,
    q: float = 1.0,
    drift_exponent: float = 1.0,
    diffusion_exponent: float = 1.0,
    paths: int = 1000,
    seed: int | None = 0,
) -> Stability:
    """Theorem 1, for two models of one SDE dX = a dt + b dW. Its parameter error is the largest over time.

    The constants must hold for all states x, y and all values z, w that the vector of parameters takes:

        <x - y, a(x, z) - a(y, z)>  <=  H (1 + |z|) |x - y|^2
        |a(x, z) - a(x, w)|         <=  L (1 + |x|^q) |z - w|^drift_exponent
        |b(x, z) - b(y, z)|         <=  L (1 + |z|) |x - y|
        |b(x, z) - b(x, w)|         <=  L (1 + |x|) |z - w|^diffusion_exponent

    A parameter with the same constant value in both models is part of the equation, and not of z.
    The moments of the second model that the bound needs are estimated from the paths.
    """
    if not (np.isfinite([H, L, q]).all() and min(L, q) >= 0 and min(drift_exponent, diffusion_exponent) > 0):
        raise InputError("H, L and q must be finite, L and q at least 0, and the exponents above 0.")
    pair = _Pair(first, second, t, x0, paths, seed)
    error = _largest(pair.one - pair.two)
    span, reach = pair.dt.sum(), pair.reach
    with np.errstate(over="ignore"):
        from_noise = 4 * span * L**2 * (1 + np.mean(reach**2)) * error ** (2 * diffusion_exponent)
        from_drift = L * error**drift_exponent * np.sqrt(np.mean((1 + reach**q) ** 2))
        rate = max(H, 0) * (1 + max(_largest(pair.one), _largest(pair.two))) + L**2 * (1 + _largest(pair.one)) ** 2
        bound = np.sqrt(from_noise) * np.exp(rate * span) + from_drift * span * exprel(rate * span) if error * L else 0
    return Stability(pair.distance, float(bound), error)


def additive_stability(
    first: Model, second: Model, t: Any, x0: Any, *, H: float = 0.0, paths: int = 1000, seed: int | None = 0
) -> Stability:
    """Theorem 2, for two models of the scalar SDE dX = a(t, X) dt + sigma(t) dW that differ only in sigma.

    The drift may jump, but (x - y)(a(t, x) - a(t, y)) <= H (x - y)^2. H = 0 holds for any drift that falls with x.
    The parameter error is the L2 norm over time of the difference in sigma. Steps should be so short that the
    drift's jump times their length is far below it: the theorem is about continuous time.
    """
    if not np.isfinite(H):
        raise InputError(f"H must be finite, but it is {H}.")
    pair = _Pair(first, second, t, x0, paths, seed)
    if len(first.columns) > 1:
        raise InputError("additive_stability is for one-dimensional models. Use `stability`.")
    (drift, sigma), (other_drift, other_sigma) = pair.coefficients(first), pair.coefficients(second)
    if not np.array_equal(drift, other_drift):
        raise InputError("additive_stability needs the same drift in both models, but it differs. Use `stability`.")
    if np.ptp(sigma, axis=0).any() or np.ptp(other_sigma, axis=0).any():
        raise InputError("additive_stability needs a diffusion that does not depend on the state. Use `stability`.")
    error = float(np.sqrt((sigma[0] - other_sigma[0]) ** 2 @ pair.dt))
    with np.errstate(over="ignore"):
        bound = error and error * np.exp(pair.dt.sum() * max(H, 0))
    return Stability(pair.distance, float(bound), error)


def _largest(vectors: Array) -> float:
    return float(np.linalg.norm(vectors, axis=-1).max())


class _Pair:
    """Coupled paths of two models, and the parameters `one` and `two` (times, components) in which they differ."""

    def __init__(self, first: Model, second: Model, t: Any, x0: Any, paths: int, seed: int | None) -> None:
        self.equations: dict[Model, DriftAndDiffusion] = {
            m: sde for m in (first, second) if (sde := m._as_sde()) is not None
        }
        if type(first) is not type(second) or not self.equations:
            raise InputError(
                f"The theorems compare two models of one SDE, but got {type(first).__name__} and "
                f"{type(second).__name__}. Use compare_endpoints."
            )
        if {first.noise, second.noise} != {"normal"}:
            raise InputError("The theorems hold for Brownian noise. Use noise='normal', or compare_endpoints.")
        axes = {model: time_axis(model, t) for model in (first, second)}
        self.times = {model: axis.numbers(t) for model, axis in axes.items()}
        self.dt = axes[first].lengths(t)
        if not len(self.dt) or not np.allclose(self.dt, axes[second].lengths(t), rtol=1e-9, atol=0):
            raise InputError("The theorems need at least two times, and both models on the same unit and clock.")
        seed = int(np.random.SeedSequence().generate_state(1)[0]) if seed is None else seed
        gap, x = (simulate(model, t, x0, paths, seed).reshape(paths, len(self.dt) + 1, -1) for model in (first, second))
        gap -= x
        self.distance = float(np.sqrt(np.einsum("ptd,ptd->t", gap, gap).max() / paths))
        self.reach = np.sqrt(np.einsum("ptd,ptd->pt", x, x).max(axis=1))
        self.states = np.quantile(x[:, :: 1 + len(self.dt) // 100], [0, 0.25, 0.5, 0.75, 1])
        one, two = (self._values(model) for model in (first, second))
        free = (one != two).any(axis=0) | (np.ptp(one, axis=0) > 0)
        self.one, self.two = one[:, free], two[:, free]

    def _values(self, model: Model) -> Array:
        times = tf.constant(self.times[model])
        return np.hstack([curve.value(times).numpy() for curve in model.parameter_curves.values()])

    def coefficients(self, model: Model) -> tuple[Array, Array]:
        """Drift and diffusion (states, steps) of a scalar model, at some states that the paths visit."""
        steps = Steps(self.times[model][:-1], self.dt)
        steps, p = transitions.arguments(model, steps, transitions.from_curves(model.parameter_curves, steps))
        states = [tf.fill([len(self.dt)], state) for state in self.states]
        drift, diffusion = (
            np.array([np.broadcast_to(function(steps.t, x, p), len(self.dt)) for x in states])
            for function in (self.equations[model].drift, self.equations[model].diffusion)
        )
        return drift, diffusion
