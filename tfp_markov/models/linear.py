"""Linear Gaussian SDEs: any number of correlated coordinates, which may be observed with noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from .. import transitions
from ..curves import as_curve
from ..data.steps import Steps
from ..distributions import kalman
from ..distributions.filtering import Forward
from ..distributions.kalman import LinearStep
from ..distributions.multivariate import root
from ..distributions.noise import exponential
from ..interface import HiddenState
from ..parameters import Array, Correlation, Normals, Tensor, Values
from .declarations import still_holds
from .filtered import Filtered
from .regression import standard_pair
from .sde import SDE


class LinearSDE(SDE, built_in=True):
    """An SDE whose exact step is linear and Gaussian. A subclass writes `_linear_step`.

    In several dimensions the noise has a `correlation`, which varies by default.
    """

    bridges_gaps = True
    _has_kalman_filter = True
    # Whether each column alone follows the same equation.
    _is_separable = False

    def __init__(self, *curves: Any, correlation: Any = None, **named: Any) -> None:
        super().__init__(*curves, **named)
        if self.is_hidden and self.density != "exact" and (self.depth > 1 or self.logarithmic):
            raise self._needs_filter("exact")
        self._correlation = as_curve(correlation, "correlation", Correlation())
        self._use_correlation(correlation is not None)

    def _linear_step(self, step: Steps, p: Values) -> LinearStep:
        raise NotImplementedError(f"{type(self).__name__} must define _linear_step(self, step, p).")

    def _initial_rest(self, p: Values) -> LinearStep | None:
        """At a series' start, the distribution of the state's entries that are never observed."""
        return None

    def _bind_columns(self, columns: list[str]) -> None:
        self._use_correlation(len(columns) > 1)
        super()._bind_columns(columns)

    def _moment_filter(self) -> Filtered | None:
        return None if self.density == "exact" else super()._moment_filter()

    def _hidden_state(self) -> HiddenState | None:
        return super()._hidden_state() or (self if self.is_hidden else None)

    def _broadcasts(self) -> bool:
        return self.density == "exact" and still_holds(type(self), {"_linear_step"}, {"transition", "exact", "noisy"})

    def _separates(self) -> bool:
        equations = {"transition", "exact", "noisy", "_linear_step", "drift", "diffusion"}
        return self._is_separable and still_holds(type(self), {"_is_separable"}, equations) and not self.is_hidden

    def _pair_model(self) -> Any:
        return standard_pair()

    def exact(self, step: Steps, p: Values) -> Any:
        step = self._linearised(step)
        linear = self._linear_step(step, p)
        if self.is_hidden or step.known is not None:
            mean, covariance = kalman.predicted(step, linear, self._noise_variance(p), self._rest(step, p))
        else:
            mean, covariance = step.x + linear.change, linear.covariance
        noise = self.noisy(mean, root(covariance), p)
        return exponential(noise) if self.logarithmic else noise

    # What a subclass's equations use. With one column of values, vectors and matrices are plain numbers.

    def _pairs(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """`vectors` as columns and as rows, which broadcast to matrices."""
        return (vectors[..., :, None], vectors[..., None, :]) if len(self.columns) > 1 else (vectors, vectors)

    def _loading(self, sd: Tensor, p: Values) -> Tensor:
        """The diffusion of coordinates with these standard deviations."""
        return sd[..., None] * Correlation.factor(p.correlation) if len(self.columns) > 1 else sd

    def _covariance(self, sd: Tensor, p: Values) -> Tensor:
        """The covariance of coordinates with these standard deviations."""
        if len(self.columns) == 1:
            return tf.square(sd)
        return tf.multiply(*self._pairs(sd)) * Correlation.matrix(p.correlation)

    def _guess_noise(self, change: Array, dt: Array) -> dict[str, Any]:
        """Rough sigma, correlation and observation noise, from the `change` over each step."""
        dt = dt.reshape(-1, *[1] * (change.ndim - 1))
        guesses = {"correlation": Correlation.rough(change / np.sqrt(dt))} if change.ndim > 1 else {}
        if not self.is_hidden:
            return guesses | {"sigma": np.sqrt(np.nanmean(change**2 / dt, axis=0))}
        # Long steps show the diffusion, and short ones the noise.
        short = np.nan_to_num(change[dt.ravel() <= np.quantile(dt, 0.25)])
        sigma = np.sqrt(np.nanmean(change**2, axis=0) / dt.mean())
        return guesses | {"sigma": sigma, "observation_noise": np.sqrt(np.mean(short**2, axis=0)) / 2}

    # What simulation and forecasts use if the state is hidden. States have shape (rows, depth * d).

    def _begin(self, x0: Array) -> Array:
        """The states of paths that start at `x0`. Entries that `_move` is to draw are NaN."""
        start = np.reshape(np.log(x0) if self.logarithmic else x0, (len(x0), -1)).astype(float)
        return np.pad(start, [(0, 0), (0, (self.depth - 1) * start.shape[1])], constant_values=np.nan)

    def _move(self, step: Steps, p: Values, normals: Normals, seed: Tensor = None) -> tuple[Tensor, Tensor]:
        """The states after a random step from those in `step.x`, and the values that are observed of them."""
        width = len(self.columns)
        size = self.depth * width
        shocks, start_shocks, errors = tf.split(normals(2 * size + width), [size, size, width], -1)

        def draw(normal: LinearStep, shocks: Tensor) -> Tensor:
            factor = root(normal.covariance, strict=False)
            return normal.change + tf.reduce_sum(factor * shocks[:, None], -1)

        coordinates = np.arange(size) < width
        origin, rest = (tf.where(kept, step.x, np.float64(0)) for kept in (coordinates, ~coordinates))
        if (initial := self._initial_rest(p)) is not None:
            rest = tf.where(tf.math.is_nan(rest), draw(initial, start_shocks), rest)
        observed = slice(width) if width > 1 else 0
        linear = self._linear_step(step._replace(x=step.x[:, observed]), p).full()
        state = origin + tf.reduce_sum(linear.matrix * rest[:, None], -1) + draw(linear, shocks)
        values = state[:, observed] + (p.observation_noise * errors[:, observed] if self.has_observation_noise else 0)
        return state, tf.exp(values) if self.logarithmic else values

    def _filtered(self, data: Any, start: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
        """The state's mean and covariance at each row of the series that have a step, given the rows up to it.

        A single series may `start` from a known state at its first row.
        """
        return self._forward(self.steps(data), {}, start)[:2]

    @property
    def _state_names(self) -> list[str]:
        is_plain = len(self.columns) == 1 and self.columns[0] != "velocity"
        velocities = ["velocity"] if is_plain else [f"velocity[{name}]" for name in self.columns]
        return [*self.columns, *velocities * (self.depth > 1)]

    def _reported(self, states: Array) -> Array:
        return np.exp(states) if self.logarithmic else states

    def _forward(self, steps: Steps, shifts: Mapping[str, Array], start: tuple[Array, Array] | None = None) -> Forward:
        source = transitions.from_curves(self.parameter_curves, steps, shifts)
        step, p = transitions.arguments(self, steps, source, transitions.pieces_for(self, steps))
        step = self._linearised(step)._replace(y=np.log(steps.y) if self.logarithmic else steps.y)
        noises = self._noise_variance(p), self._noise_variance(p.at(step.t + step.dt))
        return kalman.forward(step, self._linear_step(step, p), noises, self._rest(step, p), start)

    def _rest(self, step: Steps, p: Values) -> kalman.Rest:
        return lambda rows: self._initial_rest(Values(lambda name, _: tf.gather(p._read(name, None), rows), step))

    def _linearised(self, step: Steps) -> Steps:
        return step._replace(x=tf.math.log(step.x)) if self.logarithmic else step

    def _noise_variance(self, p: Values) -> Tensor:
        return tf.square(p.observation_noise) if self.has_observation_noise else None

    def _use_correlation(self, wanted: bool) -> None:
        if wanted != ("correlation" in self.parameter_curves):
            curves = {name: curve for name, curve in self.parameter_curves.items() if name != "correlation"}
            self.parameter_curves = curves | ({"correlation": self._correlation} if wanted else {})
            self.parameters = {name: curve.constraint for name, curve in self.parameter_curves.items()}
