"""One random step from a batch of states."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import transitions
from ..data.steps import Steps
from ..distributions import tfd
from ..parameters import Source, Tensor, Values

# Gives (rows, width) standard Normal numbers for a width.
Normals = Callable[[int], Tensor]


def move(model: Any, step: Steps, source: Source, pieces: int, normals: Normals, seed: Tensor) -> Tensor:
    """The next states. They are a function of `normals` wherever the noise is Normal, which couples models."""
    if getattr(model, "density", None) == "euler" and model.noise == "normal":
        return _euler(model, step, source, pieces, normals)
    return _draw(transitions.transition(model, step, source, pieces), step, model, normals, seed)


def _euler(model: Any, step: Steps, source: Source, pieces: int, normals: Normals) -> Tensor:
    """Unlike the transition, this keeps the sign of the diffusion, and needs no density to exist."""
    if step.x.shape.rank > 1:
        step = step._replace(t=step.t[:, None], dt=step.dt[:, None])
    p = Values(source, step, pieces)
    drift, diffusion = (tf.convert_to_tensor(f(step.t, step.x, p), tf.float64) for f in (model.drift, model.diffusion))
    if diffusion.shape.rank == 3:
        shock = tf.reduce_sum(diffusion * normals(diffusion.shape[-1])[:, None], -1)
    else:
        shock = diffusion * _like_states(normals, model)
    return step.x + drift * step.dt + shock * tf.sqrt(step.dt)


def _draw(distribution: Any, step: Steps, model: Any, normals: Normals, seed: Tensor) -> Tensor:
    kind = type(distribution)
    if kind in (tfd.TransformedDistribution, tfd.LogNormal, tfd.Independent):
        inner = _draw(distribution.distribution, step, model, normals, seed)
        return inner if kind is tfd.Independent else distribution.bijector.forward(inner)
    if kind is tfd.Normal:
        return distribution.loc + distribution.scale * _like_states(normals, model)
    if kind is tfd.StudentT:
        z, half = _like_states(normals, model), distribution.df / 2
        gamma = tf.random.stateless_gamma(tf.shape(z), seed, half + tf.zeros_like(z), dtype=tf.float64)
        return distribution.loc + distribution.scale * z * tf.sqrt(half / gamma)
    if isinstance(distribution, tfd.MultivariateNormalTriL):
        return distribution.loc + tf.reduce_sum(distribution.scale_tril * normals(len(model.columns))[:, None], -1)
    if not distribution.batch_shape.rank:
        return tf.cast(distribution.sample(tf.shape(step.t), seed=seed), tf.float64)
    return tf.cast(distribution.sample(seed=seed), tf.float64)


def _like_states(normals: Normals, model: Any) -> Tensor:
    return normals(1)[:, 0] if len(model.columns) == 1 else normals(len(model.columns))
