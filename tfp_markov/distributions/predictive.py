"""The law of an observation of a hidden state, given only the mean and the covariance that a filter predicts for it."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy.special import betaln, digamma

from ..parameters import Array, Tensor
from . import tfb, tfd
from .information import unwrap
from .moments import as_diagonal, diagonal
from .multivariate import LogVector, NormalVector, root

# A count's mean is at least the first, and its variance exceeds that mean by at least the second share of it.
_LEAST_MEAN, _LEAST_EXCESS = 1e-9, 1e-6
# With a size of so many times its counts, a negative binomial is scored as a departure from Poisson's law.
_NEARLY_POISSON = 1e3


class Family:
    """The Normal law, which stands for any that has no family of its own."""

    is_discrete = False

    def scaled(self, values: Tensor) -> Tensor:
        """Observations on the scale on which they are filtered."""
        return values

    def possible(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest means (d, n) and covariances (d, d, n) that the family can have."""
        return mean, covariance

    def law(self, mean: Tensor, covariance: Tensor) -> Any:
        """The distribution of one column or of several, from means (n, d) and covariances (n, d, d)."""
        if mean.shape[1] == 1:
            return tfd.Normal(mean[:, 0], tf.sqrt(covariance[:, 0, 0]))
        return NormalVector(mean, root(covariance))

    def log_prob(self, y: Array, mean: Array, variance: Array) -> Array:
        return -((y - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2

    def by_row(self, y: Array, mean: Array, variance: Array) -> Array:
        """The sum of `log_prob` over the columns of `y` (rows, d) that are not NaN."""
        with np.errstate(all="ignore"):
            return np.sum(self.log_prob(y, mean, variance), axis=1, where=~np.isnan(y))

    def coordinates(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Two coordinates of unit information: their scores (2, ...), and their slopes (2, 2, ...) in both moments."""
        sd, zeros = np.sqrt(variance), np.zeros_like(mean)
        scores = (y - mean) / sd, ((y - mean) ** 2 / variance - 1) / np.sqrt(2)
        return np.array(scores), np.array([[1 / sd, zeros], [zeros, np.sqrt(0.5) / variance]])


class Logarithms(Family):
    """The log-Normal law. The filter sees the logarithms."""

    def scaled(self, values: Tensor) -> Tensor:
        return tf.math.log(values)

    def law(self, mean: Tensor, covariance: Tensor) -> Any:
        normal = super().law(mean, covariance)
        return tfd.LogNormal(normal.loc, normal.scale) if mean.shape[1] == 1 else LogVector(normal, tfb.Exp())

    def log_prob(self, y: Array, mean: Array, variance: Array) -> Array:
        return super().log_prob(np.log(y), mean, variance) - np.log(y)

    def coordinates(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        return super().coordinates(np.log(y), mean, variance)


class Counts(Family):
    """The negative binomial law. It is that of a Poisson count whose rate is known only as a gamma distribution."""

    is_discrete = True

    def possible(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        mean = tf.maximum(mean, _LEAST_MEAN)
        return mean, covariance + as_diagonal(tf.maximum(mean - diagonal(covariance), 0.0))

    def law(self, mean: Tensor, covariance: Tensor) -> Any:
        if mean.shape[1] == 1:
            return _negative_binomial(mean[:, 0], covariance[:, 0, 0])
        return CountVector(mean, root(covariance))

    def log_prob(self, y: Array, mean: Array, variance: Array) -> Array:
        mean, excess = _mean_and_excess(mean, variance, np)
        size = mean / excess
        return y * np.log(excess) - (y + size) * np.log1p(excess) - betaln(y + 1, size) - np.log(y + size)

    def coordinates(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        # The second is the reciprocal of the size. Its information is exact near Poisson's law, and for large counts.
        mean, excess = _mean_and_excess(mean, variance, np)
        size, variance, errors = mean / excess, mean * (1 + excess), y - mean
        exact = np.log1p(excess) + errors / (size + mean) - digamma(y + size) + digamma(size)
        exact *= size**2 * variance / mean**2
        by_size = np.where(size > _NEARLY_POISSON * (1 + mean + y), (errors**2 - y) / variance / 2, exact)
        sd, unit = np.sqrt(variance), np.sqrt(0.5) / variance * (excess > _LEAST_EXCESS)
        slopes = [[1 / sd, np.zeros_like(sd)], [-(1 + 2 * excess) * unit, unit]]
        return np.array([errors / sd, np.sqrt(2) * by_size]), np.array(slopes)


NORMAL, LOGARITHMS, COUNTS = Family(), Logarithms(), Counts()


def family_of(law: Any) -> tuple[Family, Any]:
    """The family that stands for a mixture of such laws, and the law on that family's scale."""
    while isinstance(law, tfd.Independent):
        law = law.distribution
    if isinstance(law, tfd.Poisson | tfd.NegativeBinomial | tfd.Geometric):
        return COUNTS, law
    inner = unwrap(law)[0]
    return NORMAL if inner is law else LOGARITHMS, inner


class CountVector(NormalVector):
    """Counts with this mean and covariance factor: each is negative binomial, given those before it."""

    def _in_turn(self, count: Any) -> Tensor:
        """The log probability of the counts that `count(column, its law)` gives."""
        factor, _ = self.observed_part()
        shocks, parts = list[Tensor](), []
        for column in range(factor.shape[-1]):
            mean = self.loc[..., column] + sum(factor[..., column, k] * shock for k, shock in enumerate(shocks))
            sd = factor[..., column, column]
            value = count(column, law := _negative_binomial(mean, sd**2))
            shocks.append((value - mean) / sd)
            parts.append(law.log_prob(value))
        return tf.reduce_sum(self.masked(tf.stack(parts, -1)), -1)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._in_turn(lambda column, _: self.masked(x)[..., column])

    def _sample_n(self, n: Tensor, seed: Any = None) -> Tensor:
        seeds, drawn = tfp.random.split_seed(seed, self.loc.shape[-1]), list[Tensor]()

        def draw(column: int, law: Any) -> Tensor:
            drawn.append(law.sample(seed=seeds[column]))
            return drawn[-1]

        CountVector(self.loc + tf.zeros([n] + [1] * self.loc.shape.rank, tf.float64), self.scale_tril)._in_turn(draw)
        return tf.stack(drawn, -1)


def _mean_and_excess(mean: Any, variance: Any, ops: Any) -> tuple[Any, Any]:
    mean = ops.maximum(mean, _LEAST_MEAN)
    return mean, ops.maximum(variance / mean - 1, _LEAST_EXCESS)


def _negative_binomial(mean: Tensor, variance: Tensor) -> tfd.NegativeBinomial:
    mean, excess = _mean_and_excess(mean, variance, tf)
    return tfd.NegativeBinomial(mean / excess, logits=tf.math.log(excess), require_integer_total_count=False)
