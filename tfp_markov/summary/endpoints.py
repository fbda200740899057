"""Compares two models by the distribution of the state at the last time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from ..errors import InputError
from ..interface import Model
from ..parameters import Array
from ..simulation import simulate
from .display import Printable, Section


@dataclass(frozen=True, repr=False)
class Endpoints(Printable):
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

    def sections(self) -> list[Section]:
        sentences = [f"The Kolmogorov-Smirnov distance, with shared noise, is {self.distance:.3f}."]
        if self.p_value is not None:
            sentences.append(f"With independent noise, the test of equal distributions has p = {self.p_value:.2g}.")
        section = Section.from_frame(f"{self.coordinate}(T) on {len(self.samples):,} paths", self.table, sentences)
        return [replace(section, header=["", *map(str, self.samples)])]  # the user's names, as they were given


def compare_endpoints(
    first: Model,
    second: Model,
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

    def ends(model: Model, seed: int) -> Array:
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
