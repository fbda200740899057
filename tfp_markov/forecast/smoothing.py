"""A hidden state at the observed times, given all the data, with a band that allows for uncertain parameters."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..data import Trajectory
from ..data.steps import Steps, inner_blanks, target_rows
from ..distributions.smoother import smoothed
from ..errors import FitError, InputError
from ..interface import HiddenState, Model
from ..parameters import Array
from ..tables import check_level, draw_shifts, with_offsets
from .observations import among, fitted_end, given_or_fitted, joined
from .past import latest_rows
from .revisions import settled

# The smoother runs again for so many opposite pairs of posterior draws, which measure the parameters' part of the band
# to 9%. On long data the pairs take about so many steps in all.
_MOST_PAIRS, _MOST_STEPS = 64, 1 << 13
# There are at least so many pairs, and at least the second number if they add this share to a coordinate's variance.
_FEWEST_PAIRS, _ENOUGH_PAIRS, _MATTERS = 2, 16, 0.1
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
    random, totals, counts = np.random.default_rng(0), [], []
    pairs = 0 if quick and steps.size > _LONG else int(np.clip(_MOST_STEPS // steps.size, _FEWEST_PAIRS, _MOST_PAIRS))
    while pairs > 0 and (shifts := draw_shifts(model, steps.time(0.5), pairs, random)):
        shifts = with_offsets(model, shifts, steps.series, random)
        shifts = {name: np.concatenate([own, -own]) for name, own in shifts.items()}
        totals.append(_total_variance(model, steps, shifts, mean, variance, log_prob))
        counts.append(pairs)
        matters = (totals[0].sum(axis=0) > (1 + _MATTERS) * variance.sum(axis=0)).any()
        pairs = _ENOUGH_PAIRS - sum(counts) if matters else 0
    variance = np.average(totals, 0, counts) if totals else variance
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


def _total_variance(
    model: Model, steps: Steps, shifts: dict[str, Array], mean: Array, variance: Array, log_prob: float
) -> Array:
    """The mean squared error about the `mean`, over parameters with these `shifts` (draws, steps, components).

    Draws come from a Normal approximation, which reaches far beyond the posterior where that is skewed or curved. So
    one that loses more log-likelihood than a true draw could, some three standard deviations of that, is shortened.
    """
    hidden, edf = model._hidden_state(), model.report.effective_weights if model.report else len(shifts)
    assert hidden is not None
    allowed, count = edf + 3 * np.sqrt(edf) + 4, len(next(iter(shifts.values())))
    total, shares, waiting = np.zeros_like(variance), np.ones(count), np.arange(count)
    for _ in range(_ROUNDS):
        left = []
        for batch in np.array_split(waiting, min(1 + len(waiting) * steps.size // _LONG, len(waiting))):
            moved = {name: own[batch] * shares[batch, None, None] for name, own in shifts.items()}
            means, variances, log_probs = _smoothed(hidden, steps, moved)
            errors, lost = variances + (means - mean) ** 2, np.nan_to_num(log_prob - log_probs, nan=np.inf)
            is_kept = (lost < allowed) & np.isfinite(errors).all(axis=(1, 2))
            total += errors[is_kept].sum(axis=0)
            shares[batch] *= np.clip(np.sqrt(allowed / np.maximum(2 * lost, allowed)), _LEAST_SHARE, 0.7)
            left.append(batch[~is_kept])
        if not len(waiting := np.concatenate(left)):
            break
    return (total + len(waiting) * variance) / count


def _smoothed(hidden: HiddenState, steps: Steps, shifts: dict[str, Array]) -> tuple[Array, Array, Array]:
    """Means and variances (draws, rows, h), and log-likelihoods (draws,). Each draw is filtered as further series."""
    count = max(map(len, shifts.values()), default=1)
    copies = steps.take(np.tile(np.arange(steps.size), count)) if count > 1 else steps
    with np.errstate(all="ignore"):
        forward = hidden._forward(copies, {name: own.reshape(copies.size, -1) for name, own in shifts.items()})
        mean, covariance = smoothed(forward)
    shape = count, -1, mean.shape[-1]
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    return mean.reshape(shape), variance.reshape(shape), forward.log_prob.reshape(count, -1).sum(axis=1)
