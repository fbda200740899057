"""A quick guess at whether a curve is smooth or rough, from Whittle's likelihood of its cosine transform.

It takes the cells to be even and alike. Each cosine is then an eigenvector of every prior, so none is factorised.
"""

import numpy as np
from scipy.fft import dct

from .working import WorkingCurve

_BANDS = 48
# The powers of Matérn spectra: the rough prior's, Matérn-3/2, and one that is close to a squared exponential.
_POWERS = np.array([1, 2, 6])[:, None, None, None]
# The frequencies at which signal equals noise, in degrees of freedom, and below which it levels off, in those.
_CUTOFFS, _KNEES = 2 ** np.linspace(-2.5, 1.5, 13)[:, None, None], np.geomspace(0.02, 3, 10)[:, None]


def smooth_lead(working: WorkingCurve, edf: float) -> float:
    """About the log Bayes factor of smooth priors against rough ones, of which the best leaves `edf`."""
    cells, noise = len(working.grid), working.dispersion * np.mean(1 / working.information)
    squares = dct(working.values + working.score / working.information, norm="ortho") ** 2 / noise
    starts = np.unique(np.geomspace(1, cells, _BANDS, endpoint=False).astype(int))
    counts = np.diff(starts, append=cells)
    orders = starts + (counts - 1) / 2
    # What a Markov chain does within a cell is folded into the frequencies that the cells resolve.
    frequencies = np.where(_POWERS == 1, 2 * cells / np.pi * np.sin(np.pi / 2 * orders / cells), orders)
    variances = 1 + ((_KNEES**2 + 1) / (_KNEES**2 + (frequencies / (edf * _CUTOFFS)) ** 2)) ** _POWERS
    deviances = np.log(variances) @ counts + (1 / variances) @ np.add.reduceat(squares, starts)
    rough, *smooth = np.logaddexp.reduce(-deviances.reshape(len(_POWERS), -1) / 2, axis=1)
    return float(max(smooth) - rough)
