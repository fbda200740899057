"""The steps of data that are not held in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...data import Trajectory
from ...data.datasets import as_data
from ...data.steps import Steps, target_rows
from ...data.stream import Stream, Survey
from ..likelihood.source import CHUNK, Source
from . import gradient, objective

_SAMPLE = 1 << 14


class StreamSource(Source):
    """Steps that are read anew for each pass. Only a sample of them is kept."""

    resident = False

    def __init__(self, model: Any, survey: Survey) -> None:
        self.model, self.survey, self.whole = model, survey, False
        self.size = int(np.maximum(survey.counts - model.order, 0).sum())
        wanted, start, parts = np.linspace(0, self.size - 1, min(self.size, _SAMPLE)).astype(int), 0, []
        for steps in self:
            parts.append(steps.take(wanted[(wanted >= start) & (wanted < start + steps.size)] - start))
            start += steps.size
        self._sample = Source(Steps.joined(parts))

    def __iter__(self) -> Iterator[Steps]:
        for steps in read_steps(self.model, self.survey.stream, self.survey.checksums):
            if self.survey.has_gaps:  # all chunks must have the same fields
                steps = steps._replace(observed=~np.isnan(steps.y))
            yield from steps.chunks(CHUNK)

    def sample(self, count: int) -> Steps:
        return self._sample.sample(count)


def surveyed(model: Any, data: Trajectory | Stream) -> tuple[Trajectory, Survey | None]:
    """The data that the model is to keep, with a survey if they can be streamed. Otherwise they are collected."""
    if isinstance(data, Stream) and not model.has_memory and not gradient.is_used(model):
        survey = data.survey()
        # A filter bridges missing coordinates, and it reads a series whole.
        if not (survey.has_gaps and model.order):
            return survey.tail, survey
    data = as_data(data)
    # Another model's tail is fitted as the rows that it holds.
    return data[:] if data.skipped else data, None


def measure(model: Any, data: Trajectory | Stream) -> dict[str, float]:
    """`objective.measure` for data that may be a stream."""
    if isinstance(data, Stream) and not model.has_memory:
        try:
            return objective.measure(model, _without_gaps(read_steps(model, data)))
        except _Gaps:
            pass
    return objective.measure(model, model.steps(data))


class _Gaps(Exception):
    """Coordinates are missing, so the steps depend on all earlier ones."""


def _without_gaps(parts: Iterator[Steps]) -> Iterator[Steps]:
    for steps in parts:
        if steps.known is not None:
            raise _Gaps
        yield steps


def read_steps(model: Any, stream: Stream, checksums: list[int] | None = None) -> Iterator[Steps]:
    """The model's steps batch by batch, with those from one batch to the next."""
    for part in stream.parts(model.order, checksums):
        if len(part.t[target_rows(part, model.order)]):
            yield model.steps(part)
