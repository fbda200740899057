"""A test of the hypothesis that a curve is constant in time."""

import numpy as np
from scipy.special import chdtrc

from ...parameters import Array
from .algebra import inverse_root
from .priors import cosines

# With Normal scores the rule is exact to a tenth. Those of counts, jumps and short series need more room, so the
# odds of the p-value are multiplied by this.
_MARGIN = 1.5


def smooth_test(
    values: Array, score: Array, information: Array, dispersion: float, steps: float, coupling: Array | None = None
) -> float:
    """The p-value of Neyman's smooth tests of 1, 2, 4, ... cosines, joined by the Cauchy rule of Liu and Xie (2020)."""
    position = (np.cumsum(information) - information / 2) / information.sum()
    count = int(np.clip(min(len(position) / 3, steps / 10), 1, 64))
    basis = cosines(np.pi * position, count).T
    weighed = basis * information[:, None] if coupling is None else coupling @ basis
    centred = values - information @ values / information.sum()
    response = (score @ basis + centred @ weighed) / np.sqrt(dispersion)
    # The other parameters are held. Letting a rate of reversion adapt would bias the test, as it does its estimate.
    statistics = np.cumsum(np.square(response @ inverse_root(basis.T @ weighed))[1:])
    sizes = 2 ** np.arange(int(np.log2(count)) + 1)
    p_values = np.clip(chdtrc(sizes, statistics[sizes - 1]), 1e-300, 1 - 1e-3)
    joined = np.arctan2(1, np.mean(1 / np.tan(np.pi * p_values))) / np.pi
    return float(_MARGIN * joined / (1 + (_MARGIN - 1) * joined))
