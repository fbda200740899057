"""Intervals of mixtures of Normal distributions."""

import numpy as np
from scipy.special import ndtr, ndtri

from ...parameters import Array

# The level at which a mixture is matched, and the bisections that find its interval to a millionth.
_LEVEL, _BISECTIONS = 0.95, 20


def covering_variance(shares: Array, means: Array, variances: Array) -> Array:
    """The variance (...) of a Normal about zero whose 95% interval holds 95% of a mixture.

    That has `shares` (components,), and `means` and `variances` (..., components).
    """
    sd, z = np.sqrt(variances) + 1e-150, ndtri((1 + _LEVEL) / 2)
    low, high = np.log(z * sd.min(axis=-1)), np.log((np.abs(means) + z * sd).max(axis=-1))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        width = np.exp(middle)[..., None]
        enough = (ndtr((width - means) / sd) - ndtr((-width - means) / sd)) @ shares > _LEVEL
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return (np.exp(high) / z) ** 2
