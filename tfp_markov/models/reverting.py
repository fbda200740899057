"""Processes that are pulled towards a level."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant, Fixed
from ..data.steps import Steps
from ..distributions.kalman import LinearStep, chain, solve_linear_sde
from ..errors import InputError
from ..parameters import Constraint, Positive, Real, Tensor, Values
from .linear import LinearSDE
from .noisy import choose
from .pull import Pulled, fading, guess_pull
from .roles import DIFFUSION, REVERSION
from .sde import SDE


class OrnsteinUhlenbeck(Pulled, LinearSDE, built_in=True):
    """dX = kappa (mu - X) dt + sigma dW.

    In several dimensions each coordinate has its own kappa. With `reversion="matrix"`, kappa is a matrix whose
    entry [a,b] says how the gap in b pulls on a.
    """

    parameters = {
        "kappa": Positive(Constant, "vector", role="reversion", per_time=1),
        "mu": Real(Constant, "vector", role="level"),
        "sigma": Positive(shape="vector", role="scale", per_time=0.5),
    }
    reverts_linearly = True
    _is_separable = True

    def __init__(self, *curves: Any, reversion: str = "diagonal", **named: Any) -> None:
        self.reversion = choose("reversion", reversion, ("diagonal", "matrix"))
        super().__init__(*curves, **named)
        self._is_separable = reversion == "diagonal"
        kappa = self.parameter_curves["kappa"]
        if isinstance(kappa, Fixed) and (kappa.fixed.ndim == 2) != (reversion == "matrix"):
            raise InputError("Give kappa as a matrix if reversion='matrix', and otherwise as a number or a vector.")

    def declare(self) -> dict[str, Constraint]:
        matrix = Real(Constant, "matrix", role="reversion", per_time=1)
        return super().declare() | ({"kappa": matrix} if self.reversion == "matrix" else {})

    @property
    def options(self) -> dict[str, Any]:
        return super().options | ({"reversion": self.reversion} if self.reversion == "matrix" else {})

    def _bind_columns(self, columns: list[str]) -> None:
        if self.reversion == "matrix" and len(columns) == 1:
            raise InputError("reversion='matrix' needs several columns of values. Leave it out for one.")
        super()._bind_columns(columns)

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        if self.reversion == "matrix":
            return tf.linalg.matvec(self._matrix(p.kappa), p.mu - x)
        return super().drift(t, x, p)

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return self._loading(p.sigma, p)

    def _linear_step(self, step: Steps, p: Values) -> LinearStep:
        piece, length = p.pieces()
        covariance, span = self._covariance(piece.sigma, piece), self._pairs(length)[0]
        if self.reversion == "matrix":
            growth, covariance = solve_linear_sde(-self._matrix(piece.kappa) * span, covariance * span)
            change = tf.linalg.matvec(growth, step.x - piece.mu)
            return chain(LinearStep(change, covariance, growth + np.eye(len(self.columns))))
        left, weights = fading(piece.kappa, length)
        return LinearStep(
            change=tf.reduce_sum(weights * piece.kappa * (piece.mu - step.x), 0),
            covariance=tf.reduce_sum(fading(tf.add(*self._pairs(piece.kappa)), span)[1] * covariance, 0),
            matrix=tf.linalg.diag(left) if len(self.columns) > 1 else left,
        )

    def guess(self, steps: Steps) -> dict[str, Any]:
        starts, ends = (states.reshape(steps.size, -1).T for states in (steps.x, steps.y))
        pulls = [guess_pull(Steps(steps.t, steps.dt, x=x, y=y).take(~np.isnan(y))) for x, y in zip(starts, ends)]
        kappa, mu = (np.array([pull[name] for pull in pulls]) for name in ("kappa", "mu"))
        guesses = {"kappa": np.diag(kappa) if self.reversion == "matrix" else kappa, "mu": mu}
        return guesses | self._guess_noise(steps.y - steps.x, steps.dt)

    def _matrix(self, kappa: Tensor) -> Tensor:
        return tf.stack(tf.split(kappa, len(self.columns), -1), -2)


class ThresholdDiffusion(SDE, built_in=True):
    """dX = (mu - kappa sign X) dt + sigma dW: a pull of constant strength towards zero."""

    parameters = {"kappa": REVERSION, "mu": Real(Constant, role="drift", per_time=1), "sigma": DIFFUSION}

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.mu - p.kappa * tf.sign(x)

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma
