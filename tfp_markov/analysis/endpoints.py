"""Compares two models by the distribution of the state at the last time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from ..errors import InputError
from ..parameters import Array
from ..simulation import simulate


@dataclass(frozen=True, repr=False)
class Endpoints:
    """Two samples of X(T) that share their noise, as the columns of `samples`.

    `distance` is their Kolmogorov-Smirnov statistic. Shared noise makes it precise, but no test. `p_value` therefore
    comes from a third sample with noise of its own, and tests whether the two distributions are the same.
    """

    samples: pd.DataFrame
    distance: float
    p_value: float | None
    coordinate: str = "X"

    @property
    def table(self) -> pd.DataFrame:
        return self.samples.agg(["mean", "std"]).rename({"std": "sd"})

    def __repr__(self) -> str:
        lines = [
            f"{self.coordinate}(T) on {len(self.samples):,} paths",
            self.table.to_string(float_format="{:#.4g}".format),
            f"Kolmogorov-Smirnov distance, with shared noise: {self.distance:.3f}",
        ]
        if self.p_value is not None:
            lines.append(f"p-value of equal distributions, with independent noise: {self.p_value:.2g}")
        return "\n".join(lines)

    def plot(self) -> Any:
        """A matplotlib figure with the two histograms and the QQ plot."""
        from matplotlib.figure import Figure

        figure = Figure((9, 3.6), layout="constrained")
        histogram, qq = figure.subplots(1, 2)
        values, plain = self.samples.to_numpy(), {"parse_math": False}
        first, second = self.samples.columns
        edges = np.histogram_bin_edges(values, int(np.clip(np.sqrt(len(values)), 5, 60)))
        bars = histogram.hist(values[:, 0], edges, color="0.78")[2][0]
        outline = histogram.hist(values[:, 1], edges, histtype="step", color="C0", linewidth=1.5)[2][0]
        for text in histogram.legend([bars, outline], [first, second], frameon=False).get_texts():
            text.set(**plain)
        histogram.set_xlabel(f"{self.coordinate}(T)", **plain)
        histogram.set(ylabel="paths", title="The state at the last time")
        qq.plot(edges[[0, -1]], edges[[0, -1]], color="0.6", linewidth=1)
        qq.plot(*np.sort(values, axis=0).T, ".", markersize=3)
        qq.set_xlabel(f"quantiles: {first}", **plain)
        qq.set_ylabel(f"quantiles: {second}", **plain)
        qq.set_title(f"QQ plot, KS distance {self.distance:.3f}")
        return figure


def compare_endpoints(
    first: Any,
    second: Any,
    t: Any,
    x0: Any = None,
    paths: int = 1000,
    seed: int | None = 0,
    *,
    substeps: int = 1,
    names: Sequence[str] = ("first", "second"),
    coordinate: int = 0,
    p_value: bool = True,
) -> Endpoints:
    """Simulates both models over the times `t` from `x0`, and compares one `coordinate` of their last states."""
    if len(names) != 2 or names[0] == names[1]:
        raise InputError(f"names must be two different labels, but it is {names!r}.")
    shared, independent = map(int, np.random.SeedSequence(seed).generate_state(2, np.uint64))

    def ends(model: Any, seed: int) -> Array:
        last = simulate(model, t, x0, paths, seed, substeps=substeps)[:, -1].reshape(paths, -1)
        if coordinate not in range(last.shape[1]):
            raise InputError(f"coordinate must be from 0 to {last.shape[1] - 1}, but it is {coordinate!r}.")
        return last[:, coordinate].copy()

    ours, theirs = ends(first, shared), ends(second, shared)
    return Endpoints(
        pd.DataFrame(dict(zip(names, (ours, theirs)))),
        float(ks_2samp(ours, theirs, method="asymp").statistic),
        float(ks_2samp(ours, ends(second, independent)).pvalue) if p_value else None,
        "X" if len(first.columns) == 1 else f"X[{first.columns[coordinate]}]",
    )
