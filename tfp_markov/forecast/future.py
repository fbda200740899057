"""The one law of the future. Forecasts, scenarios, backtests and simulation beyond the data all draw from it."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from .. import simulation
from ..curves import Learned
from ..curves.base import view
from ..data.steps import Steps
from ..interface import Model, with_role
from ..parameters import Array
from ..simulation import stationarity
from ..tables import draw_shifts, with_offsets
from . import holds, resting
from .blanks import Unseen
from .tracking import Tracker

# The number of posterior draws of the curves, among which the paths are shared.
DRAWS = 512
# A parameter that the data hardly bound has a huge standard error on its log scale, where a Normal posterior is
# no guide. Its draws stay within a factor of exp(2) of the estimate.
_FURTHEST = 2.0
# The standard error of a log rate that three clear jumps would give.
_FEW_JUMPS = 0.58


class Future(NamedTuple):
    """The steps that follow some `origins`, and end at `ends` (origins, horizon).

    `steps` holds the first step of every origin, then the second of every origin, and so on. `errors` (kinds, steps)
    are those of `TimeAxis.errors`. `state` has the means and covariances of a hidden state at the origins.
    `factors` are those of `holds.caught_up`. `unseen` is the law of the columns that are blank at the origins.
    """

    model: Model
    tracker: Tracker
    steps: Steps
    origins: Array
    ends: Array
    errors: Array
    state: tuple[Array, Array] | None = None
    factors: Array | None = None
    unseen: Unseen | None = None

    def posterior(self, random: np.random.Generator) -> dict[str, Array]:
        """Draws (draws, steps, components) of the error of all that is not filtered, in opposite pairs."""
        model, steps = self.model, self.steps
        # A forecast is that of the weights as they are, however far from the best fit.
        curves = {
            name: curve.at_estimates([part.without_distance() for part in curve.estimates])
            for name, curve in self.tracker.model.parameter_curves.items()
            if isinstance(curve, Learned)
        }
        shifts = draw_shifts(view(model, parameter_curves=curves), steps.time(0.5), DRAWS // 2, random)
        shifts = with_offsets(model, shifts, steps.series, random)
        if not shifts:
            return shifts
        if len(self.errors):
            # A closure that counts for longer is one across which every rate is higher.
            longer = (random.standard_normal((DRAWS // 2, len(self.errors))) @ self.errors)[..., None]
            for name, declared in model.parameters.items():
                if name in shifts and declared.bounded:
                    shifts[name] = shifts[name] + declared.per_time * longer
        widths = [shift.shape[-1] for shift in shifts.values()]
        limits = {name: _FURTHEST if model.parameters[name].bounded else np.inf for name in shifts}
        limits |= dict.fromkeys(with_role(model, "jump") if has_few_jumps(model) else (), 1e-12)
        joint = limited(np.concatenate(list(shifts.values()), -1), np.repeat([limits[n] for n in shifts], widths))
        shifts = dict(zip(shifts, np.split(np.concatenate([joint, -joint]), np.cumsum(widths)[:-1], -1)))
        if self._tracks_lags:
            return shifts
        shifts = stationarity.restrained(self.tracker.model, steps, shifts, len(self.origins), {})
        return stationarity.recentred(self.tracker.model, steps, shifts)

    @property
    def _tracks_lags(self) -> bool:
        """Whether coefficients of earlier states drift, so that only whole paths can be kept stationary."""
        lags = self.model._lags()
        return lags is not None and any(track.name in lags.weights for track in self.tracker.tracks)

    def drawn(
        self, posterior: dict[str, Array], count: int, random: np.random.Generator, normals: Array | None = None
    ) -> tuple[Model, dict[str, Array], Array | None]:
        """The model, shifts and noise that `simulation.run` takes for `count` paths from each origin."""
        (size, horizon), tracker = self.ends.shape, self.tracker

        def by_path(shift: Array) -> Array:
            by_origin = np.moveaxis(shift.reshape(len(shift), horizon, size, -1), 2, 0)
            once = by_origin[:, :, :1] if (by_origin == by_origin[:, :, :1]).all() else by_origin
            drawn = once.take(np.arange(count) % len(shift), 1).reshape(size * count, -1, shift.shape[-1])
            return np.broadcast_to(drawn, (size * count, horizon, shift.shape[-1]))

        shifts = {name: by_path(shift) for name, shift in posterior.items()}
        model, shifts, noise = tracker.draw(self.origins, self.ends, count, random, shifts, normals)
        if self._tracks_lags:
            means = tracker.drifts(
                np.tile(self.origins, horizon), self.ends.T.ravel(), np.zeros((len(tracker.tracks), 1))
            )
            expected = {track.name: mean[0] for track, mean in zip(tracker.tracks, means)}
            by_step = {
                n: np.moveaxis(s.reshape(size, count, horizon), 0, 2).reshape(count, -1, 1) for n, s in shifts.items()
            }
            by_step = stationarity.restrained(model, self.steps, by_step, size, expected)
            shifts = {name: by_path(shift) for name, shift in by_step.items()}
        return model, shifts, noise

    def paths(self, posterior: dict[str, Array], count: int, random: np.random.Generator) -> Array:
        """The values (origins, count, horizon, columns) of `count` paths from each origin."""
        steps, order, (size, horizon) = self.steps, self.model.order, self.ends.shape
        wanted, count = count, max(count, resting.FEWEST_PATHS * bool(resting.rests(self.model)))
        model, shifts, noise = self.drawn(posterior, count, random)
        if self.state is None:
            start = (steps.history if order > 1 else steps.x if order else steps.t)[:size]
            start = start.repeat(count, 0) if size > 1 else np.broadcast_to(start, (count, *start.shape[1:]))
            if (unseen := self.unseen) is not None:
                # A stream of its own keeps each origin's paths the same, whether or not a later one has blanks.
                own = np.random.default_rng(deepcopy(random).integers(1 << 62))
                normals = own.standard_normal((size, count, unseen.mean.shape[-1]))
                start = unseen.moved(start, states(unseen.mean, unseen.covariance, normals))
        else:
            start = states(*self.state, random.standard_normal((size, count, self.state[0].shape[-1])))
        values = simulation.run(model, steps, start, random, shifts, noise, size).reshape(size, count, horizon, -1)
        if self.factors is not None:
            lasts = steps.x[:size].reshape(size, -1)
            values = np.array([holds.scaled(*own) for own in zip(values, lasts, self.factors)])
        return resting.confined(self.model, values, self.ends)[:, :wanted]


def states(mean: Array, covariance: Array, normals: Array) -> Array:
    """Draws (origins * count, entries) of a hidden state, from standard `normals` (origins, count, entries)."""
    variances, directions = np.linalg.eigh(covariance)
    errors = normals * np.sqrt(np.maximum(variances, 0))[:, None] @ directions.swapaxes(1, 2)
    return (mean[:, None] + errors).reshape(-1, mean.shape[-1])


def has_few_jumps(model: Model) -> bool:
    """Whether the rate of jumps is so uncertain that the errors of their parameters are nowhere near Normal."""
    rates = (model.parameter_curves[name] for name in with_role(model, "jump") if model.parameters[name].per_time == 1)
    estimates = [estimate for curve in rates if isinstance(curve, Learned) for estimate in curve.estimates]
    return any(np.median(estimate.sd(estimate.knots)) > _FEW_JUMPS for estimate in estimates)


def limited(draws: Array, limits: Array) -> Array:
    """Centred joint draws (draws, steps, components), with each component within its limit.

    The data may fix a combination of parameters and none of them alone, as with a scale and a power of a large state.
    To clip one by itself would break that combination, so the others follow it by their regression on it.
    """
    excess = np.abs(draws).max(axis=(0, 1)) / limits
    moved, unexplained = draws.copy(), draws
    for k in np.argsort(-excess)[: np.count_nonzero(excess > 1)]:
        # Only what the components before it leave open is moved, and at most to zero, so those stay where they are.
        own = unexplained[..., k, None]
        slopes = (unexplained * own).sum(axis=0) / np.maximum((own**2).sum(axis=0), 1e-300)
        beyond = moved[..., k, None] - moved[..., k, None].clip(-limits[k], limits[k])
        moved -= slopes * beyond.clip(np.minimum(own, 0), np.maximum(own, 0))
        unexplained = unexplained - slopes * own
    return moved.clip(-limits, limits)
