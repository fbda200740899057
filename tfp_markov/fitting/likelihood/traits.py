"""What the estimator finds out about a model's transition before it traces it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ... import transitions
from ...curves import Learned
from ...data.steps import Steps
from ...distributions import tfd
from ...distributions.information import coordinates, unwrap
from ...errors import InputError
from ...interface import Model
from ...parameters import Real, Tensor

# TFP gives these a density between the whole numbers too.
_COUNTS = (tfd.Poisson, tfd.NegativeBinomial, tfd.Binomial, tfd.Bernoulli, tfd.Geometric, tfd.BetaBinomial, tfd.Skellam)


@dataclass(frozen=True)
class Traits:
    """What one eager call shows about a model's transition."""

    # Whether it reads parameters inside the step, and whether at times of its own choosing.
    integrates: bool
    reads_times: bool
    normal: bool
    has_information: bool
    has_scale: bool
    counts: bool
    # Learned parameters that move only the location, and only the scale, of the noise.
    location: tuple[str, ...]
    scale: tuple[str, ...]
    # Whether an unconstrained parameter moves the scale, which can then cross zero.
    crosses_zero: bool


_traits: dict[tuple[Any, ...], Traits] = {}


def signature(model: Model, steps: Steps) -> tuple[Any, ...]:
    """What distinguishes the traces of models of one built-in class."""
    kinds = tuple(
        (name, len(curve.labels), isinstance(curve, Learned), curve.is_flat)
        for name, curve in model.parameter_curves.items()
    )
    fields = tuple(None if field is None else field.shape[1:] for field in steps)
    return type(model), tuple(sorted(model.options.items())), kinds, fields


def inspect(model: Model, steps: Steps) -> Traits:
    """Runs the transition on a few steps, which also brings out mistakes in a user's model."""
    key = signature(model, steps)
    if key in _traits:
        return _traits[key]
    steps = steps.take(slice(0, 5)).map(np.array)
    learned = {name: curve for name, curve in model.parameter_curves.items() if isinstance(curve, Learned)}
    shifts = {name: tf.fill([steps.size, len(curve.labels)], np.float64(0.1)) for name, curve in learned.items()}
    given, fractions = transitions.from_curves(model.parameter_curves, steps), []

    def source(name: str, fraction: Tensor) -> Tensor:
        fractions.append(fraction)
        if name not in learned:
            return given(name, fraction)
        return learned[name].constraint.forward(shifts[name] + 0 * tf.constant(steps.time(fraction))[..., None])

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(list(shifts.values()))
        distribution = transitions.transition(model, steps, source)
        log_prob = transitions.log_prob(distribution, tf.constant(steps.y))
        base = unwrap(distribution)[0]
        parts = [getattr(base, name, None) for name in ("loc", "scale_tril", "scale")]
        location, scale = (
            part if tf.is_tensor(part) else None for part in (parts[0], parts[2 - tf.is_tensor(parts[1])])
        )

    def movers(target: Tensor) -> set[str]:
        gradients = {} if target is None or not shifts else tape.gradient(target, shifts)
        return {name for name, gradient in gradients.items() if gradient is not None}

    if unused := sorted({name for name in learned if learned[name].labels} - movers(log_prob)):
        raise InputError(
            f"The transition of {type(model).__name__} has no gradient in {', '.join(unused)}. "
            "Use each parameter, with TensorFlow operations only, or give it a fixed value."
        )
    on_location, on_scale = movers(location), movers(scale)
    normal = type(base) is tfd.Normal and steps.y.ndim == 1
    traits = Traits(
        integrates=any(fraction is not None for fraction in fractions),
        reads_times=any(tf.is_tensor(fraction) for fraction in fractions),
        normal=normal,
        has_information=coordinates(base) is not None,
        counts=isinstance(distribution, _COUNTS),
        has_scale=scale is not None,
        location=tuple(sorted(on_location - on_scale)),
        scale=tuple(sorted(on_scale - on_location)),
        crosses_zero=normal
        and not model.built_in
        and any(isinstance(learned[name].constraint, Real) for name in on_scale),
    )
    if model.built_in:
        _traits[key] = traits
    return traits
