"""All components of a curve at once. Plain tables on the same knots, as many correlations are, form one axis."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ..parameters import Tensor, interpolate
from .estimate import Estimate
from .form import Form


def of_estimates(estimates: Sequence[Estimate], t: Tensor, covariates: Tensor, series: Tensor) -> Tensor:
    """`Estimate.value` of each, as (..., steps, components)."""

    def together(members: list[int]) -> Tensor:
        table = np.column_stack([estimates[k].values for k in members])
        return interpolate(tf.constant(estimates[members[0]].knots), tf.constant(table), t)

    kinds = [None if e.terms or len(e.offsets) or len(e.knots) < 3 else e.knots.tobytes() for e in estimates]
    return _by_kind(kinds, lambda k: estimates[k].value(t, covariates, series), together)


def of_forms(forms: Sequence[Form], weights: Sequence[Tensor], t: Tensor, *rest: Tensor) -> Tensor:
    """`Form.value` of each, as (..., steps, components)."""

    def together(members: list[int]) -> Tensor:
        first = forms[members[0]]
        cosines = tf.cast(tf.stack([weights[k] for k in members]), tf.float64) * np.array(
            [forms[k].units for k in members]
        )
        table = first.summed(cosines) + np.array([forms[k].base for k in members])
        return interpolate(tf.constant(first.knots), tf.transpose(table), t)

    kinds = [
        (form.knots.tobytes(), form.places.tobytes(), form.cosines) if 1 < form.cosines == len(form.units) else None
        for form in forms
    ]
    return _by_kind(kinds, lambda k: forms[k].value(weights[k], t, *rest), together)


def _by_kind(
    kinds: Sequence[object], alone: Callable[[int], Tensor], together: Callable[[list[int]], Tensor]
) -> Tensor:
    """Components of one kind are evaluated `together`, and the others `alone`."""
    groups: dict[object, list[int]] = {}
    for number, kind in enumerate(kinds):
        groups.setdefault(number if kind is None else kind, []).append(number)
    if len(groups) == len(kinds):
        return tf.stack([alone(number) for number in range(len(kinds))], -1)
    parts = [together(own) if len(own) > 1 else tf.expand_dims(alone(own[0]), -1) for own in groups.values()]
    if len(parts) == 1:
        return parts[0]
    return tf.gather(tf.concat(parts, -1), np.argsort(np.concatenate(list(groups.values()))), axis=-1)
