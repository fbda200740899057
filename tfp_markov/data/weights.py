"""The weights of observations in a fit."""

from typing import Any

import numpy as np

from ..errors import InputError
from .steps import Steps, target_numbers
from .trajectory import Trajectory


def checked_weights(given: Any, counts: tuple[int, ...]) -> np.ndarray:
    """`sample_weight` as numbers, of which there must be one of `counts`."""
    weights = np.asarray(given)
    if weights.dtype.kind not in "biuf" or weights.shape not in [(count,) for count in counts]:
        raise InputError(
            f"sample_weight takes {' or '.join(f'{count:,}' for count in dict.fromkeys(counts))} numbers, one for "
            f"each observation or step, but it has the shape {weights.shape} and the type {weights.dtype}."
        )
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = int(valid.argmin())
        raise InputError(f"sample_weight is {weights[row]} at position {row}. Give finite weights of at least 0.")
    return weights.astype(float)


def row_weights(given: Any, data: Trajectory, order: int, as_built: bool) -> np.ndarray:
    """The weight of each row of `data`, which is that of the step that ends in it.

    There may be one for each step, or for each row: of the trajectory or, if it was just `built`, of the user's arrays.
    """
    targets = target_numbers(data, order)
    rows = len(data) + data.dropped * as_built
    weights = checked_weights(given, (rows, len(targets)))
    if len(weights) == rows:
        return weights[np.asarray(data._rows)] if as_built else weights
    return np.bincount(targets, weights, len(data))


def weighted(steps: Steps, weights: np.ndarray, keep_all: bool) -> Steps:
    """The steps with these `weights`, without those of weight 0 unless a filter needs to `keep_all`.

    The weights are scaled to add up to Kish's effective sample size, so that only their ratios matter.
    """
    if np.count_nonzero(weights) < 2:
        raise InputError("sample_weight leaves fewer than two steps. Give more of them a weight above 0.")
    weights = weights / weights.max()
    steps = steps._replace(weight=weights * weights.sum() / (weights @ weights))
    steps = steps if keep_all else steps.take(weights > 0)
    return steps if np.ptp(steps.weight) else steps._replace(weight=None)
