"""What the Laplace approximation needs of a network that has inputs beside time.

Its band along each input is that of a smooth additive effect, under the prior that suits what the network has learned.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from ...curves.state import StateEffect
from ...curves.terms import Effect, Term
from ...data.steps import Steps
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Slot, Sums
from ..scoring.requested import requested_terms
from ..smoothing.shrinkage import best_variances

# Of the features' mean square. It keeps the weights that mimic a network small where the features are nearly dependent.
_RIDGE = 1e-6


def stand_ins(slot: Slot, data: DataPass, sample: Steps) -> list[Term]:
    """The effects that the curve would have without its network."""
    terms = requested_terms(slot.curve, data.model, sample, data.grid, slot.component)
    return [term for term in terms if isinstance(term, Effect | StateEffect)]


def prior_variances(slot: Slot, term: Any, sums: Sums, number: int, rows: slice) -> Array:
    """The prior variances of the weights of a stand-in `term`. In the `sums`, it has these `rows` of slot `number`."""
    knots = tf.constant(term.knots)
    is_state = isinstance(term, StateEffect)
    features = np.array(term.at(knots) if is_state else term.features(knots, np.tile(knots[:, None], term.column + 1)))
    features -= features.mean(axis=0)
    normal, learned = features.T @ features, slot.curve.network_effect(term, term.knots)[:, slot.component]
    weights = np.linalg.solve(normal + _RIDGE * np.diag(normal).mean() * np.eye(len(normal)), learned @ features)
    gram, score = sums.term_information[rows, rows], sums.term_score[rows]
    return best_variances(
        gram / sums.dispersion[number], (score + gram @ weights) / sums.dispersion[number], *term.orders
    )
