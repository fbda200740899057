"""One random step from a batch of states."""

from typing import Any

import tensorflow as tf

from .. import schemes, transitions
from ..data.steps import Steps
from ..distributions import skewed, tfd
from ..distributions.multivariate import LogVector, StudentVector
from ..interface import Model
from ..mistakes import explained
from ..parameters import Array, Count, Normals, Source, Tensor


def is_hidden(model: Model) -> bool:
    """Whether the model observes a hidden state. A path's state is then that one, followed by the observation."""
    return model._hidden_state() is not None


def observed(model: Model, states: Array) -> Array:
    """What is seen of states (steps, paths, ...)."""
    if is_hidden(model):
        return states[..., -1] if len(model.columns) == 1 else states[..., -len(model.columns) :]
    return states[:, :, 0] if model.order > 1 else states


def move(model: Model, step: Steps, source: Source, pieces: Count, normals: Normals, seed: Tensor) -> Tensor:
    """The next states. They are a function of `normals` wherever the noise is Normal, which couples models.

    Without a `seed` nothing else is drawn: the call only shows what the step reads.
    """
    if (state := model._hidden_state()) is not None:
        step, p = transitions.arguments(model, step._replace(x=step.x[:, : -len(model.columns)]), source, pieces)
        hidden, observation = state._move(step, p, normals, seed)
        return tf.concat([hidden, tf.reshape(observation, [-1, len(model.columns)])], 1)
    if (sde := model._as_sde()) is not None and schemes.is_euler(model) and sde._has_normal_steps:
        with explained(model):
            return sde._euler_step(*transitions.arguments(model, step, source, pieces), normals)
    return _draw(transitions.transition(model, step, source, pieces), step, model, normals, seed)


def _draw(distribution: Any, step: Steps, model: Model, normals: Normals, seed: Tensor) -> Tensor:
    kind = type(distribution)
    if kind in (tfd.TransformedDistribution, tfd.LogNormal, LogVector, skewed.LogSkewStudent, tfd.Independent):
        inner = _draw(distribution.distribution, step, model, normals, seed)
        return inner if kind is tfd.Independent else distribution.bijector.forward(inner)
    if kind is tfd.Normal:
        return distribution.loc + distribution.scale * _like_states(normals, model)
    if kind is tfd.StudentT:
        z = _like_states(normals, model)
        return distribution.loc + distribution.scale * z * _stretch(distribution.df + tf.zeros_like(z), seed)
    if kind is skewed.SkewStudent:
        z = _like_states(normals, model)
        shock = _skewed(z, distribution.df + tf.zeros_like(z), distribution.skewness, seed)
        return distribution.loc + distribution.scale * shock
    if kind is skewed.SkewStudentVector:
        z = normals(len(model.columns))
        df = distribution.df[..., None] + tf.zeros_like(z[:, :1])
        shock = _skewed(z, df, distribution.skewness, seed) * tf.sqrt(df / (df - 2))
        return distribution.loc + _mixed(distribution.scale_tril, lambda _: shock)
    if isinstance(distribution, tfd.MultivariateNormalTriL | StudentVector):
        shock = _mixed(distribution.scale_tril, normals)
        if isinstance(distribution, StudentVector):
            shock *= _stretch(distribution.df + tf.zeros_like(shock[:, 0]), seed)[:, None]
        return shock if distribution.loc is None else distribution.loc + shock
    if isinstance(distribution, tfd.MultivariateNormalLinearOperator):
        return distribution.mean() + _mixed(distribution.scale.to_dense(), normals)
    if seed is None:
        return step.x
    if not distribution.batch_shape.rank:
        return tf.cast(distribution.sample(tf.shape(step.t), seed=seed), tf.float64)
    return tf.cast(distribution.sample(seed=seed), tf.float64)


def _mixed(matrix: Tensor, normals: Normals) -> Tensor:
    return tf.reduce_sum(matrix * normals(matrix.shape[-1])[:, None], -1)


def _stretch(df: Tensor, seed: Tensor) -> Tensor:
    """The random factor that turns Normal noise into Student's."""
    if seed is None:
        return df
    return tf.sqrt(df / 2 / tf.random.stateless_gamma(tf.shape(df), seed, df / 2, dtype=tf.float64))


def _skewed(z: Tensor, df: Tensor, skewness: Tensor, seed: Tensor) -> Tensor:
    """Skewed Student-t noise with variance 1, from Normal noise `z`."""
    if seed is None:
        return z
    seeds = tf.random.split(seed, 2)
    uniform = tf.random.stateless_uniform(tf.shape(z), seeds[0], dtype=tf.float64)
    return skewed.skewed(z * _stretch(df, seeds[1]) * tf.sqrt(1 - 2 / df), uniform, df, skewness)


def _like_states(normals: Normals, model: Model) -> Tensor:
    return normals(1)[:, 0] if len(model.columns) == 1 else normals(len(model.columns))
