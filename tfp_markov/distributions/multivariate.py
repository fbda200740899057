"""Normal and Student-t vectors that are quick to score, and that marginalise missing coordinates."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..parameters import Tensor
from . import tfd

# Up to this dimension, substitution written out coordinate by coordinate beats the batched solver.
_UNROLLED = 5


def root(covariance: Tensor, strict: bool = True) -> Tensor:
    """The standard deviations of variances (steps,), or the Cholesky factors of matrices (steps, d, d).

    A singular matrix has no density, and gives NaN if `strict`. Otherwise its factor still serves for drawing.
    """
    if covariance.shape.rank < 2:
        return tf.sqrt(covariance)
    variances = tf.linalg.diag_part(covariance)
    factor = tf.linalg.cholesky(tf.linalg.set_diag(covariance, variances * (1 + 1e-14) + 1e-300))
    if not strict:
        return factor
    regular = tf.square(tf.linalg.diag_part(factor)) > 1e-12 * variances + 1e-299
    return tf.where(regular[..., None], factor, np.float64("nan"))


def solve_lower(factor: Tensor, right: Tensor) -> Tensor:
    """factor⁻¹ right. A zero pivot, which TensorFlow's solver may refuse, gives NaN."""
    pivots = tf.linalg.diag_part(factor)
    valid = tf.abs(pivots) > 0
    solved = tf.linalg.triangular_solve(tf.linalg.set_diag(factor, tf.where(valid, pivots, np.float64(1))), right)
    return tf.where(valid[..., None], solved, np.float64("nan"))


def whiten(factor: Tensor, residual: Tensor) -> Tensor:
    """factor⁻¹ residual, for lower triangular factors (..., d, d) and residuals (..., d)."""
    size = factor.shape[-1]
    if size > _UNROLLED:
        return solve_lower(factor, residual[..., None])[..., 0]
    entries = tf.unstack(tf.reshape(factor, tf.concat([tf.shape(factor)[:-2], [size * size]], 0)), size * size, -1)
    solved: list[Tensor] = []
    for i, value in enumerate(tf.unstack(residual, size, -1)):
        for j, earlier in enumerate(solved):
            value -= entries[i * size + j] * earlier
        solved.append(value / entries[i * size + i])
    return tf.stack(solved, -1)


def restrict(covariance: Tensor, kept: Tensor) -> Tensor:
    """`covariance` with the rows and columns that are not `kept` taken from the identity."""
    return tf.where(kept[..., :, None] & kept[..., None, :], covariance, np.eye(covariance.shape[-1]))


class Elliptical:
    """What both families share. `log_prob` is the marginal density of the coordinates that are `observed`."""

    loc: Tensor
    scale_tril: Tensor
    observed: Tensor = None
    # The outcomes that the distribution will be scored on, where its information needs them.
    outcome: Tensor = None

    def observed_part(self) -> tuple[Tensor, Tensor]:
        """The Cholesky factor of the observed coordinates, filled up with the identity, and their number."""
        if self.observed is None:
            return self.scale_tril, np.float64(self.scale_tril.shape[-1])
        matrix = restrict(tf.matmul(self.scale_tril, self.scale_tril, transpose_b=True), self.observed)
        return tf.linalg.cholesky(matrix), tf.reduce_sum(tf.cast(self.observed, tf.float64), -1)

    def masked(self, values: Tensor) -> Tensor:
        return values if self.observed is None else tf.where(self.observed, values, np.float64(0))

    def _whitened(self, factor: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The point that the spherical density is taken at, and the log of any factor that goes with it."""
        return whiten(factor, self.masked(x - self.loc)), 0.0

    def _distance(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The squared Mahalanobis distance, the factor's log determinant, and the dimension."""
        factor, count = self.observed_part()
        white, log_factor = self._whitened(factor, x)
        volume = tf.reduce_sum(tf.math.log(tf.abs(tf.linalg.diag_part(factor))), -1) - log_factor
        return tf.reduce_sum(tf.square(white), -1), volume, count


class NormalVector(Elliptical, tfd.MultivariateNormalTriL):
    """A `MultivariateNormalTriL` with a faster `log_prob`."""

    def _log_prob(self, x: Tensor) -> Tensor:
        squared, volume, count = self._distance(x)
        return -volume - 0.5 * (squared + count * np.log(2 * np.pi))


class StudentVector(Elliptical, tfd.MultivariateStudentTLinearOperator):
    """A multivariate Student-t whose `scale` is a lower triangular operator."""

    @property
    def scale_tril(self) -> Tensor:  # type: ignore[override]
        return self.scale.parameters["tril"]

    def _log_prob(self, x: Tensor) -> Tensor:
        squared, volume, count = self._distance(x)
        half = (self.df + count) / 2
        constant = tf.math.lgamma(half) - tf.math.lgamma(self.df / 2) - count / 2 * tf.math.log(np.pi * self.df)
        return constant - volume - half * tf.math.log1p(squared / self.df)


class LogVector(tfd.TransformedDistribution):
    """The exponential of each coordinate of a `NormalVector` or `StudentVector`."""

    def _log_prob(self, x: Tensor) -> Tensor:
        logarithm = tf.math.log(x)
        return self.distribution.log_prob(logarithm) - tf.reduce_sum(self.distribution.masked(logarithm), -1)

    def _mean(self) -> Tensor:
        if not isinstance(self.distribution, NormalVector):
            raise NotImplementedError("A log-Student-t has no mean.")
        return tf.exp(self.distribution.mean() + self.distribution.variance() / 2)


def marginal(distribution: Any, observed: Tensor, outcome: Tensor = None) -> Any:
    """`distribution`, scoring only the coordinates that are `observed`; None if its family does not allow that."""
    if isinstance(distribution, LogVector):
        inner = marginal(distribution.distribution, observed, None if outcome is None else tf.math.log(outcome))
        return LogVector(inner, distribution.bijector)
    if isinstance(distribution, tfd.MultivariateNormalLinearOperator) and not isinstance(distribution, Elliptical):
        mean = distribution.mean()
        factor = tf.linalg.cholesky(distribution.covariance()) + tf.zeros_like(mean)[..., None]
        distribution = NormalVector(mean, factor)
    if isinstance(distribution, Elliptical):
        distribution.observed, distribution.outcome = observed, outcome
        return distribution
    if observed is None:
        return distribution
    if isinstance(distribution, tfd.Independent):
        distribution = distribution.distribution
    return tfd.Masked(distribution, observed) if distribution.event_shape.rank == 0 else None
