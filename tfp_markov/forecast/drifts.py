"""Which parts of a fitted model a forecast must follow, and the model with those parts held at their levels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from .. import schemes, transitions
from ..curves import Learned, Varying, as_curve
from ..curves.base import view
from ..curves.estimate import Estimate, shows_variation
from ..curves.links import owner
from ..data.steps import Steps
from ..distributions.noise import is_noise
from ..fitting.likelihood.traits import inspect
from ..interface import EULER, Model, with_role
from ..parameters import Array, Correlation, Positive, Tensor
from .mixtures import Mixture
from .probabilities import is_discrete

_STRIDES_PER_WEIGHT = 30
# The least unit of a bounded track, with which its table reaches to a factor of 2.5.
_NARROWEST = 0.2
# Up to so many times, reading a curve costs mostly the operations' overhead.
_FEW_TIMES = 1 << 13


@dataclass(frozen=True, eq=False)
class Track:
    """One component of a parameter that drifts: on its unconstrained scale it is `level` + `unit` * the number.

    A `linear` component moves the mean in proportion and nothing else. The filter is tuned on sums of `stride` steps.
    `size` is how much it varied in the fit: 0 for a scale that is followed although it was flat.
    """

    name: str
    component: int
    level: float
    size: float
    stride: int
    unit: float = 1.0
    linear: bool = False
    prior: Any = None


def varying(model: Model) -> dict[str, Varying]:
    curves = model.parameter_curves.items() if model.fitted is not None else ()
    return {name: curve for name, curve in curves if isinstance(curve, Varying) and curve.time and curve.labels}


def has_drifted(estimate: Estimate) -> bool:
    return bool((np.ptp(estimate.values) > 0 or estimate.feedback) and shows_variation(estimate.p_constant))


def of_noise(model: Model, steps: Steps) -> list[str]:
    """The varying scale that a `Volatility` stands in for, and then any varying correlation.

    That takes one series of observed states, whose noise is Normal or Student-t.
    """
    curves, few = varying(model), steps.take(slice(2))
    if model.ids is not None and len(model.ids) > 1 or model._hidden_state() is not None:
        return []
    positive = [name for name, curve in curves.items() if isinstance(curve.constraint, Positive)]
    declared = with_role(model, "scale") or (inspect(model, few).scale if positive else ())
    if len(scales := [name for name in positive if name in declared]) != 1:
        return []
    if [owner(model.parameter_curves, name) for name in model.parameters].count(scales[0]) > 1:
        return []  # a shared curve moves more than the noise
    plainest = schemes.pinned(model, EULER)  # substeps take long, and leave the kind of law as it is
    if not is_noise(transitions.transition(plainest, few, transitions.from_curves(_at_last(model), few))):
        return []
    # The filter of correlations finds any change by itself, so it would count a known one, or a season, twice.
    plain = {name: curve for name, curve in curves.items() if not (curve.changes or curve.periods or curve.inputs)}
    pairs = [name for name, curve in plain.items() if isinstance(curve.constraint, Correlation)]
    return scales + pairs[:1]


def _at_last(model: Model) -> dict[str, Any]:
    """The curves, with learned ones flat at their last values: quick to read, where only the law's kind matters."""
    return {
        name: curve.at_estimates([Estimate.constant(part.values[-1]) for part in curve.estimates])
        if isinstance(curve, Learned) and not curve.follows_state
        else curve
        for name, curve in model.parameter_curves.items()
    }


def table(estimate: Estimate, steps: Steps) -> Array:
    """A fitted curve at the steps, without its seasons and covariates."""
    feedback = (weight * term.features(steps.time(0.5)).numpy()[:, 0] for term, weight, _ in estimate.feedback)
    return np.interp(steps.time(0.5), estimate.knots, estimate.values) + sum(feedback)


def levelled(model: Model, tracks: list[Track], levels: dict[str, Array]) -> Any:
    """A view of the model in which the tracks, and the parameters that have `levels`, are flat at those."""
    wanted = {name: dict(enumerate(values)) for name, values in levels.items()}
    for track in tracks:
        wanted.setdefault(track.name, {})[track.component] = track.level
    curves: dict[str, Any] = dict(model.parameter_curves)
    for name, own in wanted.items():
        curve = curves[name]
        if name in levels and isinstance(curve.constraint, Correlation):
            # The pairs of many columns would take long to evaluate one by one, and to draw.
            curves[name] = as_curve(curve.constraint.forward(tf.constant(levels[name])).numpy(), name, curve.constraint)
            curves[name].bind(model.columns)
        else:
            parts = enumerate(curve.estimates)
            curves[name] = curve.at_estimates([_flat(part, own[k]) if k in own else part for k, part in parts])
    return tabulated(view(model, parameter_curves=curves)) if wanted else model


def tabulated(model: Model) -> Any:
    """A view of the model whose learned curves are tables in NumPy. Their weights take dozens of operations to read."""
    curves = model.parameter_curves.items()
    return view(model, parameter_curves={name: _tabulated(c) if isinstance(c, Learned) else c for name, c in curves})


def _tabulated(curve: Learned) -> Learned:
    plain = curve.at_estimates(estimates := curve.estimates)
    plain.__dict__.pop("unconstrained", None)  # that of an earlier view has other estimates
    if not estimates or curve.network is not None or curve.inputs or curve.follows_state:
        return plain

    def one(estimate: Estimate, t: Array, series: Tensor) -> Array:
        value = np.interp(t, estimate.knots, estimate.values)
        if estimate.terms:
            value += (estimate._features(t.ravel(), None) @ estimate.weights).reshape(t.shape)
        has_offsets = len(estimate.offsets) and series is not None
        return value + np.append(estimate.offsets, 0.0)[np.asarray(series)] if has_offsets else value

    def unconstrained(t: Tensor, covariates: Tensor = None, series: Tensor = None) -> Tensor:
        if not tf.executing_eagerly() or (times := np.asarray(t)).size > _FEW_TIMES:
            return plain.unconstrained(t, covariates, series)
        return tf.constant(np.stack([one(estimate, times, series) for estimate in estimates], -1))

    return view(plain, unconstrained=unconstrained)


def _flat(estimate: Estimate, level: float) -> Estimate:
    """The estimate with its table at a `level`, and certain given the constants."""
    # The latest values say how the curve would trade off against the constants.
    latest = estimate.factor[-1] * (np.arange(estimate.factor.shape[1]) < estimate.shared)
    flat = Estimate.constant(level, latest)
    return replace(
        estimate.without_feedback(),
        **{name: getattr(flat, name) for name in ["knots", "values", "factor", "rough_sd", "white_sd", "jumps"]},
    )


def track_of(model: Model, steps: Steps, rows: int, name: str, component: int) -> Track:
    """The untuned track of one component, from the last `steps` of so many fitted `rows`."""
    estimate = model.parameter_curves[name].estimates[component]
    values = table(estimate, steps)
    size = max(float(values.std()), 1e-3 * float(np.ptp(estimate.values))) * has_drifted(estimate)
    # A curve with few weights changes little from step to step, and tuning may take many steps as one.
    stride = int(np.clip(rows / (_STRIDES_PER_WEIGHT * estimate.effective_weights), 1, 1 + steps.size // 1000))
    track = Track(name, component, float(values.mean()), size, stride)
    if model.parameters[name].bounded:
        # The usual table reaches to 90 times a rate, which would take as many times the substeps.
        is_costly = schemes.is_coarse(model) and name not in with_role(model, "scale")
        return replace(track, unit=float(np.clip(2 * size, _NARROWEST, 1))) if is_costly else track
    moves = size * np.array([[[-1.0], [0.0], [1.0]]])
    probe = Mixture(levelled(model, [track], {}), [track], steps.take(slice(200)), moves)
    try:
        mean, sd = probe.moments()
    except NotImplementedError:
        return replace(track, unit=2 * size)
    straight = np.abs(mean[0] - 2 * mean[1] + mean[2]).max() < 1e-4 * np.abs(mean[2] - mean[0]).max()
    linear = bool(straight and np.allclose(sd[0], sd[2], atol=0) and not is_discrete(probe.distribution, steps.y))
    # The table of a linear component is a parabola, which a grid of any width holds exactly.
    return replace(track, unit=size * (1000 if linear else 2), linear=linear)
