"""The built-in models by name, and those among them that suit some data."""

import re
from typing import Any

import numpy as np

from .. import models as built_in
from ..curves import Constant, Varying
from ..data import as_trajectory
from ..errors import InputError
from ..models import MarkovModel
from ..parameters import Array

_MOST_CATEGORIES = 12
_FEWEST = 8


def command_name(family: type) -> str:
    """The name of a class of models in the command, such as "black-scholes"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", family.__name__).lower()


MODELS: dict[str, type[MarkovModel]] = {
    command_name(family): family
    for _, family in sorted(vars(built_in).items())
    if isinstance(family, type) and family not in (MarkovModel, built_in.SDE)
}


def candidates(data: Any) -> list[MarkovModel]:
    """The built-in models that suit the data, unfitted, with Normal and with Student-t noise."""
    data = as_trajectory(data)
    if len(data) < _FEWEST:
        raise InputError(
            f"Choosing a model takes at least {_FEWEST} observations, but there are {len(data)}. "
            "Supply more data, or name the model."
        )
    changes = np.diff(data.x.reshape(len(data), -1), axis=0)
    within = np.ones(len(changes), bool) if data.series is None else np.diff(data.series) == 0
    families: list[type[MarkovModel]] = [built_in.Regression]
    others: list[MarkovModel] = []
    seasonal: list[type[MarkovModel]] = []
    if within.any() and np.diff(data.t)[within].all():
        others = _discrete_candidates(data.x)
        if others and len(np.unique(data.x)) <= (_MOST_CATEGORIES if data.x.min() >= 0 else 3):
            return others
        # Signs are robust to outliers. Moves of independent values reverse 2 times in 3, and those of a walk 1 in 2.
        signs = np.nan_to_num(np.sign(changes[within]))
        pairs = signs[1:] * signs[:-1]
        reversals = (pairs < 0).sum(axis=0) / np.maximum((pairs != 0).sum(axis=0), 1)
        doubt = 1 / np.sqrt(len(signs))
        families = [built_in.BrownianMotion, built_in.OrnsteinUhlenbeck]
        seasonal = families.copy() if data.dimension == 1 and _has_rhythm(signs[:, 0]) else []
        # Map coordinates are positive too, but change so little that their logarithms add nothing.
        growth = np.nanmax(data.x, axis=0) > 1.05 * np.nanmin(data.x, axis=0)
        if np.nanmin(data.x) > 0 and (data.dimension == 1 or growth.any()):
            families += [built_in.BlackScholes, *([built_in.CoxIngersollRoss] if data.dimension == 1 else [])]
        elif data.dimension == 1 and 0.05 < np.mean(data.x < 0) < 0.95:
            families.append(built_in.ThresholdDiffusion)
        if reversals.max() > 0.6 - doubt or len(signs) < 100:
            families.append(built_in.Regression)
        # The Kalman filter is slow, so a lone column must be as smooth as a track to earn it.
        if reversals.max() < (0.2 if data.dimension == 1 else 0.44) - doubt:
            others.append(built_in.IntegratedOrnsteinUhlenbeck())
    return [
        family(noise=noise, **({"mu": Varying()} if family in seasonal else {}))
        for family in families
        for noise in ("normal", "student")
    ] + others


def _has_rhythm(signs: Array) -> bool:
    """Whether the direction of the moves comes back after some lag, as that of power prices does each day."""
    signs = signs[:100_000] - signs[:100_000].mean()
    sums = np.fft.irfft(np.abs(np.fft.rfft(signs, 2 * len(signs))) ** 2)[: len(signs) // 4]
    if len(sums) < 3 or not sums[0] > 0:
        return False
    # A smooth track's moves are related too, but ever less, with no peak after a dip.
    related = sums[1:] / sums[0]
    peaks = np.minimum(related, (related - np.minimum.accumulate(related)) / 2)
    return bool(peaks.max() > 0.1 + 4 / np.sqrt(len(signs)))


def _discrete_candidates(values: Array) -> list[MarkovModel]:
    if values.ndim > 1 or (values % 1).any():
        return []
    states, found = np.unique(values), list[MarkovModel]()
    if 2 <= len(states) <= _MOST_CATEGORIES:
        found.append(built_in.MarkovChain(None if len(states) <= 4 else Constant(), states=states.tolist()))
    if states[0] >= 0 and len(states) > 2:
        for family in (built_in.PoissonProcess, built_in.NegativeBinomialProcess):
            found += [family(), family(contagion=Constant())]
    return found
