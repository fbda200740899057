"""Curves that are learned from data."""

import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import ndtri

from ..data.steps import Steps
from ..distributions.description import describe
from ..errors import InputError
from ..parameters import Array, Constraint, Tensor
from . import stacked, state
from .base import Curve, Shift, view
from .changes import as_time
from .component import ComponentFit
from .estimate import Estimate
from .form import Form, Input
from .links import Coefficient
from .network import outputs, width
from .prior import LevelPrior, checked

# The draws of so many correlations stay in the processor's cache. Those of 30 columns at all times would take 2 GB.
_DRAWN_AT_ONCE = 2000
# The reach of correlations is drawn at 20 to 200 times, and between those limits for so many values in all.
_MOST_DRAWN = 10_000


class Learned(Curve, built_in=True):
    """A curve that a fit finds. With `random_effect`, each series gets its own offset from the shared curve.

    It owns one Keras variable for each component. With `trainable = False`, a fit leaves it as it is.
    """

    network: keras.Layer | None = None
    # The covariates that it depends on, and whether it has a curve in time of its own.
    inputs: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    time = True
    feedback: bool | None = False
    # The axis, covariates and series of the data that it was fitted to.
    fitted_on: Any = None
    _fits: tuple[ComponentFit, ...] = ()
    # The estimates, and the `checksum` of the weights that they are centred on. A view has none, and keeps them.
    _estimates: tuple[Estimate, ...] = ()
    _centred_on: int | None = None
    # The forms of the curve that this is a view of.
    _viewed: tuple[Form, ...] = ()
    _precision: Tensor = None
    _is_reserved = False

    def __init__(self, random_effect: bool = False) -> None:
        super().__init__()
        if not isinstance(random_effect, bool | np.bool_):
            raise InputError(
                f"random_effect must be True or False, not {random_effect!r}. {type(self).__name__}() is learned and "
                "takes no value; to fix a parameter, pass the number itself."
            )
        self.random_effect = bool(random_effect)
        self.own_weights: list[keras.Variable] = []

    @property
    def fits(self) -> tuple[ComponentFit, ...]:
        """Each component's fit, with the weights as they now are."""
        return tuple(replace(fit, weights=np.array(own, float)) for fit, own in zip(self._fits, self._weights()))

    @property
    def forms(self) -> tuple[Form, ...]:
        return tuple(fit.form for fit in self._fits)

    def reserve(self, sizes: Sequence[int], dtype: str) -> None:
        """Makes a variable for each component that has weights. Those that fit are kept, for an optimizer's sake."""
        self._is_reserved = len(sizes) > 0
        if [((size,), dtype) for size in sizes if size] != [(tuple(v.shape), v.dtype) for v in self.own_weights]:
            self.own_weights.clear()
            stem = re.sub(r"\W", "_", self.parameter, flags=re.ASCII)
            for number in np.flatnonzero(sizes).tolist():
                name = f"{stem}_{number}" if len(sizes) > 1 else stem
                self.own_weights.append(keras.Variable(np.zeros(sizes[number]), dtype=dtype, autocast=False, name=name))
                self.own_weights[-1].trainable = self.trainable

    def install(self, fits: Sequence[ComponentFit], dtype: str, fitted_on: Any) -> None:
        """Sets each component's form, weights and posterior."""
        self.reserve([len(fit.weights) for fit in fits], dtype)
        for variable, number in zip(self.own_weights, (n for n, fit in enumerate(fits) if len(fit.weights))):
            variable.assign(fits[number].weights)
            variable.regularizer = partial(self._penalty, number)
        # A prior that is tuned during training must reach steps that have been traced already.
        precision, tuned = None, self._precision
        if self.own_weights and fits and fits[0].variances is not None:
            precision = np.concatenate([fit.prior[1] for fit in fits])
            is_kept = tuned is not None and tuned.shape == precision.shape
            tuned = tuned if is_kept else tf.Variable(precision, trainable=False)
            tuned.assign(precision)
        self.__dict__["_precision"] = None if precision is None else tuned
        self.__dict__.update(_fits=tuple(fits), _estimates=(), _centred_on=None, fitted_on=fitted_on)

    def _penalty(self, number: int, variable: keras.Variable) -> Tensor:
        """The negative log prior of one component's weights, per step. It is their Keras regularizer."""
        with tf.init_scope():
            centre, precision = self._fits[number].prior
        if self._precision is not None:
            start = sum(len(fit.weights) for fit in self._fits[:number])
            precision = self._precision[start : start + len(centre)]
        squares = tf.square(tf.cast(variable.value, tf.float64) - centre) * precision
        penalty, fit = tf.reduce_sum(squares) / 2, self._fits[number]
        if self.level_prior:
            penalty -= self.level_prior.log_prob(fit.form.parts(variable.value)[0][None])[0] / fit.steps
        # Keras can add it only to losses of the same type.
        return tf.cast(penalty, keras.config.floatx())

    @property
    def estimates(self) -> tuple[Estimate, ...]:
        """Each component's posterior, centred on its present weights."""
        if self._fits and (now := checksum(self.weights)) != self._centred_on:
            pairs = zip(self._fits, self._weights())
            estimates = tuple(f.estimate(*self._parts(f.form, weights, f.posterior.knots)) for f, weights in pairs)
            self.__dict__.update(_estimates=estimates, _centred_on=now)
        return self._estimates

    def at_estimates(self, estimates: Sequence[Estimate]) -> Learned:
        """A view of the curve that has these estimates, one for each component, in place of its weights."""
        return view(self, _fits=(), _estimates=tuple(estimates), _viewed=self.forms or self._viewed)

    def unconstrained(self, t: Tensor, covariates: Tensor = None, series: Tensor = None) -> Tensor:
        """The curve before its constraint applies, as (..., steps, components)."""
        if not self.labels:
            return tf.zeros(tf.concat([tf.shape(t), [0]], 0), tf.float64)
        if self._fits:
            return stacked.of_forms(self.forms, self._weights(), t, covariates, series, self._network_at(t, covariates))
        if self._is_reserved and tf.is_symbolic_tensor(t):
            # Keras builds a larger model by tracing it, before it loads the weights.
            return tf.fill(tf.concat([tf.shape(t), [len(self.labels)]], 0), np.float64("nan"))
        if not self._estimates:
            raise InputError(f"{self.parameter} has not been learned yet. Call fit or adapt first, or give it a value.")
        value = stacked.of_estimates(self._estimates, t, covariates, series)
        return value + self.network_shift(t, covariates) if self.network_inputs else value

    @property
    def network_inputs(self) -> tuple[Input, ...]:
        """What its network was fitted to beside time."""
        forms = self.forms or self._viewed
        return forms[0].output.inputs if forms and forms[0].output else ()

    def network_shift(self, t: Tensor, covariates: Tensor, x: Tensor = None) -> Tensor:
        """What its network adds for the `covariates`; or with states `x`, what it adds for those beside them."""
        change = self._network_at(t, covariates, x) - self._network_at(t, None if x is None else covariates)
        parts = []
        for output in (form.output for form in self.forms or self._viewed if form.output):
            pull = 0.0 if x is None else sum(one.restoring(x) for one in output.inputs)
            parts.append(output.scale * tf.reshape(change[:, output.column], tf.shape(t)) + pull)
        return tf.stack(parts, -1)

    def network_effect(self, term: Any, values: Array) -> Array:
        """What its network adds (values, components) for the one input that an effect `term` is of, at mid-time."""
        output = (self.forms or self._viewed)[0].output
        assert output
        is_state, t = isinstance(term, state.StateEffect), tf.fill([len(values)], np.float64(output.centre))
        table = np.zeros((len(values), 1 + max(one.column for one in output.inputs)))
        for one in (one for one in output.inputs if bool(one.ends) == is_state):
            table[:, one.column] = values if one.column == term.column else one.centre
        return (self.network_shift(t, None, table) if is_state else self.network_shift(t, table)).numpy()

    def state_shift(self, columns: int) -> Shift:
        if self.network_inputs:
            return self.network_shift
        if not (self._fits or self._estimates):  # a fit tries the equations before there are any weights
            return lambda _, __, x: tf.zeros([tf.shape(x)[0], len(self.labels)], tf.float64)
        return partial(state.read, self.state_tables(columns))

    def state_tables(self, columns: int) -> Tensor:
        """The effects of a state of so many `columns`, as `state.read` takes them."""
        pairs = [(estimate.terms, estimate.weights) for estimate in self._estimates]
        if self._fits:
            owned = zip(self.forms, self._weights())
            pairs = [(form.terms, (tf.cast(own, tf.float64) * form.units)[form.term_rows]) for form, own in owned]
        return tf.stack([state.tabulated(*pair, columns) for pair in pairs])

    def parts(self, t: Array) -> list[tuple[Array, Array, Array]]:
        """For each component: its values at times `t` apart from its terms, their weights, and the series' offsets."""
        return [self._parts(form, weights, t) for form, weights in zip(self.forms, self._weights())]

    def _parts(self, form: Form, weights: Tensor, t: Array) -> tuple[Array, Array, Array]:
        table, term_weights, offsets = map(np.asarray, form.parts(weights))
        values = np.interp(t, form.knots, np.broadcast_to(table, len(form.knots)))
        if form.output is not None:
            values += form.output.scale * self._network_at(t).numpy()[:, form.output.column]
        return values, term_weights, offsets

    def _weights(self) -> list[Tensor]:
        variables = iter(self.own_weights)
        return [tf.convert_to_tensor(next(variables).value) if len(f.weights) else f.weights for f in self._fits]

    def _network_at(self, t: Tensor, covariates: Tensor = None, x: Tensor = None) -> Tensor:
        form = (self.forms or self._viewed)[0]
        return None if form.output is None else outputs(self.network, form.network_inputs(t, covariates, x))

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None, shift: Tensor = None) -> Tensor:
        unconstrained = self.unconstrained(t, covariates, series)
        return self.constraint.forward(unconstrained if shift is None else unconstrained + shift)

    def deviations(self, t: Array, shared: Array, random: np.random.Generator) -> Array:
        """Posterior draws (draws, times, components) of the shift that would make the curve true."""
        return np.stack([estimate.deviations(t, shared, random).T for estimate in self.estimates], axis=-1)

    def band(self, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        centre = self.unconstrained(tf.constant(t, tf.float64))
        below, above = np.stack([estimate.reach(t, level, simultaneous) for estimate in self.estimates], axis=-1)
        forward = self.constraint.forward
        if self.constraint.is_separable(len(self.labels)):
            return forward(centre).numpy(), forward(centre - below).numpy(), forward(centre + above).numpy()
        # Each correlation depends on several learned numbers, so its reach is measured on Fisher's scale by draws.
        count = min(len(t), int(np.clip(_MOST_DRAWN // len(self.labels), 20, 200)))
        rows = np.argsort(t)[np.linspace(0, len(t) - 1, count).astype(int)]
        sd = (below + above)[rows] / (2 * ndtri((1 + level) / 2))
        noise = np.random.default_rng(0).standard_normal((200, 1, len(self.labels)))
        centres, blocks = centre.numpy()[rows], np.array_split(np.arange(len(rows)), 1 + sd.size // _DRAWN_AT_ONCE)
        draws = (forward(tf.constant(centres[block] + sd[block] * noise)).numpy() for block in blocks if len(block))
        spread = np.concatenate([np.arctanh(own).std(axis=0) for own in draws]) / noise.std(axis=0)
        ratio = np.stack([np.interp(t, t[rows], column) for column in (spread / np.maximum(sd, 1e-300)).T], axis=-1)
        value = forward(centre).numpy()
        return value, np.tanh(np.arctanh(value) - ratio * below), np.tanh(np.arctanh(value) + ratio * above)

    def flattened(self) -> Constant:
        """An unfitted constant for the same parameter, with the same random effect and prior."""
        flat = Constant(self.random_effect)
        flat.__dict__.update(parameter=self.parameter, constraint=self.constraint, level_prior=self.level_prior)
        flat.labels, flat.is_taken = self.labels, True
        return flat

    def copy(self) -> Learned:
        """An unfitted curve with the same settings. One that is not trainable keeps its fit."""
        twin = type(self)(**self.get_config())
        if not self.trainable:
            twin.trainable, twin.parameter = False, self.parameter
            twin.install(self.fits, "float64", self.fitted_on)
        return twin

    def get_config(self) -> dict[str, Any]:
        return {"random_effect": self.random_effect}

    def save_own_variables(self, store: Any) -> None:
        """The model saves the weights together with their form, without which they mean nothing."""

    def load_own_variables(self, store: Any) -> None:
        """The model has loaded them."""


class Constant(Learned, built_in=True):
    """One unknown value for all times. `prior` is a TFP distribution of it, on the parameter's own scale."""

    prior: Any = None

    def __init__(self, random_effect: bool = False, prior: Any = None) -> None:
        super().__init__(random_effect)
        self.__dict__["prior"] = None if prior is None else checked(prior)  # Keras would track it as a layer

    def take(self, parameter: str, constraint: Constraint) -> None:
        if self.prior is not None:
            self.level_prior = LevelPrior(self.prior, parameter, constraint.declared)
            constraint = self.level_prior.constraint
        super().take(parameter, constraint)

    def bind(self, columns: list[str]) -> None:
        super().bind(columns)
        if self.level_prior and not self.constraint.declared.is_separable(len(self.labels)):
            raise InputError(
                f"The {len(self.labels)} components of {self.parameter} limit each other's range, so they cannot have "
                "a prior each. Leave prior out, or fix them."
            )

    def get_config(self) -> dict[str, Any]:
        prior = self.prior
        with suppress(TypeError):
            prior = describe(prior)
        return super().get_config() | ({} if prior is None else {"prior": prior})

    @property
    def is_flat(self) -> bool:
        return True


class Linear(Learned, built_in=True):
    """A straight line in time; for a positive parameter, a straight line in its logarithm."""


class Varying(Learned, built_in=True):
    """An unknown function of time, as smooth or as rough as the data show it to be.

    `period` adds one or several seasons of known length: numbers in the data's unit of time, or text such as "7D".
    `inputs` names covariates, each of which adds a smooth effect. `tm.STATE` among them adds one of the state.
    `time=False` leaves out the curve in time, so that only `inputs` and `period` move the parameter.
    `network` replaces all but the seasons by a Keras network, from standardised time and inputs to unconstrained
    values.
    `feedback` lets a scale respond to the sign of past shocks (leverage). With None the evidence decides.
    `changes` adds a step at each of these known times, which are numbers or dates.
    `by` names covariates, each of which adds itself times a coefficient: a curve of its own, named as "mean:market".
    """

    coefficients: Sequence[Learned] = ()
    _given: tuple[list[str], bool]

    def __init__(
        self,
        period: Any = None,
        inputs: Any = (),
        network: keras.Layer | None = None,
        random_effect: bool = False,
        feedback: bool | None = None,
        *,
        changes: Any = None,
        by: Any = None,
        time: bool = True,
    ) -> None:
        super().__init__(random_effect)
        if not (feedback is None or isinstance(feedback, bool | np.bool_)):
            raise InputError(f"feedback must be True, False or None, not {feedback!r}. With None the evidence decides.")
        self.feedback = None if feedback is None else bool(feedback)
        if not isinstance(time, bool | np.bool_):
            raise InputError(f"time must be True or False, not {time!r}. With False only the inputs move the curve.")
        if feedback and not time:
            raise InputError("Feedback is part of the curve in time, which time=False leaves out. Drop one of them.")
        self.time = bool(time)
        self.periods = _several(period, lambda one: float(one) if np.asarray(one).dtype.kind in "iuf" else str(one))
        if any(isinstance(p, float) and not 0 < p < np.inf for p in self.periods):
            raise InputError(f"A period must be a positive length of time, but got {period!r}.")
        given, self.by = _several(inputs, str), _several(by, str)
        self.inputs, self.follows_state = tuple(name for name in given if name != state.STATE), state.STATE in given
        self._state_position = given.index(state.STATE) if self.follows_state else 0
        self.changes = _several(changes, as_time)
        if state.STATE in self.by or set(self.by) & set(self.inputs):
            raise InputError(f"by takes covariates that are not among the inputs, and not the state, but got {by!r}.")
        if self.by:
            # As layers of this one, they are held whenever it is.
            own = partial(Varying, random_effect=random_effect, feedback=False, changes=self.changes, time=time)
            self.coefficients = [own() if time or self.changes else Constant(random_effect) for _ in self.by]
        self.network = network
        if network is not None and not isinstance(network, keras.Layer):
            width(network)  # which refuses it
        # The inputs and the time as they were given. A regression on features sets its own.
        self.__dict__["_given"] = self.all_inputs, self.time

    def build_network(self) -> None:
        """Builds its network, unless only the data can tell how many inputs that has."""
        if self.network is not None and not self.network.built and not self.follows_state and self.input_names([]):
            width(self.network, self.input_names([]))

    def take_features(self, names: Sequence[str] | None) -> None:
        """Depends on these features in place of time, or on those that it was given. None undoes that."""
        inputs, time = self._given
        self.inputs, self.time = tuple(n for n in inputs or names or () if n != state.STATE), time and names is None

    @property
    def all_inputs(self) -> list[str]:
        """The `inputs` as they were given, with the state among them."""
        place = self._state_position
        return [*self.inputs[:place], *[state.STATE] * self.follows_state, *self.inputs[place:]]

    def input_names(self, columns: Sequence[str]) -> list[str]:
        """What its network is given, for a state with these `columns`."""
        return ["times"] * self.time + [c for n in self.all_inputs for c in (columns if n == state.STATE else [n])]

    @property
    def is_flat(self) -> bool:
        return not (self.time or self.periods or self.changes)

    def take(self, parameter: str, constraint: Constraint) -> None:
        if self.follows_state and not constraint.can_move:
            raise InputError(
                f"{parameter} cannot depend on the state: only a Real, Positive or Interval parameter can. "
                "Leave tm.STATE out of its inputs."
            )
        if self.by and not constraint.can_move:
            raise InputError(
                f"{parameter} cannot take by: only a Real, Positive or Interval parameter can. Use inputs."
            )
        super().take(parameter, constraint)
        for covariate, curve in zip(self.by, self.coefficients):
            curve.take(f"{parameter}:{covariate}", Coefficient(parameter, constraint, covariate))

    def copy(self) -> Learned:
        twin = super().copy()
        if self.by:
            twin.coefficients = [curve.copy() for curve in self.coefficients]
        return twin

    def pieces(self, steps: Steps, coarse: bool = False) -> float:
        needed = super().pieces(steps) / (16 if coarse else 1)
        # Steps no longer than the fitted ones cannot show much of what happens within them.
        resolution = max((e.resolution for e in [fit.posterior for fit in self._fits] or self._estimates), default=0)
        return min(needed, 16.0) if np.median(steps.dt) < 1.5 * resolution else needed

    def _pieces_for(self, change: Array) -> float:
        # Data resolve a learned curve no finer than their steps, so the few steps that hold a jump do not count.
        return float(np.quantile(change, 0.9) / np.sqrt(10 * self.negligible))

    def get_config(self) -> dict[str, Any]:
        settings = {"period": list(self.periods), "inputs": list(self._given[0]), "network": self.network}
        return (
            super().get_config()
            | settings
            | {"feedback": self.feedback, "changes": list(self.changes), "time": self._given[1], "by": list(self.by)}
        )


def _several[T](given: Any, plain: Callable[[Any], T]) -> tuple[T, ...]:
    """None, one value or several, each made `plain` and listed once."""
    values = () if given is None else given if np.iterable(given) and not isinstance(given, str) else [given]
    return tuple(dict.fromkeys(map(plain, values)))


def used_covariates(curves: Iterable[Curve]) -> set[str]:
    return {name for curve in curves if isinstance(curve, Learned) for name in curve.inputs + curve.by}


def follow_state(curves: Iterable[Curve]) -> list[str]:
    """The parameters whose curves depend on the state."""
    return [curve.parameter for curve in curves if curve.follows_state]


def checksum(weights: Iterable[keras.Variable]) -> int:
    """A number that changes when any of the weights does."""
    return zlib.crc32(b"".join(tf.convert_to_tensor(weight.value).numpy().tobytes() for weight in weights))
