"""The curves that depend on the state, as a simulation takes them: tabulated once, and with an error for each path."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..curves import Learned, state
from ..curves.base import view
from ..curves.state import StateEffect
from ..interface import Model
from ..parameters import Array, Source, Tensor


def following(model: Model) -> dict[str, Learned]:
    return {n: c for n, c in model.parameter_curves.items() if isinstance(c, Learned) and c.follows_state}


def tabulated(model: Model) -> Model:
    """A view whose effects of the state are constants, so that a loop does not work them out at every substep."""
    curves = {
        name: state.with_tables(curve, curve.state_tables(len(model.columns)))
        for name, curve in following(model).items()
        if not curve.network_inputs
    }
    return view(model, parameter_curves=dict(model.parameter_curves) | curves) if curves else model


class Errors(NamedTuple):
    """The posterior error of the shapes in the state: for each parameter, the effects of each component.

    Their features average zero over the data, so it is all but independent of the error of the level.
    """

    effects: dict[str, list[list[StateEffect]]]
    # For each of those components in turn, a factor (rank, weights) of the covariance of its effects' weights.
    roots: list[Array]

    @classmethod
    def of(cls, model: Model, names: Collection[str]) -> Errors:
        """Those of the parameters among these `names` that depend on the state."""
        estimates = {name: curve.estimates for name, curve in following(model).items() if name in names}
        effects = {n: [[t for t in e.terms if isinstance(t, StateEffect)] for e in own] for n, own in estimates.items()}
        roots = []
        for estimate in (estimate.without_distance() for own in estimates.values() for estimate in own):
            rows = np.array([isinstance(term, StateEffect) for term in estimate.terms for _ in term.variances], bool)
            roots.append(np.linalg.qr(estimate.weight_factor[rows].T, "r"))
        return cls(effects, roots)

    def drawn(self, paths: int, random: np.random.Generator) -> list[Array]:
        """The errors (paths, weights) of each component."""
        return [random.standard_normal((paths, len(root))) @ root for root in self.roots]

    def added(self, model: Model, source: Source, drawn: list[Tensor], x: Tensor) -> Source:
        """The `source` with each path's error at its state `x`, which it keeps for the length of a step."""
        x, waiting = x[:, None] if x.shape.rank == 1 else x, iter(drawn)

        def shift(effects: list[StateEffect]) -> Tensor:
            features = tf.concat([x[:, :0], *(effect.at(x[:, effect.column]) for effect in effects)], 1)
            return tf.reduce_sum(features * next(waiting), 1)

        shifts = {name: tf.stack([*map(shift, own)], 1) for name, own in self.effects.items()}

        def moved(name: str, fraction: Tensor) -> Tensor:
            value = source(name, fraction)
            return model.parameters[name].moved(value, shifts[name]) if name in shifts else value

        return moved
