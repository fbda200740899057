"""Starts a training from curves that were fitted before, to other data or in other forms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from ... import transitions
from ...curves import state
from ...curves.component import ComponentFit
from ...curves.state import StateEffect
from ...curves.terms import Term
from ...data import Trajectory
from ...parameters import Array, Tensor
from ..likelihood.source import Source
from .state import KerasModel, install, learned

# The new curves match the earlier ones at about so many rows.
_SAMPLE = 4096


def is_comparable(model: KerasModel, data: Trajectory) -> bool:
    """Whether curves that were fitted to `data` mean the same on the model's own."""
    return (data.axis.dated, data.unit, data.columns) == (model.axis.dated, model.axis.unit, list(model.columns))


def resemble(model: KerasModel, earlier: Mapping[str, Sequence[ComponentFit]], data: Trajectory) -> None:
    """Moves the trainable curves as close to `earlier` fits to `data` as their present forms allow."""
    assert model.fitted is not None
    rows = slice(None, None, 1 + len(model.fitted) // _SAMPLE)
    t, covariates = tf.constant(model.fitted.t[rows]), tf.constant(model.fitted.covariates[rows])
    then = tf.constant(model.fitted.on(data.axis).t[rows])
    same_covariates = data.covariate_names == model.covariate_names
    values = model.fitted.matrix
    states = np.where(np.isnan(values[rows]), np.nanmean(values, axis=0), values[rows])
    fits: dict[str, list[ComponentFit]] = {}
    for name, curve in learned(model).items():
        for fit, old in zip(curve.fits, earlier.get(name, ()) if curve.trainable else ()):
            form, weights = fit.form, fit.weights
            is_alike = data.axis.origin == model.axis.origin and (same_covariates or not curve.inputs)
            if form.output is not None and old.form.output is not None and is_alike:
                form = replace(
                    form, knots=old.form.knots, base=old.form.base, places=old.form.places, output=old.form.output
                )
            elif form.output is None and old.form.output is None:
                parts = [_features(term, t, covariates, states) for term in form.terms]
                features = np.hstack([form.waves(t), *parts])
                features *= form.units[: features.shape[1]]
                gram = features.T @ features
                target = old.form.value(old.weights, then, covariates if same_covariates else None, None, None)
                if curve.follows_state:
                    table = state.tabulated(old.form.terms, old.form.parts(old.weights)[1], states.shape[1])
                    target += state.read(table[None], then, None, states)[:, 0]
                target = target.numpy() - np.interp(t, form.knots, form.base)
                # The ridge settles the cosines that the margins leave undetermined.
                weights[: len(gram)] = np.linalg.solve(gram + 1e-7 * gram[0, 0] * np.eye(len(gram)), target @ features)
            fits.setdefault(name, []).append(replace(fit, form=form, weights=weights))
    install(model, fits)


def _features(term: Term, t: Tensor, covariates: Tensor, states: Array) -> Tensor:
    return term.at(states[:, term.column]) if isinstance(term, StateEffect) else term.features(t, covariates)


def go_on_from(
    model: KerasModel, earlier: Mapping[str, Sequence[ComponentFit]], data: Trajectory, source: Source
) -> None:
    """Starts from `earlier` fits to other data, unless the constant fit that the model now has is better."""
    sample, constant = source.sample(source.size), {name: curve.fits for name, curve in learned(model).items()}
    earlier = {name: fits for name, fits in earlier.items() if all(fit.form.output is None for fit in fits)}
    to_beat = transitions.log_probs(model, sample, coarse=True).sum()
    resemble(model, earlier, data)
    if not transitions.log_probs(model, sample, coarse=True).sum() > to_beat:
        install(model, constant)
