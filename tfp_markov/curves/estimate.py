"""What a fit learned about one component of a parameter: its posterior on the unconstrained scale."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.linalg import solve_banded
from scipy.special import ndtri, stdtrit

from ..parameters import Array, Tensor, interpolate
from .terms import Feedback, Term, all_features

_CHUNK = 1 << 16
# So many features are worked out at once. They stay in the processor's cache, which is several times as fast.
_FEATURE_BLOCK = 1 << 19


def _empty(*shape: int) -> Any:
    return field(default_factory=lambda: np.zeros(shape))


def evaluate(
    knots: Array,
    table: Tensor,
    terms: list[Term],
    weights: Tensor,
    offsets: Tensor,
    t: Tensor,
    covariates: Tensor,
    series: Tensor,
) -> Tensor:
    """A `table` at `knots` or one number, plus `terms` times `weights`, plus each series' offset, at times `t`."""
    if terms and t.shape.rank == 1 and (t.shape[0] or 0) > _CHUNK:
        # The features of all times at once would take many times the memory of the result.
        rows = [slice(start, start + _CHUNK) for start in range(0, t.shape[0], _CHUNK)]
        parts = ((None if part is None else part[some] for part in (t, covariates, series)) for some in rows)
        return tf.concat([evaluate(knots, table, terms, weights, offsets, *part) for part in parts], 0)
    if len(table.shape):
        # Slicing a tensor takes longer than all the rest, so what is in NumPy stays there.
        column = table[:, None] if isinstance(table, np.ndarray) else tf.expand_dims(table, 1)
        value = tf.squeeze(interpolate(knots, column, t), -1)
    else:
        value = tf.fill(tf.shape(t), table)
    if terms:
        if covariates is not None:
            width = covariates.shape[-1]
            covariates = tf.reshape(tf.broadcast_to(covariates, tf.concat([tf.shape(t), [width]], 0)), [-1, width])
        value += tf.reshape(_weighted(terms, weights, tf.reshape(t, [-1]), covariates), tf.shape(t))
    if offsets.shape[0] and series is not None:
        value += tf.gather(tf.pad(offsets, [[1, 0]]), series + 1)
    return value


def _weighted(terms: list[Term], weights: Tensor, t: Tensor, covariates: Tensor) -> Tensor:
    """The features at flat times `t` times their `weights`."""
    size = max(_FEATURE_BLOCK // max(sum(len(term.variances) for term in terms), 1), 1)
    if not tf.executing_eagerly() or len(t) <= size:
        return tf.linalg.matvec(all_features(terms, t, covariates), weights)
    blocks = (slice(start, start + size) for start in range(0, len(t), size))
    parts = [_weighted(terms, weights, t[rows], None if covariates is None else covariates[rows]) for rows in blocks]
    return tf.concat(parts, 0)


@dataclass(eq=False)
class Jump:
    """The uncertain position of a jump of `size`: `passed` is the probability that it lies before each of `times`."""

    size: float
    times: Array
    passed: Array

    def probability(self, t: Array) -> Array:
        return np.interp(t, self.times, self.passed, left=0.0, right=1.0)


def shows_variation(p_constant: float | None) -> bool:
    """Whether a curve with this p-value counts as varying, at the customary 5%. One that was not tested does."""
    return (p_constant or 0.0) < 0.05


@dataclass(eq=False)
class Finding:
    """One thing that the fit found in a curve, with times on the model's axis.

    `kind` is "step", "ramp", "kink", "cusp", "bump", "decay", "rise", "trend" or "cycle". `time` lies between
    `earliest` and `latest` with 95% probability; for a cycle all three are periods. `before` and `after` are
    unconstrained values: on both sides of a change, the base and peak of a burst, or the trough and crest of a cycle.
    """

    kind: str
    time: float
    earliest: float
    latest: float
    width: float
    before: float
    after: float
    # The probability that a sudden change was gradual after all, where that was worked out.
    doubt: float = 0.0


@dataclass(eq=False)
class Estimate:
    """A table over time, plus `terms` with their `weights`, plus an offset for each series.

    The table's error is `factor` (knots, rank) times standard Normal numbers, plus a Gauss-Markov chain with
    `rough_sd` and `rough_correlation` from knot to knot, plus the positions of the `jumps`. The weights' error is
    `weight_factor` times the same numbers. The first `shared` of those are common to all estimates of a model.
    """

    knots: Array
    values: Array
    factor: Array
    shared: int = 0
    rough_sd: Array = _empty(0)
    rough_correlation: Array = _empty(0)
    jumps: list[Jump] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    weights: Array = _empty(0)
    weight_factor: Array = _empty(0, 0)
    offsets: Array = _empty(0)
    offset_sd: Array = _empty(0)
    # The standard deviation of the offsets from series to series.
    spread: float = 0.0
    # Where the scale of the noise was learned too, bands take their width from a Student-t.
    degrees_of_freedom: float = 1e9
    # The usual length of the fitted steps.
    resolution: float = 0.0
    # The effective number of weights, and the p-value of the hypothesis that the curve is constant.
    effective_weights: float = 1.0
    p_constant: float | None = None
    findings: list[Finding] = field(default_factory=list)
    # Whether the factors' last column is no noise, but the known distance of changed weights from the best fit.
    is_off_mode: bool = False
    # The size of a further error that is independent from time to time.
    white_sd: float = 0.0
    # Where the likelihood is not quadratic: errors as the factors have them and, in a second row, as they really are.
    profile: Array = _empty(2, 0)
    # Where the table passes for constant: the weights and, in a second row, their standard deviations if it is.
    weights_if_flat: Array = _empty(2, 0)

    @classmethod
    def constant(cls, value: float, factor: Array | None = None) -> Estimate:
        """A flat curve. `factor` is its row of the factor that all constants share."""
        factor = np.zeros(0) if factor is None else factor
        return cls(np.array([0.0, 1.0]), np.full(2, value), np.stack([factor, factor]), shared=len(factor))

    def with_offsets(self, offsets: Array, sd: Array, spread: float, widened: float = 0.0) -> Estimate:
        """The estimate with a random effect. The curve is the mean of a population, which the series sample.

        Its band takes the spread as `widened` for its own uncertainty, if that is more.
        """
        factor = np.column_stack([self.factor, np.full(len(self.knots), max(spread, widened) / np.sqrt(len(offsets)))])
        errors: dict[str, Any] = {"factor": factor, "weight_factor": np.pad(self.weight_factor, [(0, 0), (0, 1)])}
        edf = self.effective_weights + float(np.sum(1 - (sd / spread) ** 2))
        return replace(self, offsets=offsets.copy(), offset_sd=sd, spread=spread, effective_weights=edf, **errors)

    @property
    def feedback(self) -> list[tuple[Feedback, float, float]]:
        """The term of feedback, if there is one, with its weight and the standard deviation of that."""
        rows = zip((term for term in self.terms for _ in term.variances), self.weights, self.weight_factor)
        return [(term, weight, float(np.linalg.norm(row))) for term, weight, row in rows if isinstance(term, Feedback)]

    def without_feedback(self) -> Estimate:
        """The estimate without its response to the fitted shocks, for a filter that follows the shocks itself."""
        if not self.feedback:
            return self
        kept = np.array([not isinstance(term, Feedback) for term in self.terms for _ in term.variances], bool)
        terms = [term for term in self.terms if not isinstance(term, Feedback)]
        return replace(self, terms=terms, weights=self.weights[kept], weight_factor=self.weight_factor[kept])

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None) -> Tensor:
        """The curve at times `t` (..., steps). Covariates default to their means; series -1 has no offset."""
        table = self.values if np.ptp(self.values) else self.values[0]
        return evaluate(self.knots, table, self.terms, self.weights, self.offsets, t, covariates, series)

    def sd(self, t: Array, covariates: Array | None = None) -> Array:
        """The posterior standard deviation at times `t`, apart from the positions of jumps."""
        variance = np.square(self.factor).sum(axis=1) + (self.rough_sd**2 if len(self.rough_sd) else 0.0)
        variance = np.interp(t, self.knots, variance) + self.white_sd**2
        if self.terms:
            cross, among = self.factor @ self.weight_factor.T, self.weight_factor @ self.weight_factor.T
            for start in range(0, len(t), _CHUNK):
                rows = slice(start, start + _CHUNK)
                features = self._features(t[rows], None if covariates is None else covariates[rows])
                variance[rows] += (features * (2 * self._at(cross, t[rows]) + features @ among)).sum(axis=1)
        return np.sqrt(np.maximum(variance, 0.0))

    def reach(self, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array]:
        """How far the band reaches below and above the curve."""
        tail = (1 - level) / 2
        sd = self.sd(t)
        below = sd * (self._simultaneous_quantile(t, level) if simultaneous else -ndtri(tail))
        below *= self.widening(tail)
        below, above = self.profiled(-below), self.profiled(below)
        for jump in self.jumps:
            # Near a jump the curve is on one level or the other, and the band holds each that is likely enough.
            near = np.flatnonzero((t >= jump.times[0]) & (t <= jump.times[-1]))
            passed = jump.probability(t[near])
            doubt = tail / len(self.jumps) / 2 if simultaneous else tail
            sides = np.stack([-passed * (passed < 1 - doubt), (1 - passed) * (passed > doubt)]) * jump.size
            below[near] -= np.minimum(sides.min(axis=0), 0.0)
            above[near] += np.maximum(sides.max(axis=0), 0.0)
        return below, above

    def widening(self, tail: float) -> float:
        """How much further than a Normal error its Student-t reaches, where each leaves this `tail`."""
        return float(stdtrit(self.degrees_of_freedom, tail) / ndtri(tail))

    def profiled(self, errors: Array) -> Array:
        """How far the likelihood reaches where its quadratic model reaches to `errors`."""
        if not self.profile.size:
            return np.abs(errors)
        inside = np.clip(errors, *self.profile[0, [0, -1]])
        return np.maximum(np.sign(errors) * (np.interp(inside, *self.profile) + errors - inside), 0.0)

    def without_distance(self) -> Estimate:
        """The estimate with the posterior's own error alone."""
        if not self.is_off_mode:
            return self
        return replace(self, factor=self.factor[:, :-1], weight_factor=self.weight_factor[:, :-1], is_off_mode=False)

    def deviations(self, t: Array, shared: Array, random: np.random.Generator, jumps: bool = True) -> Array:
        """Draws (times, draws) of the true curve minus the estimate. `shared` is (at least `self.shared`, draws)."""
        count = shared.shape[1]
        noise = np.vstack([shared[: self.shared], random.standard_normal((self.factor.shape[1] - self.shared, count))])
        result = self._at(self.factor @ noise, t)
        if len(self.rough_sd):
            result += self._rough_deviations(t, count, random)
        if self.white_sd:
            result += self.white_sd * random.standard_normal(result.shape)
        if self.terms:
            result += self._features(t, None) @ (self.weight_factor @ noise)
        for jump in self.jumps if jumps else []:
            passed = jump.probability(t)[:, None]
            result += jump.size * ((random.random(count) < passed) - passed)
        return result

    def _rough_deviations(self, t: Array, count: int, random: np.random.Generator) -> Array:
        shocks = random.standard_normal((len(self.knots), count))
        shocks[1:] *= np.sqrt(1 - self.rough_correlation**2)[:, None]
        recursion = np.stack([np.ones(len(shocks)), np.append(-self.rough_correlation, 0.0)])
        chain = self._at(solve_banded((1, 0), recursion, shocks), t)
        # Between two knots, a mix of their values varies less than either does.
        left, share = np.divmod(np.interp(t, self.knots, np.arange(len(self.knots))), 1)
        kept = 1 - 2 * share * (1 - share) * (1 - np.append(self.rough_correlation, 1.0)[left.astype(int)])
        return chain * np.sqrt(np.interp(t, self.knots, self.rough_sd**2) / kept)[:, None]

    def _simultaneous_quantile(self, t: Array, level: float) -> float:
        """The multiple of the standard deviation that holds a whole drawn curve with probability `level`."""
        inside = self.knots[(self.knots > t.min()) & (self.knots < t.max())]
        times = t if len(t) <= 2048 else np.concatenate([inside, np.quantile(t, np.linspace(0, 1, 1024))])
        random = np.random.default_rng(0)
        draws = self.deviations(times, random.standard_normal((self.shared, 2000)), random, jumps=False)
        largest = (np.abs(draws) / np.maximum(self.sd(times), 1e-300)[:, None]).max(axis=0)
        return max(float(np.quantile(largest, level)), float(ndtri((1 + level) / 2)))

    def _features(self, t: Array, covariates: Array | None) -> Array:
        return all_features(self.terms, tf.constant(t), None if covariates is None else tf.constant(covariates)).numpy()

    def _at(self, table: Array, t: Array) -> Array:
        """`interpolate` in NumPy, which reads only the rows that it needs."""
        left = np.searchsorted(self.knots[1:-1], t, side="right")
        share = np.clip((t - self.knots[left]) / (self.knots[left + 1] - self.knots[left]), 0, 1)
        result = table[left]
        result += (table[left + 1] - result) * share[..., None]
        return result
