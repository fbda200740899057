"""Checks the equations of an SDE with a hidden state, and traces them into the `System` that the filter runs."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from .. import transitions
from ..curves import Fixed, Held, Known, Learned
from ..curves.links import coefficients, owner
from ..data.steps import Steps
from ..distributions import tfd
from ..distributions.moment_filter import System
from ..distributions.predictive import Family, family_of
from ..errors import InputError
from ..interface import Model, Noises
from ..limits import check_hidden
from ..mistakes import explained, tracing
from ..parameters import INPUT, Array, Constraint, Positive, Real, Tensor, Values

# Beside parameters and covariates, the values hold a series' first observation, and which of its columns were seen.
FIRST, SEEN = "first:", "seen:"
# A known function is read in so many pieces of a step.
_PIECES = 16
# The variance of a coordinate that a series' first observation lacks, in that of the observation noise.
_VAGUE = 100.0
# The equations are tried with states and unconstrained parameters of about this size.
_TRIAL = 0.1
# Noise that falls to this share of its size counts as gone, since equations often add a little to stay finite.
_VANISHED = 1e-3
# Compiling takes seconds, so so many systems are kept for all models whose equations trace to the same graphs.
_MOST_KEPT = 16
_systems: dict[bytes, System] = {}


class Drift(NamedTuple):
    """A coordinate of the state that is added to one component of a parameter, before its `constraint` applies."""

    name: str
    component: int
    constraint: Constraint

    @property
    def parameters(self) -> tuple[str, str]:
        """The names of its standard deviation, and of the time in which it reverts to zero."""
        return f"size of {self.name} {self.component}", f"memory of {self.name} {self.component}"


class HiddenSDE(Model, Protocol):
    """What is read of the model."""

    hidden: Any
    resets: Any
    support: Any
    _traced: dict[Any, Traced]
    _drifts: tuple[Drift, ...]

    @property
    def _names_its_state(self) -> bool: ...

    def initial(self, p: Values) -> Any: ...

    def observe(self, t: Tensor, x: Tensor, p: Values) -> Any: ...

    def _terms(self, step: Steps, p: Values) -> tuple[Tensor, Tensor]: ...


class Traced(NamedTuple):
    """A `system`, the `columns` of its values by name, and the names that it reads `during` a step and `at` its end.

    Each of the system's moves belongs to a column, and to one of those two places.
    """

    system: System
    columns: dict[str, slice]
    during: frozenset[str]
    at: frozenset[str]
    noises: Noises


def traced(model: HiddenSDE) -> Traced:
    """The model's equations as they now are. They may read its attributes, so plain ones are part of the key."""
    kinds = tuple((name, type(curve), len(curve.labels)) for name, curve in model.parameter_curves.items())
    own = {name: value for name, value in vars(model).items() if name[0] != "_" and np.isscalar(value)}
    key = kinds, tuple(model.columns), tuple(model.covariate_names), tuple(_without_keras(own).items())
    if key not in model._traced:
        with tf.init_scope(), explained(model):
            model._traced[key] = Equations(model).traced()
    return model._traced[key]


def _without_keras(attributes: dict[str, Any]) -> dict[str, Any]:
    """Keras changes these flags as it goes."""
    return {name: value for name, value in attributes.items() if name not in ("compiled", "stop_training", "built")}


class Equations:
    """The model's equations as functions of times (n,), states (n, h) and values (n, k)."""

    def __init__(self, model: HiddenSDE) -> None:
        self.model, self.width, self.title = model, len(model.columns), type(model).__name__
        for one in coefficients(model.parameters).values():
            raise InputError(
                f"Behind the filter of {self.title}, {one.of} cannot take by. Give the coefficient a parameter of its "
                f"own, and multiply it by p.inputs[{one.covariate!r}] in the equations."
            )
        # The model's own coordinates come first.
        self.own = len(model.hidden) if model._names_its_state else self.width
        check_hidden(self.own, self.title)
        self.size = self.own + len(model._drifts)
        self.is_flat = self.own == 1 and not model._names_its_state
        sizes = {name: len(curve.labels) for name, curve in model.parameter_curves.items()}
        sizes |= {INPUT + name: 1 for name in model.covariate_names} | {FIRST: self.width, SEEN: self.width}
        ends = np.cumsum(list(sizes.values())).tolist()
        self.columns = {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends)}
        self.during, self.at, self.at_first = set[str](), set[str](), set[str]()

    def arguments(self, t: Tensor, x: Tensor, values: Tensor, read: set[str]) -> tuple[Steps, Values]:
        """What the user's methods take. The names that they ask for are added to `read`."""
        step = Steps(t, t, x=x[:, 0]) if self.is_flat else Steps(t[:, None], t[:, None], x=x[:, : self.own])

        def source(name: str, _: Tensor) -> Tensor:
            transitions.require_readable(self.model, name)
            read.add(name := owner(self.model.parameter_curves, name))
            value, constraint = values[:, self.columns[name]], None
            for place, drift in enumerate(self.model._drifts, self.own):
                if drift.name == name:
                    value += x[:, place, None] * np.eye(value.shape[1])[drift.component]
                    constraint = drift.constraint
            return value if constraint is None else constraint.forward(value)

        return step, Values(source, step)

    def _of_drifts(self, values: Tensor, read: set[str]) -> list[Tensor]:
        """The standard deviations and the memories of the drifts, each (n, drifts)."""
        names = [drift.parameters for drift in self.model._drifts]
        read.update(*names)
        return [tf.concat([values[:, self.columns[name]] for name in kind], 1) for kind in zip(*names)]

    def terms(self, t: Tensor, x: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        drift, loading = self.model._terms(*self.arguments(t, x, values, self.during))
        zeros = tf.zeros_like(x[:, : self.own])
        if self.is_flat:
            drift, loading = (tf.reshape(part, [-1, 1]) if part.shape.rank < 2 else part for part in (drift, loading))
        drift, loading = drift + zeros, loading + (zeros[..., None] if loading.shape.rank == 3 else zeros)
        if not self.model._drifts:
            return drift, loading
        sd, memory = self._of_drifts(values, self.during)
        own = sd * tf.sqrt(2 / memory)
        loading = tf.concat([loading, own], 1) if loading.shape.rank == 2 else _with_diagonal(loading, own)
        return tf.concat([drift, -x[:, self.own :] / memory], 1), loading

    def law(self, t: Tensor, x: Tensor, values: Tensor) -> Any:
        """The distribution of the observation of each state."""
        step, p = self.arguments(t, x, values, self.at)
        return self._distribution("observe", self.model.observe(step.t, step.x, p))

    def observed(self, t: Tensor, x: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return self._moments("observe", family_of(self.law(t, x, values))[1], t, self.width)

    def initial(self, values: Tensor) -> tuple[Tensor, Tensor]:
        mean, covariance = self._own_initial(values)
        if not self.model._drifts:
            return mean, covariance
        sd = self._of_drifts(values, self.at_first)[0]
        return tf.concat([mean, 0 * sd], 1), _with_diagonal(covariance, sd**2)

    def _own_initial(self, values: Tensor) -> tuple[Tensor, Tensor]:
        rows = values[:, 0]
        if self.model._names_its_state:
            law = self.model.initial(
                self.arguments(rows, rows[:, None] * np.zeros(self.size), values, self.at_first)[1]
            )
            return self._moments("initial", self._distribution("initial", law), rows, self.own)
        # Nothing is assumed before the first observation, so the state is that, with its error.
        self.at_first |= {FIRST, SEEN, "observation_noise"}
        first, seen, sd = (values[:, self.columns[name]] for name in (FIRST, SEEN, "observation_noise"))
        return first, tf.linalg.diag(sd**2 * (seen + _VAGUE * (1 - seen)))

    def _distribution(self, method: str, law: Any) -> Any:
        if not isinstance(law, tfd.Distribution):
            raise InputError(f"{self.title}.{method} must return a TFP distribution, not {type(law).__name__}.")
        return law

    def _moments(self, method: str, law: Any, rows: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """A law's mean (n, width) and covariance."""
        while isinstance(law, tfd.Independent):
            law = law.distribution
        is_joint = law.event_shape.rank > 0
        try:
            mean, spread = (
                tf.cast(part, tf.float64) for part in (law.mean(), (law.variance, law.covariance)[is_joint]())
            )
        except NotImplementedError:
            raise self._lacks_moments(method, law) from None
        if width == 1 and mean.shape.rank == 1 and not is_joint:
            mean, spread = mean[:, None], tf.reshape(spread, [-1, 1])
        fits = mean.shape.rank <= 2 and mean.shape[-1:].as_list() in ([width], [None], *[[]] * (width == 1))
        if not fits or mean.shape.rank == 2 and mean.shape[0] not in (1, None, rows.shape[0]):
            what = f"the {width} column(s) of the data" if method == "observe" else f"{', '.join(self.model.hidden)}"
            raise InputError(
                f"{self.title}.{method} returns a distribution whose mean has the shape {mean.shape}, where "
                f"({rows.shape[0]}, {width}) would describe {what}.\nx is (n, {self.own}) and each parameter is "
                "(n, 1), so multiply p.name by x[:, :1], or p.name[:, 0] by x[:, 0]."
            )
        zeros = tf.zeros_like(rows)[:, None] + np.zeros(width)
        covariance = spread + zeros[..., None] if is_joint else tf.linalg.diag(spread + zeros)
        return tf.ensure_shape(mean + zeros, [None, width]), tf.ensure_shape(covariance, [None, width, width])

    def _lacks_moments(self, method: str, law: Any) -> InputError:
        return InputError(
            f"{self.title}.{method} returns a {type(law).__name__} with no mean or no variance, and the filter needs "
            "both. Use one that has them, such as a Normal, a LogNormal, a Poisson or a NegativeBinomial."
        )

    def trial(self, sign: float = 1.0) -> tuple[Tensor, Array, Tensor]:
        """Times, states and values to try the equations on. Learned real numbers have this `sign`."""
        model, count = self.model, self.size + self.width + 2  # a number of rows that no axis can be mistaken for
        fitted, values = model.fitted, np.ones(self.columns[SEEN].stop)
        t = np.full(count, 0.0 if fitted is None else fitted.t[len(fitted) // 2])
        for name, curve in model.parameter_curves.items():
            if isinstance(curve, Fixed) or isinstance(curve, Known) and fitted is not None:
                values[self.columns[name]] = curve.value(tf.constant(t[:1]))[0]
            elif curve.labels:
                level = np.full(len(curve.labels), _TRIAL * (sign if isinstance(curve.constraint, Real) else 1))
                values[self.columns[name]] = curve.constraint.forward(tf.constant(level))
        if fitted is not None:
            values[self.columns[FIRST]] = np.nan_to_num(fitted.x[-1], nan=1.0)
        x = np.tile(_TRIAL * (1 + np.arange(self.size) / self.size / 2), (count, 1))
        return tf.constant(t), x, tf.constant(np.tile(values, (count, 1)))

    def observed_width(self) -> int:
        """The number of columns that `observe` describes."""
        t, x, values = self.trial()
        law = self.law(t, tf.constant(x), values)
        shape = law.batch_shape + law.event_shape
        return shape[-1] if shape.rank > 1 else 1

    def traced(self) -> Traced:
        t, x, values = self.trial()
        # Mistakes of shape show only where the number of rows is known.
        for equations in (self.terms, self.observed):
            equations(t, tf.constant(x), values)
        self.initial(values)
        law = self.law(t, tf.constant(x), values)
        specs = [tf.TensorSpec([None, *shape], tf.float64) for shape in ([], [self.size], values.shape[1:])]
        with tracing(self.model):
            functions = [_concrete(self.terms, *specs), _concrete(self.observed, *specs)]
            functions.append(_concrete(self.initial, specs[2]))
        self._require_informative(functions[1], law)
        self.at |= self.at_first
        names = self.model.hidden if self.model._names_its_state else ()
        resets = np.isin(range(self.size), [names.index(name) for name in self.model.resets])
        facts = family_of(law)[0], self.width, self._support(), resets, *self._moves()
        system = _shared(functions, *facts, sloped=not self.model._drifts)
        return Traced(system, self.columns, frozenset(self.during), frozenset(self.at), self._noises(*functions))

    def _moves(self) -> tuple[Array, Array]:
        """The `sway` and the `moves` of a `System`."""
        curves = self.model.parameter_curves
        learned = [name for name, curve in curves.items() if isinstance(curve, Learned) and curve.labels]
        if unused := [name for name in learned if name not in self.during | self.at]:
            raise InputError(f"The equations of {self.title} never read {', '.join(unused)}. Use it, or remove it.")
        is_cut = any(is_read_in_pieces(curves.get(name)) for name in self.during)
        places, units = np.arange(1 + (_PIECES if is_cut else 1)), np.eye(self.columns[SEEN].stop)
        read = [
            (at_end, name, unit)
            for name in ([] if self.model._drifts else learned)  # such a view is never fitted
            for at_end, names in enumerate((self.during, self.at))
            for unit in (units[self.columns[name]] if name in names else ())
        ]
        sway = np.array([not at_end or name in self.at_first for at_end, name, _ in read], bool)
        moves = [np.outer((places == places[-1]) == at_end, unit) for at_end, _, unit in read]
        return sway, np.reshape(moves, (-1, len(places), len(units)))

    def _noises(self, terms: Any, observed: Any, initial: Any) -> Noises:
        """The positive parameters that move no mean, unless they say by their role that they are noise."""
        t, x, values = self.trial()

        def results(values: Tensor) -> list[Array]:
            return [*terms(t, tf.constant(x), values), *observed(t, tf.constant(x), values), initial(values)[0]]

        before, process, observation = results(values), set[str](), set[str]()
        for name, declared in self.model.parameters.items():
            factors = np.ones(values.shape[1])
            factors[self.columns[name]] = 2
            pairs = zip(before, results(values * factors)) if isinstance(declared, Positive) else ()
            if moved := [not np.allclose(old, new, 1e-9, 0, equal_nan=True) for old, new in pairs]:
                is_noise = declared.role in ("scale", "error") or not any(moved[::2])
                (process if moved[1] else observation).update([name] * is_noise)
        return Noises(frozenset(process), frozenset(observation))

    def _require_informative(self, observed: Callable[..., Any], law: Any) -> None:
        t, x, values = self.trial()
        factors = np.geomspace(0.3, 300, x.size).reshape(x.shape)
        mean, covariance = (part.numpy() for part in observed(t, tf.constant(x * factors), values))
        is_valid = np.isfinite(mean.sum(axis=1) + covariance.sum(axis=(1, 2)))
        if not is_valid.any() and isinstance(family_of(law)[1], tfd.Cauchy | tfd.StudentT):
            raise self._lacks_moments("observe", law)
        if is_valid.all() and not np.ptp(mean, axis=0).any():
            raise InputError(
                f"The mean of {self.title}.observe does not depend on the hidden state, so a moment filter learns "
                "nothing from the observations.\nIf the state is the variance of returns, fit the prices with "
                "BlackScholes(sigma=tm.Varying()), or the returns with Regression(): both follow a random volatility."
            )

    def _support(self) -> Array:
        """The declared range (2, h), or else zero as the lower bound of each coordinate that needs it.

        That is one with no law below zero, or one that starts above zero and whose noise vanishes on the way there.
        """
        declared = np.array([[-np.inf], [np.inf]]).repeat(self.size, 1)
        declared[0, : self.own], declared[1, : self.own] = self.model.support
        if np.isfinite(declared).any():
            return declared
        is_positive = np.ones(self.size, bool)
        for t, x, values in map(self.trial, (1.0, -1.0)):
            (above, _, noise), (_, drift, fading), (below, *_) = (self._along(t, x, values, k) for k in (1, 0, -1e-3))
            stays_above = (noise > 0) & (fading < _VANISHED * noise) & (drift >= 0)
            is_positive &= above & ~below | stays_above & (np.asarray(self.initial(values)[0])[0] >= 0)
        declared[0, is_positive] = 0.0
        return declared

    def _along(self, t: Tensor, x: Array, values: Tensor, factor: float) -> tuple[Array, Array, Array]:
        """With each coordinate in turn times `factor`: whether the equations hold, and its own drift and noise."""
        own, x = np.arange(self.size), x.copy()
        x[own, own] *= factor
        found = *self.terms(t, tf.constant(x), values), *self.observed(t, tf.constant(x), values)
        drift, loading, _, covariance = parts = [np.asarray(part)[own] for part in found]
        is_finite = np.isfinite(np.hstack([part.reshape(self.size, -1) for part in parts])).all(axis=1)
        noise = np.square(loading[own, own]).reshape(self.size, -1).sum(axis=1)
        return is_finite & (np.einsum("nii->ni", covariance) >= 0).all(axis=1), drift[own, own], noise


def is_read_in_pieces(curve: Any) -> bool:
    """Whether a curve is followed within a step. Data resolve a learned one no finer, so that is read in the middle."""
    return isinstance(curve, Known) and not isinstance(curve, Held)


def _with_diagonal(matrices: Tensor, diagonal: Tensor) -> Tensor:
    """Block diagonal matrices of `matrices` (n, rows, columns) and a `diagonal` (n, k)."""
    (rows, columns), count = matrices.shape[1:], diagonal.shape[1]
    # A product with a constant places the entries several times as quickly as `tf.pad`.
    places = np.eye((rows + count) * (columns + count)).reshape(rows + count, columns + count, -1)
    places = np.vstack([*places[:rows, :columns], places[rows:, columns:].diagonal().T])
    entries = tf.concat([tf.reshape(matrices, [-1, rows * columns]), diagonal], 1)
    return tf.reshape(tf.matmul(entries, places), [-1, rows + count, columns + count])


def _concrete(function: Callable[..., Any], *specs: tf.TensorSpec) -> Any:
    return tf.function(lambda *inputs: function(*inputs), autograph=False).get_concrete_function(*specs)


def _shared(functions: list[Any], family: Family, width: int, *arrays: Array, sloped: bool) -> System:
    support, resets, sway, moves = arrays
    system = System(functions[0], functions[1], functions[2], family, width, support, resets, sway, moves, sloped)
    if any(function.captured_inputs for function in functions):
        return system
    graphs = [function.graph.as_graph_def().SerializeToString(deterministic=True) for function in functions]
    facts = repr([type(family), width, sloped, *(array.tolist() for array in arrays), arrays[-1].shape]).encode()
    key = hashlib.sha256(b"".join([*graphs, facts])).digest()
    _systems[key] = system = _systems.pop(key, system)
    for old in list(_systems)[:-_MOST_KEPT]:
        _systems.pop(old, None)
    return system
