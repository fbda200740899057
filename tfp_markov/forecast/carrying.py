"""For forecasts, a parameter that drives a hidden state becomes a coordinate of that state.

Such a parameter acts on all later observations, so it cannot be followed step by step beside the state. Its drift from
its level is a mean-reverting process, whose size and memory are those that predict the fitted data best.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from .. import transitions
from ..interface import Model
from . import drifts
from .drifts import Track
from .observations import given_or_fitted

# The drift's standard deviation in that of the fitted curve, and its memory in spans of the data.
_SIZES, _MEMORIES = (0.5, 1.0, 2.0), (1 / 16, 1 / 4, 1.0, 4.0)


def beside_state(model: Model, name: str) -> bool:
    """Whether a parameter's drift can be tracked beside the model's own filter, which must then forget its start."""
    hidden = model._moment_filter()
    return hidden is None or not hidden.has_initial_law and _is_noise(model, name)


def followed(model: Model) -> Any:
    """The model that forecasts filter: itself, or a view of it that carries its drifts."""
    if model._moment_filter() is None or not drifts.varying(model):
        return model
    if "carried" not in model._derived:
        model._derived["carried"] = _tuned(model)
    return _carrying(model, model._derived["carried"])


def _carrying(model: Model, tracks: list[Track]) -> Any:
    if not tracks:
        return model
    hidden = drifts.levelled(model, tracks, {})._moment_filter()
    return hidden.with_drifts([(track.name, track.component, *track.prior) for track in tracks])


def _tuned(model: Model) -> list[Track]:
    """A track for each component that has drifted, apart from the size of a noise, which a state cannot carry."""
    drifted = [
        (name, component, estimate)
        for name, curve in drifts.varying(model).items()
        for component, estimate in enumerate(curve.estimates)
        if drifts.has_drifted(estimate) and not _is_noise(model, name)
    ]
    if not drifted:
        return []
    steps, tracks = model.steps(given_or_fitted(model, None, "After a change of the weights, a forecast")), []
    for name, component, estimate in drifted:
        values = drifts.table(estimate, steps)
        prior = np.array([values.std(), np.ptp(steps.t) + steps.dt.mean()])
        tracks.append(Track(name, component, float(values.mean()), float(values.std()), 1, prior=prior))

    def log_likelihood(tracks: list[Track]) -> float:
        return float(np.nan_to_num(transitions.log_probs(_carrying(model, tracks), steps).sum(), nan=-np.inf))

    for number, track in enumerate(list(tracks)):
        trials = (replace(track, prior=track.prior * factors) for factors in product(_SIZES, _MEMORIES))
        tracks = max(([*tracks[:number], trial, *tracks[number + 1 :]] for trial in trials), key=log_likelihood)
    return tracks


def _is_noise(model: Model, name: str) -> bool:
    return (hidden := model._moment_filter()) is not None and any(name in names for names in hidden.noises)
