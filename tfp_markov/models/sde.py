"""Stochastic differential equations: a drift and a diffusion, and a density for a step."""

from typing import Any

import numpy as np
import tensorflow as tf

from .. import schemes, transitions
from ..curves import Constant, Learned
from ..curves.learned import follow_state
from ..data import Trajectory
from ..data.steps import Steps, with_blanks
from ..distributions import kalman, tfd
from ..distributions.kalman import LinearStep
from ..distributions.multivariate import root
from ..errors import InputError
from ..interface import COARSE, DriftAndDiffusion, HiddenState, Scheme
from ..limits import require_memory
from ..mistakes import SHAPES
from ..parameters import Array, Constraint, Normals, Positive, Tensor, Values
from .declarations import still_holds
from .equations import Drift, Traced
from .filtered import Filtered
from .noisy import NoisyModel, choose
from .schemes import HIGHER_ORDER, RANGES, in_range
from .substeps import Substeps


class SDE(NoisyModel, built_in=True):
    """dX = drift dt + diffusion dW. A subclass with an `exact` transition uses it by default.

    Others use the density "moments": Euler's on fine steps, and on coarse ones moments carried through substeps.

    The state is hidden if the class names its coordinates in `hidden` and writes `initial` and `observe`, or if it is
    given `observation_noise`: the standard deviation of an independent Normal error in each value.
    """

    # The names of the hidden state's coordinates, and those of them that restart from zero after each observation.
    hidden: Any = ()
    resets: Any = ()
    # Whether it is the logarithm of the values that follows the equation.
    logarithmic = False
    # Whether the exact step is linear and Gaussian, so that the class can filter all steps at once.
    _has_kalman_filter = False
    _traced: dict[Any, Traced]
    # The parameters that a view of the model carries in its hidden state.
    _drifts: tuple[Drift, ...] = ()
    # How many entries the state has for each coordinate: two if it holds a velocity.
    depth = 1
    # The range of the state, which the densities "moments" and "matched" keep to.
    support: tuple[float, float] = (-np.inf, np.inf)
    takes_substeps = True
    exact_needs_normal_noise = False
    # The scheme of a view of the model, in place of its fit's.
    _pinned: Scheme | None = None
    # Whether a view is asked for gradients in the parameters alone, as in the data pass.
    _by_differences = False

    def __init__(self, *curves: Any, density: str | None = None, observation_noise: Any = None, **named: Any) -> None:
        self.has_observation_noise, self.__dict__["_traced"] = observation_noise is not None, {}
        self._check_declarations()
        is_exact = self._has_exact() and (named.get("noise", "normal") == "normal" or not self.exact_needs_normal_noise)
        usual = (
            "exact"
            if is_exact and (not self.is_hidden or self._has_kalman_filter and not self._names_its_state)
            else "moments"
        )
        densities = [*(["exact"] if self._has_exact() else []), "moments", "euler", *HIGHER_ORDER]
        self.density = choose("density", density or usual, densities)
        noise = {"observation_noise": observation_noise} if self.has_observation_noise else {}
        super().__init__(*curves, **named, **noise)
        if self.is_hidden and (self.density not in (usual, "moments") or self.noise != "normal"):
            raise self._needs_filter(usual)
        if following := follow_state(self.parameter_curves.values()):
            self._require_seen_state(following[0])
            # An exact step would hold the parameters at the state of its start. Only that of logarithms is kept.
            self.density = density or (self.density if self.logarithmic else "moments")
        # A path's substeps would each be followed by a reset.
        self.takes_substeps = self.takes_substeps and not (self._names_its_state and self.resets)

    def _require_seen_state(self, name: str) -> None:
        """Refuses what does not work where the parameter `name` depends on the state."""
        if self.is_hidden:
            raise InputError(
                f"{name} cannot depend on a hidden state. Give {name} a curve without tm.STATE, and write the "
                "dependence into the drift or the diffusion of a class of your own."
            )
        if self.density in HIGHER_ORDER:
            raise InputError(f"density={self.density!r} cannot follow how {name} depends on the state. Leave it out.")

    def _needs_filter(self, density: str) -> InputError:
        return InputError(
            f"This {type(self).__name__} is fitted through a Kalman filter, which needs density={density!r} and "
            "noise='normal'. Leave those arguments out."
        )

    @property
    def _names_its_state(self) -> bool:
        """A user's class may have another use for `hidden`, such as a layer of a network."""
        names = self.hidden
        return isinstance(names, tuple | list) and bool(names) and all(isinstance(name, str) for name in names)

    def _check_declarations(self) -> None:
        title, observes = type(self).__name__, type(self).observe is not SDE.observe
        if not self._names_its_state:
            if observes or isinstance(self.hidden, str) or self.resets:
                raise InputError(f'{title} needs the names of its state as a tuple, such as hidden = ("x",).')
            return
        if len(set(self.hidden)) < len(self.hidden):
            raise InputError(f"{title}.hidden repeats a name: {self.hidden}. Give each coordinate its own.")
        if isinstance(self.resets, str) or set(self.resets) - set(self.hidden):
            raise InputError(f"{title}.resets must be a tuple of names from {tuple(self.hidden)}, not {self.resets!r}.")
        if observes == self.has_observation_noise:
            raise InputError(
                f"{title} has a hidden state, so it needs either a method observe(self, t, x, p) or the argument "
                f"observation_noise=, {'but not both' if observes else 'such as tm.Constant()'}."
            )

    def declare(self) -> dict[str, Constraint]:
        error = Positive(Constant, "vector", role="error", relative=self.logarithmic)
        return super().declare() | ({"observation_noise": error} if self.has_observation_noise else {})

    def _bind_data(self, data: Trajectory | None) -> None:
        super()._bind_data(data)
        if data is not None and self.has_observation_noise:
            # Where there is no noise, its logarithm has no best value and its band no end. A weak prior gives both.
            changes = np.abs(np.diff(data.x.reshape(len(data), -1), axis=0))
            if self.logarithmic:
                changes /= np.maximum(np.abs(data.x[1:].reshape(changes.shape)), 1e-300)
            if sizes := [np.log(np.median(column[column > 0])) for column in changes.T if (column > 0).any()]:
                self.parameters["observation_noise"].prior = (np.mean(sizes) - 2, 1.2 + np.std(sizes))

    @property
    def is_hidden(self) -> bool:
        """Whether the values are not themselves the Markov state."""
        return self.has_observation_noise or self.depth > 1 or self._names_its_state

    def initial(self, p: Values) -> Any:
        """The Normal law of a hidden state at a series' first observation, or with `resets` one usual step before."""
        raise InputError(f"{type(self).__name__} has a hidden state, so it must define initial(self, p).")

    def observe(self, t: Tensor, x: Tensor, p: Values) -> Any:
        """The TFP distribution of the values given the hidden state. By default they are its first coordinates."""
        return tfd.Normal(x if x.shape.rank == 1 else x[:, : len(self.columns)], p.observation_noise)

    def _moment_filter(self) -> Filtered | None:
        return Filtered(self) if self.is_hidden else None

    def _hidden_state(self) -> HiddenState | None:
        return self._moment_filter()

    def last_state(self, data: Any) -> tuple[Array, Array]:
        """The mean and covariance of the state at the end of each series of `data`, given that series."""
        mean, covariance = (self._moment_filter() or self)._filtered(data)
        first = self.steps(data).first
        ends = np.flatnonzero(np.append(first[1:], True)) + np.arange(1, first.sum() + 1)
        return mean[ends], covariance[ends]

    def _filtered(self, data: Any, start: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
        raise InputError(f"This {type(self).__name__} has no hidden state: its state is the last observation.")

    def require(self, data: Trajectory, valid: Array, need: str, remedy: str) -> None:
        # Noise may take a value beyond the range of the state.
        if not self.has_observation_noise or self.logarithmic or self._names_its_state:
            super().require(data, valid, need, remedy)

    @classmethod
    def _has_exact(cls) -> bool:
        """Whether `exact` exists, and solves this equation and not that of a parent whose terms were replaced."""
        return still_holds(cls, {"exact", "_linear_step"}, {"drift", "diffusion"})

    def _as_sde(self) -> DriftAndDiffusion | None:
        return self if self._moment_filter() is None else None

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"density": self.density}

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define drift(self, t, x, p).")

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        """The shape of `x` for independent noise in each coordinate, or (..., d, m) for m Brownian motions."""
        raise NotImplementedError(f"{type(self).__name__} must define diffusion(self, t, x, p).")

    def transition(self, step: Steps, p: Values) -> Any:
        if (hidden := self._moment_filter()) is not None:
            return hidden.predicted(step, p)
        if self.density == "exact":
            return self.exact(step, p)
        if self.density in HIGHER_ORDER:
            return HIGHER_ORDER[self.density](self, step, p)
        if self.density == "moments" and (scheme := self._scheme_on(step, p)) is not None:
            return self._law(step, p, self._carried(step, p, scheme))
        change, loading = self._euler_terms(step, p)
        if len(self.columns) == 1:
            sd = tf.norm(loading[:, 0], axis=-1) if loading.shape.rank == 3 else tf.abs(loading)
            if self._keeps_range:
                return in_range(self.support, step.x, step.x + change, sd**2)
            return self.noisy(step.x + change, sd, p)
        if loading.shape.rank == 2:
            loading = tf.linalg.diag(tf.abs(loading))
            if step.known is None:
                return self.noisy(step.x + change, loading, p)
        return self._law(step, p, LinearStep(change, tf.matmul(loading, loading, transpose_b=True)))

    def _law(self, step: Steps, p: Values, moved: LinearStep) -> Any:
        """The distribution after steps that are linearised about each coordinate's last known value."""
        mean, covariance = step.x + moved.change, moved.covariance
        if step.known is not None:
            mean, covariance = kalman.predicted(step, moved)
        if self._keeps_range:
            return in_range(self.support, step.x, mean, covariance)
        return self.noisy(
            mean, covariance.cholesky_factor if hasattr(covariance, "cholesky_factor") else root(covariance), p
        )

    @property
    def _keeps_range(self) -> bool:
        return (self.density, self.noise, len(self.columns)) == ("moments", "normal", 1) and self.support in RANGES

    @property
    def _has_normal_steps(self) -> bool:
        return self.noise == "normal" and not self._keeps_range

    @property
    def _scheme(self) -> Scheme | None:
        return self._pinned or self._state.scheme if self.density == "moments" else None

    def _keep_scheme(self, scheme: Scheme) -> None:
        self._state.scheme = scheme

    def _scheme_on(self, step: Steps, p: Values) -> Scheme | None:
        """The scheme for these steps, or None if all are Euler's. Without a fit, the steps at hand decide."""
        scheme, is_eager = self._scheme, tf.executing_eagerly()
        if scheme is None and is_eager:
            errors = self._euler_error(step, p).numpy()
            scheme = schemes.needed(np.ravel(step.dt), lambda rows: errors[rows])
        if scheme is None or scheme.coarse:
            return scheme or COARSE
        return None if scheme.longest >= (np.max(step.dt, initial=0) if is_eager else np.inf) else scheme

    def _carried(self, step: Steps, p: Values, scheme: Scheme) -> LinearStep:
        substeps = Substeps(self, step, p)
        is_long = substeps.duration > scheme.longest
        carried = substeps.carry(is_long, step.known is not None, self._by_differences and step.known is None)
        if not scheme.longest:
            return carried
        change, loading = self._euler_terms(step, substeps.averaged if scheme.coarse else p)
        if len(self.columns) == 1:
            noise = tf.reduce_sum(loading[:, 0] ** 2, -1) if loading.shape.rank == 3 else loading**2
        else:
            loading = loading if loading.shape.rank == 3 else tf.linalg.diag(loading)
            noise, is_long = tf.matmul(loading, loading, transpose_b=True), is_long[:, None]
        return carried._replace(
            change=tf.where(is_long, carried.change, change),
            covariance=tf.where(is_long if len(self.columns) == 1 else is_long[:, None], carried.covariance, noise),
        )

    def _euler_error(self, step: Steps, p: Values) -> Tensor:
        return Substeps(self, step, p, held=True).euler_error()

    def _euler_step(self, step: Steps, p: Values, normals: Normals) -> Tensor:
        """The states after a random Euler step. This keeps the diffusion's sign, and needs no density to exist."""
        change, loading = self._euler_terms(step, p)
        if loading.shape.rank == 3:
            shock = tf.reduce_sum(loading * normals(loading.shape[-1])[:, None], -1)
        else:
            shock = normals(len(self.columns))
        shock = shock if len(self.columns) > 1 else shock[:, 0]
        return step.x + change + (shock if loading.shape.rank == 3 else loading * shock)

    @property
    def bridges_gaps(self) -> bool:
        return self.density in ("moments", "euler")

    @property
    def has_memory(self) -> bool:
        if self.is_hidden or self.fitted is None or len(self.columns) == 1:
            return self.is_hidden
        return self.bridges_gaps and self.fitted.has_gaps

    def _bind_columns(self, columns: list[str]) -> None:
        if self.density in HIGHER_ORDER and len(columns) > 1:
            raise InputError(f"density={self.density!r} needs one column of values. Leave it out for several.")
        super()._bind_columns(columns)

    def steps(self, data: Any) -> Steps:
        steps = super().steps(data := transitions.align(self, data))
        # Covariates that the model never reads are left in the data's own order, which may not be the model's.
        names = self.covariate_names if np.shape(steps.covariates)[1:] == (len(self.covariate_names),) else []
        steps = with_blanks(steps, data, names, bool(self._names_its_state and self.resets))
        if transitions.remembers(self, steps):
            width = len(self.hidden) ** 2 if self._names_its_state else self.depth * len(self.columns)
            numbers = 60 * steps.size * width**2
            require_memory(numbers, f"Filtering {steps.size:,} steps at once", "Use fewer rows or columns.")
        return steps

    def _euler_terms(self, step: Steps, p: Values) -> tuple[Tensor, Tensor]:
        """drift dt, and diffusion √dt in the shape of the states or as matrices (steps, d, m)."""
        drift, diffusion = self._terms(step, p)
        is_matrix, scale = diffusion.shape.rank == 3, tf.sqrt(step.dt)
        loading = diffusion * (tf.reshape(scale, [-1, 1, 1]) if is_matrix else scale)
        if step.x.shape.rank == 1:
            return drift * step.dt, loading
        zeros = tf.zeros_like(step.x)
        return drift * step.dt + zeros, loading if is_matrix else loading + zeros

    def _terms(self, step: Steps, p: Values) -> tuple[Tensor, Tensor]:
        """The drift and the diffusion, checked to broadcast to the states or to matrices (steps, d, m)."""
        is_vector = step.x.shape.rank > 1
        width = step.x.shape[1] if is_vector else 1
        drift, diffusion = (_as_float(equation(step.t, step.x, p)) for equation in (self.drift, self.diffusion))
        if is_vector:
            # Stacking entries that are (steps, 1), as parameters are, leaves that axis behind the first.
            if drift.shape.rank == 3 and drift.shape[1] == 1:
                drift = drift[:, 0]
            if diffusion.shape.rank in (3, 4) and diffusion.shape[1:3] == [1, width]:
                diffusion = diffusion[:, 0]
        if diffusion.shape.rank == 2 and not is_vector:
            diffusion = diffusion[:, None]
        elif diffusion.shape.rank == 2 and diffusion.shape[0] == width and self._is_one_matrix(step, p):
            diffusion = diffusion[None]
        is_matrix = diffusion.shape.rank == 3
        for name, shape, fits in [
            ("drift", drift.shape, _broadcasts(drift.shape, step.x.shape)),
            (
                "diffusion",
                diffusion.shape,
                diffusion.shape[1] == width if is_matrix else _broadcasts(diffusion.shape, step.x.shape),
            ),
        ]:
            if not fits:
                raise InputError(
                    f"The {name} of {type(self).__name__} has shape {shape} for states of shape {step.x.shape}. "
                    f"Give it the shape of x; a diffusion may also be a matrix (..., {width}, m)."
                    + (f"\n{SHAPES}" if is_vector else "")
                )
        return drift, diffusion

    def _is_one_matrix(self, step: Steps, p: Values) -> bool:
        """Tells a diffusion (d, m) from one of shape (steps, d), which look alike in a batch of d steps."""
        if step.x.shape[0] != step.x.shape[1]:
            return True
        one = step.take(slice(1))
        return _as_float(self.diffusion(one.t, one.x, p.rows(slice(1)))).shape[0] != 1

    def _why_impossible(self, step: Steps) -> str | None:
        """Says so if the diffusion at this one step is singular. Unfitted parameters get arbitrary values."""
        if len(self.columns) == 1 or self.is_hidden or self.density not in ("moments", "euler"):
            return None
        given = transitions.from_curves(self.parameter_curves, step)

        def source(name: str, fraction: Tensor) -> Tensor:
            curve = self.parameter_curves[name]
            if not isinstance(curve, Learned) or curve.estimates:
                return given(name, fraction)
            random = np.random.default_rng(list(self.parameters).index(name))
            return curve.constraint.forward(tf.constant(random.uniform(0.1, 0.5, (1, len(curve.labels)))))

        loading = self._euler_terms(*transitions.arguments(self, step, source))[1].numpy()[0]
        loading = loading if loading.ndim == 2 else np.diag(loading)
        if not np.isfinite(loading).all():
            return None
        rank = np.linalg.matrix_rank(loading / np.maximum(np.linalg.norm(loading, axis=1), 1e-300)[:, None], 2e-6)
        if rank == len(loading):
            return None
        return (
            f"The diffusion b of {type(self).__name__} makes b bᵀ singular (rank {rank} of {len(loading)}) in the "
            f"step from x = {step.x[0]} at time {self.axis.label(step.t[0])}, so the step has no density.\n"
            "Give each coordinate noise of its own, or fit only coordinates that have it. Simulation works as it is."
        )


def _as_float(value: Any) -> Tensor:
    if value is None:
        raise InputError("The drift or the diffusion returned None. End each with `return`.")
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=tf.float64), tf.float64)


def _broadcasts(shape: tf.TensorShape, target: tf.TensorShape) -> bool:
    sizes = zip(shape[::-1], target[::-1])
    return shape.rank <= target.rank and all(own in (1, None, size) or size is None for own, size in sizes)
