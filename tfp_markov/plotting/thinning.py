"""Long series cut down to what a screen can show."""

import numpy as np
import pandas as pd

from ..parameters import Array


def thinned(t: Array, x: Array, bins: int = 1500) -> tuple[Array, Array]:
    """A sorted series without its missing values. Of a long one, the lowest and highest value in each bin of time."""
    if len(t) > 4 * bins:
        starts = np.unique(np.searchsorted(t, np.linspace(t[0], t[-1], bins, endpoint=False)))
        x = np.column_stack([np.fmin.reduceat(x, starts), np.fmax.reduceat(x, starts)]).ravel()
        t = np.repeat(t[starts], 2)
    return t[~np.isnan(x)], x[~np.isnan(x)]


def binned(t: Array, x: Array, width: float, start: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The mean time, and the mean, lowest and highest value, in bins of about this width. The last takes the rest."""
    start = t.min() if start is None else start
    bins = np.minimum((t - start) // (width or 1.0), max(round((t.max() - start) / (width or 1.0)) - 1, 0))
    groups = pd.DataFrame({"t": t, "x": np.asarray(x, float)}).groupby(bins)
    mean, low, high = groups["x"].agg(["mean", "min", "max"]).to_numpy().T
    return groups["t"].mean().to_numpy(), mean, low, high


def points(t: Array, x: Array, most: int = 20_000) -> tuple[Array, Array]:
    """Points for a scatter: all of them, or a sample and the extremes."""
    if len(t) <= most:
        return t, x
    if (t[1:] < t[:-1]).any():
        order = np.argsort(t, kind="stable")
        t, x = t[order], x[order]
    sample, extremes = np.random.default_rng(0).integers(len(t), size=most), thinned(t, x, 500)
    return np.append(t[sample], extremes[0]), np.append(x[sample], extremes[1])
