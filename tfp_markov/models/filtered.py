"""An SDE's hidden state under the moment filter: its rows, its predictions, and random steps of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import transitions
from ..curves import as_curve
from ..curves.base import view
from ..data.steps import Steps
from ..distributions import heun, moments, tfd
from ..distributions.filtering import Forward, Layout, observations
from ..distributions.moment_filter import USUAL_SUBSTEPS, Rows, Stretch, System
from ..distributions.moments import Moments
from ..interface import Noises
from ..mistakes import explained
from ..parameters import INPUT, Array, Normals, Real, Tensor, Values
from .equations import FIRST, SEEN, Drift, Equations, HiddenSDE, is_read_in_pieces, traced


class Filtered:
    """The hidden state of `model`. Generic code sees it as `interface.MomentFilter` and `interface.HiddenState`."""

    def __init__(self, model: HiddenSDE) -> None:
        self.model = model

    @property
    def system(self) -> System:
        return traced(self.model).system

    @property
    def noises(self) -> Noises:
        return traced(self.model).noises

    def columns_of(self, name: str) -> slice:
        return traced(self.model).columns[name]

    @property
    def has_initial_law(self) -> bool:
        return self.model._names_its_state

    def observed_width(self) -> int:
        with explained(self.model):
            return Equations(self.model).observed_width()

    def with_drifts(self, drifts: Sequence[tuple[str, int, float, float]]) -> Any:
        """A view of the model whose state ends with the drift of some components of its parameters.

        Each has a name, a component, a standard deviation and a memory. Its curve is then read unconstrained.
        """
        model, curves, added = self.model, dict(self.model.parameter_curves), []
        for name, component, sd, memory in drifts:
            added.append(Drift(name, component, model.parameter_curves[name].constraint))
            curves[name] = view(curves[name], constraint=Real())
            for key, value in zip(added[-1].parameters, (sd, memory)):
                curves[key] = as_curve(value, key, Real())
                curves[key].bind(model.columns)
        declared = {name: curve.constraint for name, curve in curves.items()} | dict(model.parameters)
        return view(model, parameter_curves=curves, parameters=declared, _drifts=tuple(added))

    def lead(self, dt: Tensor) -> Tensor:
        """How long before a series' first observation its initial law holds, given the lengths `dt` of some steps."""
        return self._usual(dt) * float(bool(self.model.resets))

    def _usual(self, dt: Tensor) -> Tensor:
        if (fitted := self.model.fitted) is None:
            return tf.sort(dt)[tf.size(dt) // 2]
        lengths = fitted.axis.lengths(fitted.index)
        lengths = lengths if fitted.series is None else lengths[np.diff(fitted.series) == 0]
        return tf.constant(np.sort(lengths)[len(lengths) // 2])

    def _values(self, step: Steps, p: Values, opening: bool = False) -> Tensor:
        """What the equations read (steps, pieces + 1, k): across each step, or all at its start for an `opening`."""
        system, columns, during, at, _ = traced(self.model)
        count, curves, parts = system.moves.shape[1] - 1, self.model.parameter_curves, []
        zeros = tf.zeros_like(tf.reshape(step.t, [-1, 1]))

        def read(name: str, at_end: bool) -> Tensor:
            """(pieces or 1, steps, components)"""
            if name not in (at if at_end else during) or name in (FIRST, SEEN) and not opening:
                return (zeros + np.zeros(columns[name].stop - columns[name].start))[None]
            if name in (FIRST, SEEN):
                own = step.x if name == FIRST else tf.ones_like(step.x) if step.known is None else step.known
                return tf.reshape(tf.cast(own, tf.float64), [1, -1, system.width])
            if opening or name.startswith(INPUT) and not at_end:
                return p._read(name, None)[None]
            if not at_end and is_read_in_pieces(curves[name]):
                return p._read(name, (np.arange(count)[:, None] + 0.5) / count)
            return p._read(name, np.float64(1.0 if at_end else 0.5))[None]

        for name in columns:
            parts.append(tf.concat([read(name, False) + np.zeros((count, 1, 1)), read(name, True)], 0))
        return tf.transpose(tf.concat(parts, -1), [1, 0, 2])

    def rows(self, step: Steps, p: Values, outcomes: Tensor = None) -> Rows:
        """A row for each step, and one before it if it starts a series. Without `outcomes`, a last one is not seen."""
        (t, span, dt, restart), layout = _times(step), Layout.of(step.first)
        x, y = observations(step, len(self.model.columns), outcomes)
        lead, usual = self.lead(dt) + tf.zeros_like(t), self._usual(dt)
        most = tf.minimum(USUAL_SUBSTEPS * tf.math.ceil(dt / usual), moments.MOST_SUBSTEPS)
        start = x if self.has_initial_law else x * np.nan
        opening = t - lead, lead, lead, 0 * t, USUAL_SUBSTEPS + 0 * t, self._values(step, p, opening=True), start
        own = t, span, dt, restart, most, self._values(step, p), y
        fields = (tf.gather(tf.concat([a, tf.gather(b, layout.starts)], 0), layout.order) for a, b in zip(own, opening))
        rows = Rows(layout.step, layout.opens, ~layout.opens, *fields)
        return rows if step.blanks is None else self._cut(rows, step.blanks)

    def _cut(self, whole: Rows, blanks: Tensor) -> Rows:
        """The rows with one more for each of the `blanks`, which is not seen and from which its covariates hold."""
        edges = tf.gather(blanks[..., 0], whole.step) * tf.cast(whole.closes, tf.float64)[:, None]
        edges = tf.pad(tf.pad(edges, [[0, 0], [1, 0]]), [[0, 0], [0, 1]], constant_values=1)
        places = tf.cast(tf.where(edges[:, 1:] > 0), tf.int32)
        rows = Rows(*(tf.gather(field, places[:, 0]) for field in whole))
        early, late = tf.gather_nd(edges, places), tf.gather_nd(edges[:, 1:], places)
        share, count, names = late - early, self.system.moves.shape[1] - 1, self.model.covariate_names
        pieces = tf.cast(count * early[:, None] + share[:, None] * (np.arange(count) + 0.5), tf.int32)
        during = tf.gather(rows.values, pieces, batch_dims=1)
        covariates = tf.gather_nd(blanks[..., 1:], tf.stack([rows.step, tf.maximum(places[:, 1] - 1, 0)], 1))
        units = np.eye(self.system.moves.shape[2])[[self.columns_of(INPUT + name).start for name in names]]
        is_renewed = (early > 0)[:, None, None] & units.any(axis=0)
        during = tf.where(is_renewed, tf.matmul(covariates, units)[:, None], during)
        return rows._replace(
            closes=rows.closes & (late == 1),
            t=rows.t + early * rows.span,
            span=share * rows.span,
            dt=share * rows.dt,
            restart=0 * share,
            values=tf.concat([during, rows.values[:, -1:]], 1),
            y=tf.where(late[:, None] == 1, rows.y, np.float64("nan")),
        )

    def predicted(self, step: Steps, p: Values) -> Any:
        """The distribution of the observation at each step's end, given its series up to the step's start."""
        if step.first is None:
            step = step._replace(first=tf.range(tf.size(step.t)) == 0)
        system, rows = self.system, self.rows(step, p)
        kept, size = tf.where(rows.closes)[:, 0], step.t.shape[0]
        mean, covariance = (tf.gather(part, kept) for part in system.differentiable(rows))
        width = system.width
        return system.family.law(
            tf.ensure_shape(mean, [size, width]), tf.ensure_shape(covariance, [size, width, width])
        )

    def _run(self, steps: Steps, shifts: Any = None, start: Array | None = None) -> tuple[Rows, Array, Array]:
        """The rows of `steps`, with the outputs and the derivatives of `System.run`."""
        source = transitions.from_curves(self.model.parameter_curves, steps, shifts)
        rows = self.rows(*transitions.arguments(self.model, steps, source), steps.y)
        rows = rows if start is None else Rows(*(field[1:] for field in rows))
        outputs, slopes = self.system.run(rows, self.system.usual_increments(rows.values), start=start)
        return rows, outputs.numpy(), slopes.numpy()

    def _filtered(self, data: Any, start: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
        """The state's mean and covariance at each row of the series that have a step, given the rows up to it.

        A single series may `start` from a known state at its first row.
        """
        system = self.system
        state = None if start is None else system.packed(*map(tf.constant, start)).numpy()
        rows, outputs, _ = self._run(self.model.steps(data), start=state)
        states = outputs[np.asarray(rows.opens | rows.closes), system.parts.state]
        return system.unpacked(states if state is None else np.vstack([state, states]))

    @property
    def _state_names(self) -> list[str]:
        return list(self.model.hidden if self.has_initial_law else self.model.columns)

    def _reported(self, states: Array) -> Array:
        return np.clip(states, *self.system.support)

    def _forward(self, steps: Steps, shifts: Mapping[str, Array]) -> Forward:
        system, (rows, outputs, slopes) = self.system, self._run(steps, shifts)
        parts, size = system.parts, system.size
        laws = (*system.unpacked(outputs[:, parts.state]), *system.unpacked(outputs[:, parts.predicted]))
        log_prob = system.family.by_row(
            np.asarray(rows.y), outputs[:, parts.each_mean], outputs[:, parts.each_variance]
        )
        return Forward(*laws, slopes[:, parts.predicted][:, :size, :size], np.asarray(rows.opens), log_prob)

    # Simulation and forecasts. States have the shape (rows, h).

    def _begin(self, x0: Array) -> Array:
        return np.reshape(x0, (len(x0), -1)).astype(float)

    def _move(self, step: Steps, p: Values, normals: Normals, seed: Tensor = None) -> tuple[Tensor, Tensor]:
        """The states after a random step from those in `step.x`, and their observations, or without a `seed` the means.

        What is NaN in a state is drawn from the initial law.
        """
        system, values, x, times = self.system, self._values(step, p), step.x, _times(step)
        widths = [system.terms.structured_outputs[1].shape[-1], system.width, system.size]
        shocks, errors, start_shocks = tf.split(normals(sum(widths)), widths, -1)
        if self.has_initial_law:
            mean, covariance = map(tf.transpose, system.initial(values[:, -1]))
            x = tf.where(tf.math.is_nan(x), _drawn(Moments(mean, covariance), start_shocks), x)
        stretch = Stretch(*times, tf.transpose(values[:, :-1], [1, 0, 2]))
        state = heun.stepped(system, x, stretch, shocks, seed)
        with explained(self.model):
            law = Equations(self.model).law(stretch.t + stretch.span, state, values[:, -1])
        if isinstance(law, tfd.Normal):
            drawn = tf.reshape(law.loc, [-1, system.width]) + tf.reshape(law.stddev(), [-1, system.width]) * errors
        else:
            drawn = tf.cast(law.mean() if seed is None else law.sample(seed=seed), tf.float64)
        # A path that is lost must show, although a count drawn from it may be a number.
        return state, tf.reshape(drawn, [-1, system.width]) + 0 * state[:, :1]


def _times(step: Steps) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    t, dt = tf.reshape(step.t, [-1]), tf.reshape(step.dt, [-1])
    return t, dt if step.span is None else step.span, dt, 0 * t if step.restart is None else step.restart


def _drawn(law: Moments, normals: Tensor) -> Tensor:
    """Draws (rows, h) of a Normal `law`, which may be singular, by Cholesky's elimination."""
    drawn, left, variances = law.mean, law.covariance, moments.diagonal(law.covariance)
    for i, shock in enumerate(tf.unstack(normals, axis=1)):
        is_free = left[i, i] > 1e-10 * variances[i]
        column = tf.where(is_free, left[i] / tf.sqrt(tf.where(is_free, left[i, i], np.float64(1))), np.float64(0))
        drawn, left = drawn + column * shock, left - column[:, None] * column
    return tf.transpose(drawn)
