"""Settles, during a fit, which steps of an SDE are too coarse for Euler's scheme."""

from typing import Any

import numpy as np
import tensorflow as tf

from ... import schemes, transitions
from ...data.steps import Steps
from ...interface import COARSE
from ...parameters import Array, Source, Tensor
from .data_pass import DataPass
from .kernel import with_tables
from .point import Point


def refine(data: DataPass, point: Point) -> bool:
    """Gives the model the scheme that its steps need at `point`, and says whether they must be fitted again.

    A scheme never gets rougher within a fit, so refitting ends.
    """
    if (sde := data.model._as_sde()) is None or (used := sde._scheme) is None or used == COARSE:
        return False
    steps, model = data.source.sample(data.source.size), with_tables(data.model, data.state_tables(point))

    def errors(rows: Array) -> Array:
        few = steps.take(rows)
        return transitions.euler_errors(model, few, _source(data, point, few))

    needed = schemes.needed(steps.dt, errors)
    is_finer = needed.coarse and (not used.coarse or needed.longest < used.longest)
    sde._keep_scheme(needed if is_finer or not used.coarse else used)
    return is_finer


def levels(data: DataPass, point: Point) -> dict[str, Any]:
    """The mean value of each learned parameter at `point`, from which the next fit can start."""
    means = point.values.mean(axis=1)
    curves = {slot.curve.parameter: slot.curve for slot in data.slots}
    return {name: c.constraint.forward(tf.constant(means[data.slots_of(name)])).numpy() for name, c in curves.items()}


def _source(data: DataPass, point: Point, steps: Steps) -> Source:
    """The parameters at `point`, at the starts of `steps`."""
    values: Array = np.stack([np.interp(steps.t, data.grid.nodes, row) for row in point.values])
    covariates = None if steps.covariates is None else tf.constant(steps.covariates)
    for (slot, term), columns in zip(point.terms, point.columns):
        values[slot] += term.features(tf.constant(steps.t), covariates).numpy() @ point.weights[columns]
    if point.offsets.size:
        values += point.offsets[:, steps.series]
    curves = data.model.parameter_curves
    given = transitions.from_curves(curves, steps)

    def source(name: str, fraction: Tensor) -> Tensor:
        slots = data.slots_of(name)
        return curves[name].constraint.forward(tf.constant(values[slots].T)) if slots else given(name, fraction)

    return source
