"""Where outcomes fall among simulated paths, and the density that those give them."""

import numpy as np
from scipy.special import gammaln, logsumexp

from ..parameters import Array

# The degrees of freedom of the Student-t kernel. An outcome beyond all paths must not get a density near zero.
_KERNEL_DF = 4
# The share of paths at each end that is pulled in before their covariance is taken, as they may have none.
_WINSORISED = 0.002
# If so many paths are all whole numbers, the values are counts.
_FEW = 256


def scores(values: Array, outcomes: Array, ties: Array) -> tuple[Array, Array, Array]:
    """The log density, joint pit and pit by column of `outcomes` (rows, columns) among `values` (rows, columns, paths).

    A missing column is left out. `ties` are uniform numbers like the outcomes, which spread the ranks evenly.
    """
    count, missing = values.shape[-1], np.isnan(outcomes)
    points = np.where(missing[..., None], 0.0, np.concatenate([outcomes[..., None], values], -1))
    # Counts, and an outcome that paths share, such as no rain, have a probability in place of a density.
    hits = (points == points[..., :1]).all(axis=1).sum(axis=1) - 1
    is_dense = (hits == 0) & (points[..., 1 : 1 + _FEW] % 1 != 0).any(axis=(1, 2))
    white, log_prob = points, np.log(np.minimum(hits + 0.5, count) / count)
    if is_dense.any():
        rows = slice(None) if is_dense.all() else is_dense
        ordered, edge = np.sort(values[rows]), int(_WINSORISED * count)
        tame = values[rows].clip(ordered[..., edge, None], ordered[..., -1 - edge, None])
        white[rows], log_prob[rows] = _whitened(points[rows], tame, missing[rows])
    pits = np.where(missing, np.nan, _rank(white, ties))
    if outcomes.shape[1] == 1:
        return log_prob, pits[:, 0], pits
    # Fisher's combination of the lower tails, ranked among the paths' own.
    shares = (np.argsort(np.argsort(white, kind="stable")) + 0.5) / (count + 1)
    shares[..., 0] = pits
    return log_prob, _rank(np.where(missing[..., None], 0.0, np.log(shares)).sum(axis=1), ties[:, 0]), pits


def _rank(points: Array, ties: Array) -> Array:
    """The rank of the first point, which is uniform if it is drawn like the others."""
    below, same = ((compare(points, points[..., :1])).sum(axis=-1) for compare in (np.less, np.equal))
    return (below + ties * same) / points.shape[-1]


def _whitened(points: Array, tame: Array, missing: Array) -> tuple[Array, Array]:
    """The points without the mean and covariance of `tame`, and a kernel estimate of the log density at the first."""
    count, size = tame.shape[-1], (~missing).sum(axis=1)
    mean = np.where(missing[..., None], 0.0, tame.mean(axis=-1, keepdims=True))
    errors = np.where(missing[..., None], 0.0, tame - mean)
    covariance = errors @ errors.swapaxes(1, 2) / count
    diagonal = np.einsum("nii->ni", covariance)
    diagonal += 1e-12 * diagonal + 1e-300 + missing
    factor = np.linalg.cholesky(covariance)
    white = np.linalg.inv(factor) @ (points - mean)
    # The kernel has Silverman's variance. The paths are drawn in by as much, so that the density keeps theirs.
    variance = np.minimum((4 / (size + 2) / count) ** (2 / (size + 4)), 0.99)[:, None]
    squares = np.square(white[..., :1] - np.sqrt(1 - variance[..., None]) * white[..., 1:]).sum(axis=1)
    width, half = variance * (_KERNEL_DF - 2), (_KERNEL_DF + size) / 2
    log_mean = logsumexp(-half[:, None] * np.log1p(squares / width), axis=1) - np.log(count)
    constant = gammaln(half) - gammaln(_KERNEL_DF / 2) - size / 2 * np.log(np.pi * width[:, 0])
    return white, log_mean + constant - np.log(np.einsum("nii->ni", factor)).sum(axis=1)
