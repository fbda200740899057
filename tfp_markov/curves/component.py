"""What a fit leaves in one component of a learned curve, and the prior under which an optimizer goes on from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..parameters import Array
from .estimate import Estimate
from .form import Form

# The largest curvature of a prior, per step and in the weights' units. Beyond it plain gradient descent is unstable.
_STIFFEST = 10.0
# Draws from which the posterior variances of the weights are measured, to about 18%.
_DRAWS = 64
# A move by less than this share of the posterior standard deviation is rounding.
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class ComponentFit:
    """The `weights` in a `form`, and the `posterior` given so many `steps`, about whose mode they need not be.

    `variances` are the weights' prior variances in the data's units, where training by an optimizer tunes them.
    """

    form: Form
    weights: Array
    posterior: Estimate
    steps: float
    variances: Array | None = None

    @classmethod
    def at_mode(cls, posterior: Estimate, span: tuple[float, float], steps: float, bounded: bool) -> ComponentFit:
        """The weights of a `posterior` of the default estimator. A `bounded` parameter has a scale of its own."""
        scale = 1.0
        if not bounded:
            # How far estimates from stretches of sqrt(steps) steps would lie from the level.
            noise = np.median(np.square(posterior.factor).sum(axis=1)) * np.sqrt(steps) / posterior.effective_weights
            scale = float(np.sqrt(posterior.values.var() + noise)) or 1.0
        form = Form.of(posterior, span, scale)
        if posterior.terms:
            # A large feature, such as the change of a cycle with its period, needs a small unit.
            units, errors = form.units[form.term_rows], np.linalg.norm(posterior.weight_factor, axis=1)
            np.minimum(units, errors * np.sqrt(steps), out=units, where=errors > 0)
        return cls(form, form.weights_of(posterior), posterior, steps)

    def estimate(self, values: Array, term_weights: Array, offsets: Array) -> Estimate:
        """The posterior, centred on other numbers. Their distance from its mode is one more source of error."""
        mode = self.posterior
        # The last terms may only carry the band of a network's inputs, and have no weights.
        term_weights = np.pad(term_weights, (0, len(mode.weights) - len(term_weights)))
        distance = np.append(mode.values - values, mode.weights - term_weights)
        weight_factor = mode.weight_factor.reshape(len(mode.weights), mode.factor.shape[1])
        factor = np.vstack([mode.factor, weight_factor])
        errors = np.append(np.linalg.norm(factor, axis=1), mode.offset_sd)
        if (np.abs(np.append(distance, mode.offsets - offsets)) <= _ROUNDING * errors).all():
            return mode
        factor, weight_factor = np.split(np.column_stack([factor, distance]), [len(values)])
        numbers: dict[str, Any] = {"values": values, "weights": term_weights, "offsets": offsets}
        offset_sd = np.hypot(mode.offset_sd, mode.offsets - offsets)
        return replace(
            mode, factor=factor, weight_factor=weight_factor, offset_sd=offset_sd, is_off_mode=True, **numbers
        )

    @cached_property
    def prior(self) -> tuple[Array, Array]:
        """The centre and the precision per step of a Normal prior on the weights, in their units.

        Without `variances` it is the posterior, so that fine-tuning keeps what the default estimator found.
        """
        form, mode, centre = self.form, self.posterior, np.zeros(len(self.weights))
        variances = self.variances
        if variances is None:
            random = np.random.default_rng(0)
            draws = replace(mode, terms=[]).deviations(form.knots, random.normal(size=(mode.shared, _DRAWS)), random)
            variances = np.append(form.spectrum(draws).var(axis=1), np.square(mode.weight_factor).sum(axis=1))
            centre[: len(variances)] = form.weights_of(mode)[: len(variances)]
            free = np.concatenate([np.arange(form.cosines) == 0, *(np.isinf(term.variances) for term in form.terms)])
            variances = np.where(free, np.inf, variances)
        variances = np.append(variances, np.full(form.series, mode.spread**2))
        return centre, 1 / np.maximum(self.steps * variances / form.units**2, 1 / _STIFFEST)
