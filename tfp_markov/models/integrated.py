"""A position whose velocity is an Ornstein-Uhlenbeck process."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant, Learned
from ..data.steps import Steps
from ..distributions.kalman import LinearStep, chain
from ..errors import FitError
from ..parameters import Positive, Real, Tensor, Values
from .linear import LinearSDE
from .roles import REVERSION

# With kappa times the step beyond this, successive changes correlate by less than 0.005.
_FASTEST = 100.0


class IntegratedOrnsteinUhlenbeck(LinearSDE, built_in=True):
    """dX = V dt and dV = kappa (mu - V) dt + sigma dW, where only X is observed.

    This is the continuous-time correlated random walk of Johnson, London, Lea and Durban (2008).
    """

    parameters = {
        "kappa": REVERSION,
        "mu": Real(Constant, "vector", role="drift", per_time=1),
        "sigma": Positive(shape="vector", role="scale", per_time=1.5),
    }
    depth = 2

    def _linear_step(self, step: Steps, p: Values) -> LinearStep:
        piece, length = p.pieces()
        rate = tf.maximum(piece.kappa * length, 1e-50)
        pull = -tf.math.expm1(-rate)
        reach, one = length * pull / rate, tf.ones_like(rate)
        # The closed form cancels for short steps, where its series takes over.
        series = tf.math.polyval([np.float64(c) for c in (-1 / 320, 31 / 2520, -1 / 24, 7 / 60, -1 / 4, 1 / 3)], rate)
        # Products are many times quicker than powers.
        closed, shared = (rate - pull - pull * pull / 2) / (rate * rate * rate), reach * reach / 2
        position = length * length * length * tf.where(rate < 0.02, series, closed)
        spread = [[position, shared], [shared, reach * (1 - pull / 2)]]
        identity = np.eye(len(self.columns))
        return chain(
            LinearStep(
                change=self._stacked(piece.mu * (length - reach), piece.mu * pull),
                covariance=self._blocks(spread, self._covariance(piece.sigma, piece)),
                matrix=self._blocks([[one, reach], [0 * one, 1 - pull]], identity if len(identity) > 1 else 1.0),
            )
        )

    def _initial_rest(self, p: Values) -> LinearStep:
        """The velocity starts from its stationary distribution."""
        zero = tf.zeros_like(p.kappa)
        covariance = self._blocks([[zero, zero], [zero, 0.5 / p.kappa]], self._covariance(p.sigma, p))
        return LinearStep(self._stacked(tf.zeros_like(p.mu), p.mu), covariance)

    def guess(self, steps: Steps) -> dict[str, Any]:
        change, usual = steps.y - steps.x, np.median(steps.dt)
        guesses = self._guess_noise(change, steps.dt)
        # Over long times the position diffuses at sigma / kappa.
        return guesses | {"kappa": 1 / usual, "mu": 0.0, "sigma": guesses["sigma"] / usual}

    def _guess_beside_curves(self, steps: Steps) -> dict[str, Any]:
        """The noise waits at its guess. Were that too low, the velocity would turn into the rest of it."""
        if not self.has_observation_noise or steps.first.all():
            return {}
        change = steps.y - steps.x
        centred = np.nan_to_num(change - np.nanmean(change, axis=0))
        # Noise gives successive changes minus its variance as their covariance, and a velocity only raises that.
        least = np.sqrt(np.maximum(-np.mean((centred[1:] * centred[:-1])[~steps.first[1:]], axis=0), 0.0))
        usual = self._guess_noise(change, steps.dt)["observation_noise"]
        return {"observation_noise": np.maximum(usual, least)} if np.any(least > usual) else {}

    def _validate_fit(self, steps: Steps) -> None:
        kappa, sample = self.parameter_curves["kappa"], steps.thinned(2000)
        if isinstance(kappa, Learned) and np.min(kappa.value(tf.constant(sample.t)).numpy().T * sample.dt) > _FASTEST:
            raise FitError(
                "kappa cannot be found at this spacing: no velocity lasts from one step to the next.\n"
                "Use BrownianMotion, sample more often, or give observation_noise if the values have errors."
            )

    def _stacked(self, position: Tensor, velocity: Tensor) -> Tensor:
        return (tf.concat if len(self.columns) > 1 else tf.stack)([position, velocity], -1)

    def _blocks(self, factors: list[list[Tensor]], block: Tensor) -> Tensor:
        """The matrices of 2 x 2 blocks, each of which is `block` times its factor."""
        if len(self.columns) == 1:
            entries = tf.stack([factor * block for row in factors for factor in row], -1)
            return tf.reshape(entries, [*entries.shape[:-2], -1, 2, 2])
        return tf.concat([tf.concat([factor[..., None] * block for factor in row], -1) for row in factors], -2)
