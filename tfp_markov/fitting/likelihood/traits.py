"""What the estimator finds out about a model's equations, by calling them on a few steps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from ... import schemes, transitions
from ...curves import Learned
from ...curves.links import coefficients, owner
from ...data.steps import Steps
from ...distributions import tfd
from ...distributions.information import coordinates, unwrap
from ...errors import InputError
from ...interface import EULER, Model
from ...parameters import Tensor

# TFP gives these a density between the whole numbers too.
_COUNTS = (tfd.Poisson, tfd.NegativeBinomial, tfd.Binomial, tfd.Bernoulli, tfd.Geometric, tfd.BetaBinomial, tfd.Skellam)
# A Newton step towards zero leaves none of a scale that crosses it, 1/4 of one that touches it, and 1/e of one that
# only fades, as with an exponent. This lies between the last two.
_FADING = 0.3


@dataclass(frozen=True)
class Traits:
    """Facts about a model's transition that hold for all values of its parameters."""

    # Whether it reads parameters inside the step, and whether at times of its own choosing.
    integrates: bool
    reads_times: bool
    # Whether its law is one Normal variable; has a rule for its information; has a scale; is one of whole numbers.
    normal: bool
    has_information: bool
    has_scale: bool
    counts: bool
    # Learned parameters that move only the location, only the scale, and the scale at all.
    location: tuple[str, ...]
    scale: tuple[str, ...]
    moves_scale: tuple[str, ...]
    # Whether the scale is zero at some finite value of a parameter, where the likelihood has a pole.
    crosses_zero: bool = False


_shared: dict[tuple[Any, ...], Traits] = {}
_timed: dict[tuple[Any, ...], bool] = {}


def signature(model: Model, steps: Steps) -> tuple[Any, ...]:
    """What distinguishes the traces of models of one built-in class."""
    kinds = tuple(
        (name, len(curve.labels), isinstance(curve, Learned), curve.is_flat, curve.constraint.narrowed_to)
        + (curve.follows_state, owner(model.parameter_curves, name))
        for name, curve in model.parameter_curves.items()
    )
    fields: tuple[Any, ...] = tuple(None if field is None else field.shape[1:] for field in steps)
    if coefficients(model.parameters):  # a trace holds the columns of their covariates, or else the means
        fields += (*model.covariate_names, *(model._covariate_means.values() if steps.covariates is None else ()))
    return type(model), tuple(sorted(model.options.items())), kinds, fields, schemes.scheme_of(model)


def inspect(model: Model, steps: Steps) -> Traits:
    """The traits of `model` on steps like these. The call also brings out mistakes in a user's equations."""
    if (hidden := model._moment_filter()) is not None:
        # Through the filter, every parameter moves both the mean and the variance of later observations.
        counts = hidden.system.family.is_discrete
        return Traits(True, False, False, True, not counts, counts, (), (), ())
    if (scheme := schemes.scheme_of(model)) != EULER and schemes.chooses(model):
        # Substeps let every parameter move both moments a little, but Euler's step shows what each one is for.
        return replace(inspect(schemes.pinned(model, EULER), steps), integrates=bool(scheme and scheme.coarse))
    key, known = signature(model, steps), _shared if model.built_in else {}
    probe = _Probe(model, steps.take(slice(0, 5)).map(np.array))
    if key not in known:
        known[key] = probe.traits()
    traits = known[key]
    unbounded = (name for name in traits.moves_scale if not probe.learned[name].constraint.bounded)
    return replace(traits, crosses_zero=traits.normal and any(map(probe.reaches_zero, unbounded)))


def reads_length(model: Model, steps: Steps) -> bool:
    """Whether a longer step has another law, as it has in continuous time."""
    model = schemes.pinned(model, EULER)
    key, known = signature(model, steps), _timed if model.built_in else {}
    if key not in known:
        few = steps.take(slice(0, 5)).map(np.array)
        probes = _Probe(model, few), _Probe(model, few._replace(dt=2 * few.dt))
        found = (transitions.log_prob(probe.call(probe.start)[0], tf.constant(few.y)) for probe in probes)
        known[key] = not np.array_equal(*found)
    return known[key]


class _Probe:
    """Eager calls of a transition, with each learned parameter at some unconstrained values (steps, components)."""

    def __init__(self, model: Model, steps: Steps) -> None:
        self.model, self.steps = model, steps
        self.learned = {name: curve for name, curve in model.parameter_curves.items() if isinstance(curve, Learned)}
        self.start = {name: tf.constant(np.full((steps.size, len(c.labels)), 0.1)) for name, c in self.learned.items()}

    def call(self, values: dict[str, Tensor]) -> tuple[Any, list[Tensor]]:
        """The distribution, and the fractions of a step at which it read parameters."""
        given, fractions = transitions.from_curves(self.model.parameter_curves, self.steps), []

        def source(name: str, fraction: Tensor) -> Tensor:
            fractions.append(fraction)
            if name not in self.learned:
                return given(name, fraction)
            at_times = values[name] + 0 * tf.constant(self.steps.time(fraction))[..., None]
            return self.learned[name].constraint.forward(at_times)

        return transitions.transition(self.model, self.steps, source), fractions

    def traits(self) -> Traits:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(self.start)
            distribution, fractions = self.call(self.start)
            # Only a user's equations can be at fault, and the first eager density of a process is slow.
            log_prob = None if self.model.built_in else transitions.log_prob(distribution, tf.constant(self.steps.y))
            base = unwrap(distribution)[0]
            # These are TFP's names for the parameters of a location-scale family.
            location, *scales = (base.parameters.get(name) for name in ("loc", "scale_tril", "scale"))
            scale = next((part for part in scales if part is not None), None)

        def movers(target: Tensor) -> set[str]:
            gradients = tape.gradient(target, self.start) if tf.is_tensor(target) and self.start else {}
            return {name for name, gradient in gradients.items() if gradient is not None}

        unused = sorted({name for name, curve in self.learned.items() if curve.labels} - movers(log_prob))
        if unused and log_prob is not None:
            raise InputError(
                f"The transition of {type(self.model).__name__} has no gradient in {', '.join(unused)}. "
                "Use each parameter, with TensorFlow operations only, or give it a fixed value."
            )
        on_location, on_scale = movers(location), movers(scale)
        return Traits(
            integrates=any(fraction is not None for fraction in fractions),
            reads_times=any(tf.is_tensor(fraction) for fraction in fractions),
            normal=type(base) is tfd.Normal and self.steps.y.ndim == 1,
            has_information=coordinates(base) is not None,
            counts=isinstance(distribution, _COUNTS),
            has_scale=scale is not None,
            location=tuple(sorted(on_location - on_scale)),
            scale=tuple(sorted(on_scale - on_location)),
            moves_scale=tuple(sorted(on_scale)),
        )

    def reaches_zero(self, name: str) -> bool:
        """Whether Newton's method in one parameter drives the Normal scale of most steps to a root."""
        value, scales = self.start[name], []
        while True:
            with tf.GradientTape() as tape:
                tape.watch(value)
                scale = tf.abs(unwrap(self.call(self.start | {name: value})[0])[0].scale)
            scales.append(scale.numpy() + 1e-300)
            # The first step may overshoot. Each later one must close in faster than a scale that fades.
            if len(scales) > 2 and not np.median(scales[-1] / scales[-2]) < _FADING:
                return False
            if np.median(scales[-1] / scales[0]) < _FADING**6:
                return True
            slope = tape.gradient(scale, value)
            value -= tf.math.divide_no_nan(scale[:, None] * slope, tf.reduce_sum(slope**2, 1, keepdims=True))
