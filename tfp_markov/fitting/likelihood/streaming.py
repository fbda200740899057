"""The steps of data that are not held in memory."""

from collections.abc import Iterator

import numpy as np

from ...data.steps import Steps, target_rows
from ...data.stream import Stream, Survey
from ...interface import Model
from .source import CHUNK, Source

_SAMPLE = 1 << 14


class StreamSource(Source):
    """Steps that are read anew for each pass. Only a sample of them is kept."""

    resident = False

    def __init__(self, model: Model, survey: Survey) -> None:
        self.model, self.survey, self.whole = model, survey, False
        self.weight = self.size = int(np.maximum(survey.counts - model.order, 0).sum())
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


def read_steps(model: Model, stream: Stream, checksums: list[int] | None = None) -> Iterator[Steps]:
    """The model's steps batch by batch, with those from one batch to the next."""
    for part in stream.parts(model.order, checksums):
        if len(part.t[target_rows(part, model.order)]):
            yield model.steps(part)
