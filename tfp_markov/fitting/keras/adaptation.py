"""Creates the weights from which an optimizer starts: each curve at the constant fit, with room to vary."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import keras
import numpy as np

from ...curves import STATE, Learned, Varying, network
from ...curves.component import ComponentFit
from ...curves.estimate import Estimate
from ...curves.form import FURTHEST_LEVEL, Form, Input, Output
from ...curves.state import StateEffect
from ...curves.terms import Effect, Line, Term
from ...data.steps import Steps
from ...errors import InputError
from ...parameters import Array
from ..likelihood.point import Point
from ..likelihood.source import Source
from ..scoring import checks
from ..scoring.estimator import estimate
from ..scoring.requested import flattened, given_cycles, requested_terms
from .laplace import Laplace
from .state import KerasModel, frozen, holding, install, learned, restart_optimizer

# A varying curve's cosines, those of all curves together, and the harmonics of a season. They bound the work.
_MOST_COSINES, _MOST_IN_ALL, _MOST_HARMONICS = 64, 1500, 8
# With so many knots the quickest cosine is drawn to 0.3%.
_KNOTS = 1024
# A network's outputs are used as they are if the curve's scale lies in this range.
_NETWORK_SCALES = (0.2, 5.0)
# A network's mean is taken at about so many times.
_SAMPLE = 4096


def adapt(model: KerasModel, source: Source) -> None:
    """Gives each curve that is not frozen its form and weights, and tunes their prior."""
    assert model.fitted is not None
    t, held = model.fitted.t, frozen(model)
    curves = {name: curve for name, curve in learned(model).items() if name not in held}
    outputs = {net: count() for net in network.assign_outputs(curves.values(), model.columns)}
    laplace = model._state.laplace = Laplace(model, source, curves)
    model._state.report, data, sample = None, laplace.data, source.sample(16384)
    if not curves:
        return
    checks.require_time_span(data)
    if name := next((name for name, curve in curves.items() if curve.feedback), None):
        raise InputError(
            f"An optimizer cannot set up the feedback of {name}, which needs the shocks of a fit. Leave feedback out, "
            "or fit without a network and before compile(); an optimizer can then go on from that fit."
        )
    scheme = model._state.scheme
    constants = [one for own in _constant_fit(model, source, curves).values() for one in own]
    if model._state.scheme != scheme:
        laplace = model._state.laplace = Laplace(model, source, curves)
    cosines = max(min(_MOST_COSINES, source.size // 4, len(data.grid), _MOST_IN_ALL // len(constants)), 2)
    fits: dict[str, list[ComponentFit]] = {name: [] for name in curves}
    for (curve, component), constant, scale in zip(data.slots, constants, _scales(laplace, constants)):
        terms = requested_terms(curve, model, sample, data.grid, component)
        taken = [term for term in terms if curve.network is not None and isinstance(term, Effect | StateEffect)]
        terms = [term for term in terms if term not in taken]
        terms += given_cycles(curve, data, _MOST_HARMONICS, 1.0) if isinstance(curve, Varying) else []
        start = _flat(curve, constant, terms, t)
        form = Form.of(start, (t.min(), t.max()), scale, cosines if isinstance(curve, Varying) and curve.time else 1)
        weights = form.weights_of(start)
        if curve.network is not None:
            weights = weights[form.cosines :]
            inputs = _inputs(curve, model, taken, sample)
            output = Output(next(outputs[curve.network]), 1.0, t.mean(), t.std() or 1.0, inputs, curve.time)
            form = _with_network(form, curve.network, output, start.values[0], sample, t)
        variances = np.full(len(weights) - form.series, np.inf)
        fits[curve.parameter].append(ComponentFit(form, weights, start, source.weight, variances))
    install(model, fits)
    laplace.tune()
    if getattr(model.optimizer, "use_ema", False):  # its moving average is of weights that meant something else
        restart_optimizer(model)


def _scales(laplace: Laplace, constants: list[Estimate]) -> Array:
    """How far estimates from short stretches of time lie from each constant. A bounded parameter's scale is 1."""
    grid, levels = laplace.data.grid, np.array([constant.values[:1] for constant in constants])
    sums = laplace.measure(Point(levels.repeat(len(grid), 1), (), np.zeros(0), np.zeros((len(levels), 0))))
    starts = np.unique(np.linspace(0, len(grid), int(np.sqrt(grid.counts.sum())) + 1, endpoint=False).astype(int))
    score, information = (np.add.reduceat(part, starts, axis=1) for part in (sums.score, sums.information + 1e-300))
    spread = np.maximum(np.sum(score**2 / information, axis=1), len(starts)) / information.sum(axis=1)
    return np.where(laplace.data.bounded, 1.0, np.sqrt(spread))


def _constant_fit(model: KerasModel, source: Source, curves: dict[str, Learned]) -> Mapping[str, Sequence[Estimate]]:
    return estimate(flattened(holding(model, frozen(model)), curves), source).estimates


def _flat(curve: Learned, constant: Estimate, terms: list[Term], t: Array) -> Estimate:
    """The `constant` as a table over the times `t`, with `terms` of weight zero."""
    knots = np.linspace(t.min(), t.max(), _KNOTS) if isinstance(curve, Varying) else constant.knots
    # A centred line does not compete with the level.
    terms = [replace(term, centre=t.mean(), scale=t.std()) if isinstance(term, Line) else term for term in terms]
    flat = Estimate(knots, np.full(len(knots), constant.values[0]), np.zeros((len(knots), 0)), terms=terms)
    flat.weights = np.zeros(sum(len(term.variances) for term in terms))
    return replace(flat, offsets=constant.offsets, offset_sd=constant.offset_sd, spread=constant.spread)


def _inputs(curve: Any, model: KerasModel, effects: Sequence[Any], sample: Steps) -> tuple[Input, ...]:
    """What a network is given in place of these `effects`, in the order in which the user named them."""
    found: dict[str, list[Input]] = {}
    for term in effects:
        if isinstance(term, StateEffect):
            values, ends = sample.x.reshape(sample.size, -1)[:, term.column], (term.knots[0], term.knots[-1])
            found.setdefault(STATE, []).append(Input(term.column, values.mean(), values.std() or 1.0, ends, term.pull))
        else:
            own = Input(term.column, term.mean, sample.covariates[:, term.column].std())
            found[model.covariate_names[term.column]] = [own]
    return tuple(one for name in curve.all_inputs for one in found[name])


def _with_network(form: Form, net: keras.Layer, output: Output, level: float, sample: Steps, t: Array) -> Form:
    """The form with a network in place of the cosines, whose mean over the data is then the `level`."""
    is_trained, column = bool(net.trainable_weights), output.column
    scale = 1.0 if _NETWORK_SCALES[0] < form.scale < _NETWORK_SCALES[1] or not is_trained else form.scale
    form = form.with_network(replace(output, scale=scale), (t.min(), t.max()))
    states = None if sample.x is None else sample.x.reshape(sample.size, -1)
    given = (sample.t, sample.covariates, states) if output.inputs else (t[:: 1 + len(t) // _SAMPLE],)
    now = network.outputs(net, form.network_inputs(*given)).numpy()[:, column]
    shift = (level - scale * now.mean()) * is_trained
    # Where float32 can hold the level, the network takes it over, and then returns the parameter as it is.
    if is_trained and scale == 1 and abs(shift) < FURTHEST_LEVEL and network.shift_output(net, column, shift):
        shift = 0.0
    return replace(form, base=form.base + shift)
