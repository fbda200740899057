"""A model's transitions under several alternatives at once, in batches that take little memory."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from .. import transitions
from ..data.steps import Steps
from ..distributions.information import unwrap
from ..interface import Model
from ..parameters import Array, Tensor
from ..progress import progress

# So many steps are evaluated at once.
ROWS = 1 << 17
# Where a model with memory is taken in parts, each starts so many steps early.
WARM_UP = 128


class Mixture:
    """The transitions of `steps` under several alternatives, as one batch with all steps of each in turn.

    `drifts` (tracks, alternatives, steps) moves each track from its level. `shifts` (alternatives, steps, components)
    move learned parameters as well. An axis of steps may have length 1. Mixtures of the same model and steps may
    share a dict of the curves that they have `read`.
    """

    def __init__(
        self,
        model: Model,
        tracks: list[Any],
        steps: Steps,
        drifts: Array,
        shifts: dict[str, Array] | None = None,
        pieces: int | None = None,
        read: dict[Any, Array] | None = None,
    ) -> None:
        self.count = drifts.shape[1]
        rows = np.tile(np.arange(steps.size), self.count)
        self.steps = steps.take(rows)
        if steps.first is not None:
            self.steps.first[:: steps.size] = True
        rest = [None if part is None else tf.constant(part) for part in (steps.covariates, steps.series)]
        known = {} if read is None else read

        def source(name: str, fraction: Tensor) -> Tensor:
            if tuple(np.shape(fraction))[-1:] > (1,):
                fraction = fraction[..., : steps.size]
            curve, own = model.parameter_curves[name], [pair for pair in zip(tracks, drifts) if pair[0].name == name]
            is_moved = bool(own) or name in (shifts or {})
            # A fraction that is not among the usual ones is read anew.
            key = name, fraction.tobytes() if isinstance(fraction, np.ndarray) else fraction is None
            if key not in known or not isinstance(fraction, np.ndarray | None):
                evaluate = curve.unconstrained if is_moved else curve.value
                known[key] = np.asarray(evaluate(tf.convert_to_tensor(steps.time(fraction)), *rest))
            if not is_moved:
                return tf.constant(np.tile(known[key], (self.count, 1)))
            value = known[key][..., None, :, :]
            components = np.eye(value.shape[-1])
            value = value + (shifts or {}).get(name, 0) + sum(d[..., None] * components[k.component] for k, d in own)
            return curve.constraint.forward(tf.constant(value.reshape(*value.shape[:-3], len(rows), len(components))))

        count = partial(transitions.pieces_for, model, steps, ROWS if tracks else None)
        # A tracker may give `distribution` other noise than the model's `own`.
        self.own = self.distribution = transitions.transition(model, self.steps, source, pieces or count)

    def log_probs(self) -> Array:
        """(alternatives, steps)"""
        return transitions.log_prob(self.distribution, tf.constant(self.steps.y)).numpy().reshape(self.count, -1)

    def moments(self) -> tuple[Array, Array]:
        """Means and standard deviations (alternatives, steps, columns); for an exponential, of its logarithm."""
        distribution, shape = unwrap(self.distribution)[0], (self.count, len(self.steps.t) // self.count, -1)
        return np.reshape(distribution.mean(), shape), np.reshape(distribution.stddev(), shape)


def batches(model: Model, steps: Steps, alternatives: int, may_forget: bool = False) -> Iterator[slice]:
    """Ranges of steps whose mixtures take little memory."""
    length = max(ROWS // alternatives // len(model.columns) ** 2, WARM_UP)
    length = steps.size if transitions.remembers(model, steps) and not may_forget else length
    ranges = [slice(start, start + length) for start in range(0, steps.size, length)]
    yield from progress(f"Evaluating {type(model).__name__}", ranges)
