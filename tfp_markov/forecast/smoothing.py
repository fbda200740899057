"""A hidden state at the observed times, given all the data, with a band that allows for uncertain parameters."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..data import Trajectory
from ..data.steps import Steps, inner_blanks, target_rows
from ..data.withheld import Withheld
from ..distributions.smoother import Forward, smoothed
from ..errors import FitError, InputError
from ..interface import HiddenState, Model
from ..parameters import Array
from ..tables import check_level, draw_shifts, with_offsets
from .noise_share import Shifts, explored, open_levels
from .observations import among, fitted_end, given_or_fitted, joined
from .past import latest_rows
from .revisions import settled

# The smoother runs again for so many opposite pairs of posterior draws, which measure the parameters' part of the band
# to 9%. On long data the pairs take about so many steps in all.
_MOST_PAIRS, _MOST_STEPS = 64, 1 << 13
# There are at least so many pairs, and at least the second number if they add this share to a coordinate's variance.
_FEWEST_PAIRS, _ENOUGH_PAIRS, _MATTERS = 2, 16, 0.1
# Up to so many steps, the share of noise is explored.
_FEW_STEPS = 256
# A quick look at more steps than this takes the parameters as known. The draws are filtered in batches of as many.
_LONG = 1 << 15
# So many times, a draw that the data rule out is drawn in towards the estimate, to at least this share of the way.
_ROUNDS, _LEAST_SHARE = 4, 0.25


def hidden_states(model: Model, data: Any = None, level: float = 0.95) -> pd.DataFrame:
    """Each hidden coordinate at the observed times, given all the data, with columns (name, estimate/lower/upper).

    Rows are indexed by time, or by id and time. `data` replace the fitted rows and those of `update`, which a loaded
    model may lack.
    """
    check_level(level)
    if model._hidden_state() is None:
        raise InputError(
            f"This {type(model).__name__} has no hidden state: its values are the state. If they were measured with "
            "errors, give an SDE observation_noise=tm.Constant()."
        )
    data = _with_updates(model) if data is None else given_or_fitted(model, data)
    names, rows, index, band = paths(model, data, level)
    if data.ids is not None and data.series is not None:
        index = pd.MultiIndex.from_arrays(
            [np.array(data.ids, object)[data.series[rows]], index], names=["id", index.name]
        )
    columns = pd.MultiIndex.from_product([names, ["estimate", "lower", "upper"]])
    return pd.DataFrame(np.stack(band, -1).reshape(len(rows), -1), index, columns)


def _with_updates(model: Model) -> Trajectory:
    """The fitted rows, followed by those that `update` took in."""
    fitted, latest = given_or_fitted(model, None, "hidden_states"), latest_rows(model)
    if latest is None:
        return fitted
    if settled(model) > fitted_end(model):
        raise InputError(
            "hidden_states needs every row, and the saved model no longer holds those of its earlier updates. "
            "Pass all rows as data=."
        )
    return joined(fitted[~among(fitted, latest)], latest)


def paths(
    model: Model, data: Trajectory, level: float, quick: bool = False
) -> tuple[list[str], Array, pd.Index, list[Array]]:
    """The state's names, the rows and times of `_rows`, and the estimate and limits there, each (rows, h).

    If `quick`, the parameters of long data count as known.
    """
    hidden, steps = model._hidden_state(), model.steps(data)
    rows, index = _rows(data, steps)
    assert hidden is not None
    (mean,), (variance,), (log_prob,) = _smoothed(hidden, steps, {})
    if (lost := ~np.isfinite(mean + variance).all(axis=1)).any():
        raise FitError(
            f"The filter of {type(model).__name__} loses the hidden state in the series that starts "
            f"{data.where(int(rows[lost.argmax()]))}. Check its values, or fit the model to these data."
        )
    random, totals, counts, is_explored = np.random.default_rng(0), [], [], False
    pairs = 0 if quick and steps.size > _LONG else int(np.clip(_MOST_STEPS // steps.size, _FEWEST_PAIRS, _MOST_PAIRS))
    while pairs > 0 and (shifts := draw_shifts(model, steps.time(0.5), pairs, random)):
        shifts = with_offsets(model, shifts, steps.series, random)
        shifts = {name: np.concatenate([own, -own]) for name, own in shifts.items()}
        if pairs >= _ENOUGH_PAIRS and (changes := _level_changes(model, steps, shifts, random)):
            shifts, is_explored = {name: own + changes.get(name, 0.0) for name, own in shifts.items()}, True
        totals.append(_errors(model, steps, shifts, mean, variance, log_prob))
        counts.append(pairs)
        matters = (totals[0][1].sum(axis=0) > (1 + _MATTERS) * variance.sum(axis=0)).any()
        pairs = _ENOUGH_PAIRS - sum(counts) if matters else 0
    bias, variance = np.average(totals, 0, counts) if totals else (0.0, variance)
    if is_explored:  # the fitted parameters are then no centre of the posterior
        mean, variance = mean + bias, variance - bias**2
    reach = ndtri((1 + level) / 2) * np.sqrt(np.maximum(variance, 0.0))
    return hidden._state_names, rows, index, [hidden._reported(mean + side * reach) for side in (0, -1, 1)]


def expected_states(model: Model, data: Trajectory) -> tuple[Array, Array]:
    """The times, as numbers, and the estimate of `paths`, without the work of a band."""
    hidden, steps = model._hidden_state(), model.steps(data)
    assert hidden is not None
    return data.axis.numbers(_rows(data, steps)[1]), hidden._reported(_smoothed(hidden, steps, {})[0][0])


def _rows(data: Trajectory, steps: Steps) -> tuple[Array, pd.Index]:
    """The rows of the series that have a step, and their times. A blank of `steps` has the next row's number."""
    targets = np.arange(len(data))[target_rows(data, 1)]
    rows = np.union1d(targets - 1, targets)
    if steps.blanks is None or data.blanks is None:
        return rows, data.index[rows]
    places, ends = inner_blanks(data)
    index = data.axis.index(data.blanks.index[places]).append(data.index[rows]).rename(data.index.name)
    order = np.argsort(rows := np.append(ends, rows), kind="stable")
    return rows[order], index[order]


def _level_changes(model: Model, steps: Steps, shifts: Shifts, random: np.random.Generator) -> Shifts:
    """What takes the levels of `shifts` to their exact posterior, if that differs and the filter is linear."""
    hidden, levels = model._hidden_state(), open_levels(model, shifts)
    assert hidden is not None
    steps = steps if model.fitted is None or isinstance(model.fitted, Withheld) else model.steps(model.fitted)
    if not levels or model._moment_filter() or not model.report or not model.report.steps <= steps.size <= _FEW_STEPS:
        return {}

    def log_prob(moved: Shifts) -> Array:
        return _forward(hidden, steps, {name: own[:, None].repeat(steps.size, 1) for name, own in moved.items()})[1]

    return {
        name: (own - levels[name])[:, None] for name, own in explored(model, steps, levels, log_prob, random).items()
    }


def _errors(model: Model, steps: Steps, shifts: Shifts, mean: Array, variance: Array, log_prob: float) -> Array:
    """The state's mean error about the `mean` and its mean square, under these `shifts` (draws, steps, components).

    Draws come from a Normal approximation, which reaches far beyond the posterior where that is skewed or curved. So
    one that loses more log-likelihood than a true draw could, some three standard deviations of that, is shortened.
    """
    hidden, edf = model._hidden_state(), model.report.effective_weights if model.report else len(shifts)
    assert hidden is not None
    allowed, count = edf + 3 * np.sqrt(edf) + 4, len(next(iter(shifts.values())))
    total, shares, waiting = np.zeros((2, *variance.shape)), np.ones(count), np.arange(count)
    for _ in range(_ROUNDS):
        left = []
        for batch in np.array_split(waiting, min(1 + len(waiting) * steps.size // _LONG, len(waiting))):
            moved = {name: own[batch] * shares[batch, None, None] for name, own in shifts.items()}
            means, variances, log_probs = _smoothed(hidden, steps, moved)
            errors, lost = variances + (means - mean) ** 2, np.nan_to_num(log_prob - log_probs, nan=np.inf)
            is_kept = (lost < allowed) & np.isfinite(errors).all(axis=(1, 2))
            total += (means - mean)[is_kept].sum(axis=0), errors[is_kept].sum(axis=0)
            shares[batch] *= np.clip(np.sqrt(allowed / np.maximum(2 * lost, allowed)), _LEAST_SHARE, 0.7)
            left.append(batch[~is_kept])
        if not len(waiting := np.concatenate(left)):
            break
    total[1] += len(waiting) * variance
    return total / count


def _forward(hidden: HiddenState, steps: Steps, shifts: Shifts) -> tuple[Forward, Array]:
    """The filter of all draws, each as further series, and their log-likelihoods (draws,)."""
    count = max(map(len, shifts.values()), default=1)
    copies = steps.take(np.tile(np.arange(steps.size), count)) if count > 1 else steps
    with np.errstate(all="ignore"):
        forward = hidden._forward(copies, {name: own.reshape(copies.size, -1) for name, own in shifts.items()})
    return forward, forward.log_prob.reshape(count, -1).sum(axis=1)


def _smoothed(hidden: HiddenState, steps: Steps, shifts: Shifts) -> tuple[Array, Array, Array]:
    """Means and variances (draws, rows, h), and log-likelihoods (draws,)."""
    forward, log_probs = _forward(hidden, steps, shifts)
    with np.errstate(all="ignore"):
        mean, covariance = smoothed(forward)
    shape = len(log_probs), -1, mean.shape[-1]
    return mean.reshape(shape), np.diagonal(covariance, axis1=1, axis2=2).reshape(shape), log_probs
