"""Takes a model of correlated columns apart: into a model of each column alone, and the shocks that they share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from ... import transitions
from ...curves import Curve, Fixed, Held, Learned, Varying, as_curve
from ...curves.base import view
from ...curves.estimate import Estimate
from ...data.steps import Steps
from ...distributions import noise
from ...interface import Model
from ...parameters import Tensor
from ..likelihood.shocks import standardised
from ..likelihood.source import Source
from ..report import FitReport, Posterior

# Rows with a missing value are no use to a vine. It may do without this share of them.
_MOST_INCOMPLETE = 0.2
# A correlation with which to ask a model for its steps', and by how many standard errors of a constant they may differ.
_TRIAL, _LARGEST_BIAS = 0.5, 0.5


def margins(model: Model, source: Source, correlation: Curve) -> Iterator[tuple[Model, Source]]:
    """The model of each column with its steps. If those cannot be had, one model of all columns as independent."""
    curves = {name: curve for name, curve in model.parameter_curves.items() if curve is not correlation}
    is_own = all(isinstance(curve, Fixed | Learned) and _is_by_column(curve) for curve in curves.values())
    if not (is_own and source.resident and model._separates()):
        yield _with_fixed(model, correlation, 0.0), source
        return
    parameters, steps = {name: model.parameters[name] for name in curves}, source.sample(source.size)
    for k, column in enumerate(model.columns):
        own = {name: _component(curve, k) for name, curve in curves.items()}
        yield view(model, columns=[column], parameter_curves=own, parameters=parameters), Source(_of_column(steps, k))


def _is_by_column(curve: Curve) -> bool:
    """Tails belong to all columns, but are learned again with the correlations."""
    is_common = isinstance(curve, Learned) and curve.constraint.shape == "scalar" and not curve.constraint.prior
    return not (is_common or curve.constraint.shape == "matrix" or curve.follows_state)


def _component(curve: Curve, k: int) -> Curve:
    if curve.constraint.shape == "scalar":
        return curve
    fixed = {"components": curve.components[k : k + 1]} if isinstance(curve, Fixed) else {}
    return view(curve, labels=curve.labels[k : k + 1], **fixed)


def _of_column(steps: Steps, k: int) -> Steps:
    """The steps of one column. One that ends a gap in it starts where that began."""
    x = None if steps.x is None else np.ascontiguousarray(steps.x[:, k])
    own = steps._replace(x=x, y=np.ascontiguousarray(steps.y[:, k]), observed=None, known=None)
    if steps.known is not None:
        began = np.maximum.accumulate(np.arange(steps.size) * (steps.known[:, k] | steps.first))
        passed, starts = np.cumsum(steps.dt) - steps.dt, own.take(began)
        span = None if steps.span is None else steps.t - starts.t + steps.span
        own = starts._replace(dt=passed - passed[began] + steps.dt, span=span, y=own.y, weight=own.weight)
    if steps.observed is None:
        return own
    own = own.take(kept := steps.observed[:, k])
    return own if steps.first is None else own._replace(first=np.diff(np.cumsum(steps.first)[kept], prepend=-1) > 0)


def _with_fixed(model: Model, correlation: Curve, value: float) -> Model:
    fixed = as_curve(value, correlation.parameter, correlation.constraint)
    fixed.bind(model.columns)
    return view(model, parameter_curves=dict(model.parameter_curves) | {correlation.parameter: fixed})


def joined(parts: Sequence[Posterior]) -> Posterior:
    """The posterior of independent `parts`, with the components of each parameter in their order.

    The rest of the report is that of the last.
    """
    estimates: dict[str, tuple[Estimate, ...]] = {}
    taken = 0
    for part in parts:
        for name, own in part.estimates.items():
            estimates[name] = (*estimates.get(name, ()), *(_after(taken, estimate) for estimate in own))
        taken += max((estimate.shared for own in part.estimates.values() for estimate in own), default=0)
    reports = [part.report for part in parts]
    found = [one for report in reports for one in report.undetermined]
    report = replace(
        reports[-1],
        effective_weights=sum(report.effective_weights for report in reports),
        complexity=sum(report.complexity for report in reports),
        outliers=sorted({one for report in reports for one in report.outliers}),
        undetermined=[one for number, one in enumerate(found) if one not in found[:number]],
    )
    return Posterior(estimates, report)


def _after(taken: int, estimate: Estimate) -> Estimate:
    """The estimate with no part in the first so many of the errors that a model's estimates share."""
    if not (taken and estimate.shared):
        return estimate
    factor, weight_factor = (np.pad(one, [(0, 0), (taken, 0)]) for one in (estimate.factor, estimate.weight_factor))
    return replace(estimate, factor=factor, weight_factor=weight_factor, shared=taken + estimate.shared)


def without(posterior: Posterior, names: Sequence[str]) -> Posterior:
    """The posterior without these constants, and without their share of its report."""
    report, kept = posterior.report, {name: own for name, own in posterior.estimates.items() if name not in names}
    edf = sum(one.effective_weights for name in names for one in posterior.estimates.get(name, ()))
    complexity = report.complexity - edf * np.log(report.steps) / 2
    return Posterior(kept, replace(report, effective_weights=report.effective_weights - edf, complexity=complexity))


def shocks(model: Model, source: Source, correlation: Curve, report: FitReport) -> Steps | None:
    """The standardised shocks under margins that are all given, by time, if the `correlation` is simply theirs."""
    is_plain = isinstance(correlation, Varying) and correlation.time and not correlation.random_effect
    is_plain = is_plain and not any(correlation.get_config()[key] for key in ("period", "inputs", "changes", "by"))
    if not (is_plain and source.resident and model._separates()):
        return None
    steps, trial = source.sample(source.size), _with_fixed(model, correlation, _TRIAL)
    masks = [mask.all(axis=1) for mask in (steps.observed, steps.known) if mask is not None]
    kept = np.all([~np.isin(steps.time(1.0), [time for time, _ in report.outliers]), *masks], axis=0)
    if kept.mean() < 1 - _MOST_INCOMPLETE or kept.sum() < 2 * len(model.columns):
        return None
    steps = steps._replace(observed=None, known=None).take(np.flatnonzero(kept))
    y, biases = transitions.over_chunks(trial, steps, _shocks_and_biases).swapaxes(0, 1)
    if biases.mean(axis=0).max() > _LARGEST_BIAS / np.sqrt(steps.size):
        return None
    found = Steps(steps.time(0.5), np.zeros(steps.size), y=y, weight=steps.weight)
    return found.take(np.argsort(found.t, kind="stable"))


def _shocks_and_biases(law: Any, steps: Steps) -> Tensor:
    """Beside each shock, the largest share by which its correlations differ from the parameter: (steps, 2, columns).

    They do where columns revert at very different rates within one step.
    """
    factor = tf.math.l2_normalize(noise.moments(law)[1], -1, 1e-300)
    departures = tf.abs(tf.matmul(factor, factor, transpose_b=True) / _TRIAL - 1) * (1 - np.eye(factor.shape[-1]))
    return tf.stack([standardised(law, tf.constant(steps.y)), tf.reduce_max(departures, -1)], 1)


def holding(model: Model, estimates: Mapping[str, Sequence[Estimate]]) -> Model:
    """A view of the model in which the parameters with these `estimates` count as known."""
    curves = dict(model.parameter_curves)
    for name, curve in curves.items():
        if isinstance(curve, Learned) and name in estimates:
            curves[name] = Held(curve.at_estimates(estimates[name]))
    return view(model, parameter_curves=curves)
