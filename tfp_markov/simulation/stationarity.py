"""Keeps draws of an autoregression's coefficients stationary, unless the data show growth.

A Normal posterior reaches beyond a unit root, and over a long horizon one such path outweighs all the others.
"""

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..interface import Model
from ..parameters import Array

# A draw that is not stationary moves towards one that is, until one of these shares of the distance is left, or none.
_SHARES = np.array([0.75, 0.5, 0.25])
# The data show growth where fewer draws than this are stationary: the 95% interval then lies beyond the unit root.
_FEWEST = 0.025
# The tests take about so many operations for each step. Coefficients move slowly, so one test may serve several steps.
_OPERATIONS = 1e6


def is_stationary(phi: Array) -> Array:
    """For coefficients (order, ...): whether all partial autocorrelations, by Levinson's recursion, lie within ±1."""
    # Single precision halves the time, and can misjudge only draws at the very edge.
    phi, inside, divisor = phi.astype(np.float32), np.ones(phi.shape[1:], bool), np.ones(phi.shape[1:], np.float32)
    for order in reversed(range(len(phi))):
        inside &= np.abs(phi[order]) < divisor
        last, rest = np.where(inside, phi[order] / divisor, 0.0), phi[:order]
        rest += last * rest[::-1]
        divisor *= 1 - last**2
    return inside


def restrained(
    model: Model, steps: Steps, shifts: dict[str, Array], origins: int, expected: dict[str, Array]
) -> dict[str, Array]:
    """The `shifts` (draws, steps, 1) with stationary coefficients. They scatter around zero or `expected` (steps,).

    The other parameters follow by their regression on the coefficients, since they may trade off against them.
    """
    if (lags := model._lags()) is None or not (names := [name for name in lags.weights if name in shifts]):
        return shifts
    weights, curves = np.array(list(lags.weights.values())), [model.parameter_curves[name] for name in names]
    others, draws = [name for name in shifts if name not in names], len(shifts[names[0]])
    stride = 1 + int(draws * model.order**2 / _OPERATIONS)
    tested = np.arange(steps.size)
    tested = tested // (origins * stride) * origins * stride + tested % origins
    if all(curve.is_flat and not curve.random_effect for curve in curves):
        tested *= 0
    tested, spread = np.unique(tested, return_inverse=True)
    coefficients = _coefficients(model, steps.take(tested), names)

    def passes(own: Array, rows: Array) -> Array:
        """For shifts (n, names) at these n of the tested steps."""
        values = coefficients[:, rows]
        for name, curve, shift in zip(names, curves, own.T):
            number = list(lags.weights).index(name)
            values[number] = np.asarray(curve.constraint.forward(tf.constant(values[number] + shift)))
        return is_stationary(weights.T @ values)

    drawn = np.concatenate([shifts[name][:, tested] for name in names], -1).swapaxes(0, 1)
    rows, anchor = np.arange(len(tested)), np.transpose([expected.get(n, np.zeros(steps.size))[tested] for n in names])
    passed = passes(np.hstack([drawn, anchor[:, None]]).reshape(-1, len(names)), rows.repeat(draws + 1))
    fine, is_central = passed.reshape(len(rows), -1)[:, :-1], passed[draws :: draws + 1]
    if fine.all():
        return shifts
    anchor[~is_central] = (np.einsum("sd,sdn->sn", fine, drawn) / np.maximum(fine.sum(1), 1)[:, None])[~is_central]
    moving, kept = ~fine & (is_central | (fine.mean(axis=1) >= _FEWEST))[:, None], np.ones(fine.shape)
    rows = moving.nonzero()[0]
    trials = anchor[rows] + _SHARES[:, None, None] * (drawn[moving] - anchor[rows])
    passed = passes(trials.reshape(-1, len(names)), np.tile(rows, len(_SHARES))).reshape(len(_SHARES), -1)
    kept[moving] = (_SHARES[:, None] * passed).max(axis=0)
    drawn, rest = (np.concatenate([shifts[name] for name in own], -1).swapaxes(0, 1) for own in (names, names + others))
    moves = (kept[spread, :, None] - 1) * (drawn - anchor[spread, None])
    centred = drawn - drawn.mean(axis=1, keepdims=True)
    slopes = np.linalg.pinv(centred.mT @ centred, hermitian=True) @ (centred.mT @ rest)
    slopes[..., : len(names)] = np.eye(len(names))
    return dict(zip(names + others, (rest + moves @ slopes).T[..., None]))


def recentred(model: Model, steps: Steps, shifts: dict[str, Array]) -> dict[str, Array]:
    """The `shifts` with those of the level that the lags are measured from on the ridge of the likelihood.

    The posterior is Normal in the intercept, which is that level times 1 less the coefficients. Near a unit root the
    level is all but unknown, and its error times that of the coefficients would be a drift that the data rule out.
    """
    if (lags := model._lags()) is None or lags.centre not in shifts:
        return shifts
    pull = 1 - _coefficients(model, steps, []).sum(axis=0)[:, None]
    drawn = pull - sum(shifts.get(name, 0.0) for name in lags.weights)
    return shifts | {lags.centre: shifts[lags.centre] * np.divide(pull, drawn, np.ones_like(drawn), where=drawn != 0)}


def _coefficients(model: Model, steps: Steps, unconstrained: list[str]) -> Array:
    """Their values (coefficients, steps), those of some on the `unconstrained` scale."""
    lags, place = model._lags(), (tf.constant(steps.t), steps.covariates, steps.series)
    assert lags is not None
    curves = {name: model.parameter_curves[name] for name in lags.weights}
    return np.array([(c.unconstrained if n in unconstrained else c.value)(*place) for n, c in curves.items()])[..., 0]
