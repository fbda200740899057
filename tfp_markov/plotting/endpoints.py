"""The picture of two models' states at the last time."""

from typing import Any

import numpy as np

from ..summary.endpoints import Endpoints
from .canvas import BLUE, INK, Target, drawing, label, legend, short


def plot_endpoints(endpoints: Endpoints, path: Target = None) -> Any:
    """A Matplotlib figure of the two histograms and the QQ plot, saved to `path` if one is given."""
    values = np.sort(endpoints.samples.to_numpy(), axis=0)
    first, second = (short(str(name), 16) for name in endpoints.samples)
    state = f"{endpoints.coordinate}(T)"
    edges = np.histogram_bin_edges(values, int(np.clip(np.sqrt(len(values)), 5, 60)))
    with drawing(path, f"{state} on {len(values):,} paths with shared noise", 0, 2) as canvas:
        histogram, qq = canvas.small
        bars = histogram.hist(values[:, 0], edges, color=INK, alpha=0.25)[2][0]
        outline = histogram.hist(values[:, 1], edges, histtype="step", color=BLUE, linewidth=1.4)[2][0]
        legend(histogram, [(bars, first), (outline, second)])
        histogram.set(xlabel=short(state), ylabel="paths", title="Histogram")
        qq.plot(edges[[0, -1]], edges[[0, -1]], color=INK, linewidth=0.7)
        shown = np.linspace(0, len(values) - 1, min(len(values), 2000)).round().astype(int)
        qq.plot(*values[shown].T, "o", color=BLUE, markersize=2.5, mew=0)
        qq.set(xlabel=f"quantiles: {first}", ylabel=label(f"quantiles: {second}"))
        qq.set_title(f"QQ plot, Kolmogorov-Smirnov distance {endpoints.distance:.3f}")
    return canvas.figure
