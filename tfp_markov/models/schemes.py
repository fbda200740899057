"""Approximate densities of one step of any SDE, by name. Each takes the model, the step and the parameters."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..distributions import tfd
from ..distributions.milstein import Milstein
from ..errors import InputError
from ..interface import DriftAndDiffusion
from ..parameters import Tensor, Values

# The supports that a Gamma and a Beta distribution have.
RANGES = (0, np.inf), (0, 1)


class Scalar(DriftAndDiffusion, Protocol):
    """What a scheme reads of an SDE in one dimension."""

    noise: str | None
    support: tuple[float, float]

    def noisy(self, mean: Tensor, sd: Tensor, p: Values) -> Any: ...


def milstein(model: Scalar, step: Steps, p: Values) -> Any:
    """Euler's mean, with the skew that a diffusion which depends on the state gives."""
    if model.noise != "normal":
        raise InputError('density="milstein" needs Normal noise. With noise="student", use density="kessler".')
    diffusion, slope = _derivatives(lambda x: tf.abs(model.diffusion(step.t, x, p)), step.x, 1)
    root = tf.sqrt(step.dt)
    return Milstein(step.x + model.drift(step.t, step.x, p) * step.dt, diffusion * root, slope * root / 2)


def shoji_ozaki(model: Scalar, step: Steps, p: Values) -> Any:
    """The exact step of the SDE with its drift linearised and its diffusion held (Shoji and Ozaki, 1998)."""
    mean, variance, _ = _expansion(model, step, p)
    return model.noisy(mean, tf.sqrt(variance), p)


def kessler(model: Scalar, step: Steps, p: Values) -> Any:
    """Noise whose mean and variance are right to second order in the step (Kessler, 1997)."""
    mean, _, variance = _expansion(model, step, p)
    return model.noisy(mean, tf.sqrt(variance), p)


def matched(model: Scalar, step: Steps, p: Values) -> Any:
    """Kessler's two moments in a distribution that stays in the model's `support`: a Gamma or a Beta."""
    if model.noise == "normal" and model.support not in (*RANGES, (-np.inf, np.inf)):
        raise InputError(
            f'density="matched" needs a support of (0, inf) or (0, 1), not {model.support}. Leave `density` out.'
        )
    mean, _, variance = _expansion(model, step, p)
    if model.noise != "normal" or model.support not in RANGES:
        return model.noisy(mean, tf.sqrt(variance), p)
    return in_range(model.support, step.x, mean, variance)


def in_range(support: tuple[float, float], x: Tensor, mean: Tensor, variance: Tensor) -> Any:
    """The Gamma or Beta distribution with these moments of a step from `x`."""
    # Approximate moments may be ones that nothing on the support has.
    mean = tf.maximum(mean, 1e-3 * x + 1e-150)
    if support[1] == np.inf:
        shape = _concentration(tf.square(mean) / variance)
        return tfd.Gamma(shape, shape / mean)
    mean = tf.minimum(mean, 1 - 1e-3 * (1 - x) - 1e-15)
    size = _concentration(mean * (1 - mean) / variance - 1)
    return tfd.Beta(size * mean, size * (1 - mean))


def _concentration(value: Tensor) -> Tensor:
    """NaN where a variance has underflowed: under XLA, TFP's sampler never returns from an infinite concentration."""
    return tf.where(tf.math.is_inf(value), np.float64("nan"), tf.maximum(value, 0.01))


def average_growth(rate: Tensor) -> Tensor:
    """(exp(rate) - 1) / rate, with its value and gradient right at 0."""
    return 1 + rate * _second_growth(rate)


def _second_growth(rate: Tensor) -> Tensor:
    """(exp(rate) - 1 - rate) / rate^2."""
    small = tf.abs(rate) < 1e-3
    safe = tf.where(small, np.float64(1), rate)
    return tf.where(small, 1 / 2 + rate * (1 / 6 + rate / 24), (tf.math.expm1(safe) - safe) / tf.square(safe))


def _expansion(model: Scalar, step: Steps, p: Values) -> tuple[Tensor, Tensor, Tensor]:
    """A step's mean, its variance under a held diffusion, and its variance to second order.

    Powers of the drift's slope are summed to exponentials, so long steps stay stable, and both moments are exact
    where the drift and the squared diffusion are linear. Reading time at the step's middle makes it second order too.
    """
    t, dt, middle = step.time(0.5), step.dt, p.at(step.t + step.dt / 2)
    drift, slope, curvature = _derivatives(lambda x: model.drift(t, x, middle), step.x, 2)
    noise, noise_slope, noise_curvature = _derivatives(lambda x: tf.square(model.diffusion(t, x, middle)), step.x, 2)
    rate = tf.minimum(slope * dt, 50.0)
    second = _second_growth(rate)
    growth = 1 + rate * second
    mean = step.x + dt * (drift * growth + dt * tf.math.multiply_no_nan(noise, curvature) * second / 2)
    held = noise * dt * growth * (1 + rate * growth / 2)
    change = (drift * noise_slope + noise * noise_curvature / 2) * tf.square(dt * growth) / 2
    return mean, held, tf.maximum(held + change, held / 100)


def _derivatives(function: Callable[[Tensor], Tensor], x: Tensor, order: int) -> list[Tensor]:
    """An elementwise function and its derivatives up to `order`. One that does not exist at a point counts as 0."""
    if order == 0:
        return [function(x) + tf.zeros_like(x)]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        lower = _derivatives(function, x, order - 1)
    highest = tape.gradient(lower[-1], x)
    zero = tf.zeros_like(x)
    return [*lower, zero if highest is None else tf.where(tf.math.is_finite(highest), highest, zero)]


HIGHER_ORDER: dict[str, Callable[[Scalar, Steps, Values], Any]] = {
    "milstein": milstein,
    "shoji-ozaki": shoji_ozaki,
    "kessler": kessler,
    "matched": matched,
}
