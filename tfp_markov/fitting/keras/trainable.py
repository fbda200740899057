"""A model's learned curves as functions of Keras variables, for an optimizer to train.

Each component is a level from the constant fit, plus a network or some cosines of time, plus its terms. Weights are
measured in units that suit the data, so that one learning rate serves prices near 1e6 and rates near 1e-6.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ... import transitions
from ...curves import Constant, Learned, Varying, as_curve, network
from ...curves.base import view
from ...curves.terms import Line, Term, all_features
from ...data.steps import Steps
from ...errors import FitError, InputError
from ...parameters import Array, Tensor
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Attached, Point, Slot, Sums
from ..likelihood.source import Source
from ..scoring import checks
from ..scoring.estimator import estimate
from ..scoring.requested import given_cycles, requested_terms
from ..smoothing.grid import BASE_CELLS, even_cuts

_MOST_COSINES = 64
_MOST_HARMONICS = 8
_MIDDLE = np.full((1, 1), 0.5)


class FreeWeights(keras.layers.Layer):
    """The one Keras variable that holds all trained weights outside users' networks."""

    def __init__(self, dtype: str) -> None:
        super().__init__(name="free_weights", dtype=dtype)
        self.built = True

    def resize(self, size: int) -> None:
        if self.weights:
            del self.values
        self.values: Any = self.add_weight((size,), "zeros", name="values")

    def load_own_variables(self, store: Any) -> None:
        # A fit derives these from the curves, so a file without them, or of another size, loses nothing.
        if "0" in list(store.keys()) and store["0"].shape == self.values.shape:
            super().load_own_variables(store)


@dataclass(eq=False)
class Part:
    """One component: `level`, plus `cosines` of time or `scale` times a network's `output`, plus `terms`.

    Its weights are the `columns` of all weights, those of the cosines first.
    """

    slot: Slot
    level: float
    scale: float = 1.0
    cosines: int = 1
    terms: list[Term] = field(default_factory=list)
    network: Any = None
    output: int = 0
    columns: Array = field(default_factory=lambda: np.zeros(0, int))

    @property
    def orders(self) -> list[Array]:
        """How wiggly each feature is, for the cosines and for each term. Order 0 has no prior."""
        of_terms = (sum(term.orders, np.zeros(len(term.variances))) for term in self.terms)
        return [np.arange(self.cosines), *of_terms]


class Trainable:
    """The curves of `model` on `source`. They start from the constant fit or, to `resume`, from where they are."""

    def __init__(self, model: Any, source: Source, resume: bool) -> None:
        self.model, self.networks = model, network.assign_outputs(model.parameter_curves.values())
        self.data = DataPass.of(model, source)
        if grouped := [slot.name for slot in self.data.slots if slot.curve.random_effect]:
            raise InputError(f"An optimizer cannot learn the random effect of {grouped[0]}. Fit without compile().")
        sample = source.sample(16384)
        self.data = self.data.regridded(even_cuts(np.sort(sample.time(self.data.anchor)), BASE_CELLS))
        self.grid = self.data.grid
        self.learned = [curve for curve in model.parameter_curves.values() if isinstance(curve, Learned)]
        self.first, self.last = float(model.fitted.t.min()), float(model.fitted.t.max())
        self.centre, self.sd = float(model.fitted.t.mean()), float(model.fitted.t.std())
        checks.require_time_span(self.data)

        self.parts = [Part(slot, level) for slot, level in zip(self.data.slots, _constant_fit(model, source))]
        levels = np.array([np.full(len(self.grid), part.level) for part in self.parts])
        self._lay_out(sample, self.measure(Point(levels, (), np.zeros(0), np.zeros((len(levels), 0)))))
        self.units = np.concatenate([p.scale / np.maximum(orders, 1) for p in self.parts for orders in p.orders])
        self.variances = np.full(len(self.units), np.inf)
        self.stiffness = tf.Variable(np.zeros(len(self.units)), trainable=False)
        self.start = np.concatenate([self._start(part, source.sample(4096), resume) for part in self.parts])

    def weights(self) -> Tensor:
        """All weights outside networks, in the data's units."""
        return self.units * tf.cast(self.model.free_weights.values.value if len(self.units) else [], tf.float64)

    def penalty(self) -> Tensor:
        """The negative log prior of the weights, per step."""
        return tf.reduce_sum(self.stiffness * tf.square(self.weights())) / 2

    def set_prior(self, variances: Array) -> None:
        # A prior far stiffer than the data of one step would make plain gradient descent unstable.
        steps = self.grid.counts.sum()
        self.variances = np.maximum(variances, self.units**2 / (10 * steps))
        self.stiffness.assign(1 / (steps * self.variances))

    def standard(self, t: Tensor) -> Tensor:
        return (t - self.centre) / self.sd

    def cosines(self, part: Part, t: Tensor) -> Tensor:
        """Features (times, cosines). The data cover only part of their range, so that a curve can slope at its ends."""
        position = tf.clip_by_value((t - self.first) / (self.last - self.first or 1.0), 0.0, 1.0)
        return tf.cos((0.1 + 0.8 * position[:, None]) * (np.pi * np.arange(part.cosines)))

    def in_time(self, part: Part, t: Tensor, weights: Tensor, outputs: Tensor = None) -> Tensor:
        """A component without its terms, at flat times `t`. `outputs` are its network's there."""
        if part.network is not None:
            outputs = network.outputs(part.network, self.standard(t)) if outputs is None else outputs
            return part.level + part.scale * outputs[:, part.output]
        if part.cosines == 1:
            return tf.fill(tf.shape(t), part.level + weights[part.columns[0]])
        return part.level + tf.linalg.matvec(self.cosines(part, t), tf.gather(weights, part.columns[: part.cosines]))

    def distribution(self, steps: Steps, training: bool) -> Any:
        """The model's transition with the curves as the variables now have them."""
        given, weights = transitions.from_curves(self.model.parameter_curves, steps), self.weights()
        # One call of a network serves all its parameters. Each fraction is kept, so that its id stays its own.
        calls: dict[tuple[int, int], tuple[Any, Tensor]] = {}

        def component(part: Part, fraction: Tensor) -> Tensor:
            times = steps.time(fraction)
            t, key = tf.reshape(times, [-1]), (id(part.network), id(fraction))
            if part.network is not None and key not in calls:
                calls[key] = fraction, network.outputs(part.network, self.standard(t), training)
            value = self.in_time(part, t, weights, calls[key][1] if key in calls else None)
            if part.terms:
                repeats = [tf.size(t) // tf.size(steps.t), 1]
                covariates = None if steps.covariates is None else tf.tile(steps.covariates, repeats)
                own = tf.gather(weights, part.columns[part.cosines :])
                value += tf.linalg.matvec(all_features(part.terms, t, covariates), own)
            return tf.reshape(value, tf.shape(times))

        def source(name: str, fraction: Tensor) -> Tensor:
            parts = [part for part in self.parts if part.slot.curve.parameter == name]
            if not parts:
                return given(name, fraction)
            # As in the data pass, a step that is short for the curve takes the value at its middle.
            coarse = isinstance(fraction, np.ndarray) and name not in self.data.plan.sampled
            stacked = tf.stack([component(part, _MIDDLE if coarse else fraction) for part in parts], -1)
            value = parts[0].slot.curve.constraint.forward(stacked)
            return tf.tile(value, [len(fraction), 1, 1]) if coarse and len(fraction) > 1 else value

        return transitions.transition(self.model, steps, source, self.data.plan.pieces)

    def point(self) -> Point:
        """Where the variables stand, as the data pass takes it."""
        weights, nodes = self.weights(), tf.constant(self.grid.nodes)
        values = np.array([self.in_time(part, nodes, weights) for part in self.parts])
        terms = tuple(Attached(number, term) for number, part in enumerate(self.parts) for term in part.terms)
        return Point(values, terms, weights.numpy()[self.term_columns], np.zeros((len(values), 0)))

    @property
    def term_columns(self) -> Array:
        return np.concatenate([part.columns[part.cosines :] for part in self.parts])

    def measure(self, point: Point) -> Sums:
        with np.errstate(all="ignore"):
            sums = self.data.measure(point)
        if not sums.is_finite:
            raise FitError(
                "The training has reached a loss that is not finite. Lower the learning rate, give the optimizer "
                "a clipnorm, or fit without compile()."
            )
        return sums

    def _lay_out(self, sample: Steps, sums: Sums) -> None:
        """Gives each part its features and its scale. `sums` are those of the constant fit."""
        steps, size = int(self.grid.counts.sum()), 0
        groups = np.unique(np.linspace(0, len(self.grid), int(np.sqrt(steps)) + 1, endpoint=False).astype(int))
        for part, score, information in zip(self.parts, sums.score, sums.information):
            curve = part.slot.curve
            terms = requested_terms(curve, self.model, sample, self.grid)
            # A centred line does not compete with the level.
            part.terms = [replace(t, centre=self.centre, scale=self.sd) if isinstance(t, Line) else t for t in terms]
            if not curve.constraint.bounded:
                # How far estimates from short stretches of time lie from the constant.
                score, information = np.add.reduceat(score, groups), np.add.reduceat(information, groups) + 1e-300
                part.scale = float(np.sqrt(max(np.sum(score**2 / information), len(groups)) / information.sum()))
            if isinstance(curve, Varying):
                part.terms += given_cycles(curve, self.data, _MOST_HARMONICS, 1.0)
                most = min(_MOST_COSINES, steps // 4, len(self.grid), 1500 // len(self.parts))
                part.network, part.cosines = curve.network, max(most, 2) if curve.network is None else 0
            if part.network is not None:
                part.output = sum(other.network is part.network for other in self.parts[: self.parts.index(part)])
                part.scale = 1.0 if 0.2 < part.scale < 5 or not part.network.trainable_weights else part.scale
            part.columns = size + np.arange(sum(map(len, part.orders)))
            size += len(part.columns)

    def _start(self, part: Part, sample: Steps, resume: bool) -> Array:
        """The weights, in their units, that come closest to the constant or to the present curve."""
        t, covariates = tf.constant(sample.t), None if sample.covariates is None else tf.constant(sample.covariates)
        target = np.zeros(sample.size)
        if resume:
            target = part.slot.curve.unconstrained(t, covariates).numpy()[:, part.slot.component] - part.level
        features = np.hstack([self.cosines(part, t), all_features(part.terms, t, covariates)])
        features = features * self.units[part.columns] / part.scale
        if part.network is None:
            return _ridge(features, target / part.scale)
        if not part.network.trainable_weights:
            part.level = 0.0
            return np.zeros(len(part.columns))
        gap = target / part.scale - network.outputs(part.network, self.standard(t)).numpy()[:, part.output]
        weights = _ridge(features - features.mean(axis=0), gap) if resume else np.zeros(len(part.columns))
        part.level += part.scale * float(np.mean(gap - features @ weights))
        # Where float32 can hold the level, the network takes it over, and then returns the parameter as it is.
        if part.scale == 1 and abs(part.level) < 30 and network.shift_output(part.network, part.output, part.level):
            part.level = 0.0
        return weights


def _ridge(features: Array, target: Array) -> Array:
    return np.linalg.solve(features.T @ features + 1e-7 * len(target) * np.eye(features.shape[1]), features.T @ target)


def _constant_fit(model: Any, source: Source) -> list[float]:
    """The default estimator's unconstrained value for each learned component, if all of them were constant."""
    curves = dict(model.parameter_curves)
    for name, curve in curves.items():
        if isinstance(curve, Learned):
            curves[name] = as_curve(Constant, name, curve.constraint)
            curves[name].bind(model.columns)
    posterior = estimate(view(model, parameter_curves=curves), source)
    return [float(one.values[0]) for estimates in posterior.estimates.values() for one in estimates]
