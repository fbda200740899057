"""The steps of data that are not held in memory."""

from collections.abc import Iterator

import numpy as np

from ...data.steps import Steps, target_rows
from ...data.stream import Stream, Survey
from ...interface import Model
from .source import Source, moves_of

_SAMPLE = 1 << 14


class StreamSource(Source):
    """Steps that are read anew for each pass. Only a sample of them is kept."""

    resident = False

    def __init__(self, model: Model, survey: Survey) -> None:
        self.model, self.survey, self.whole = model, survey, False
        size = int(np.maximum(survey.counts - model.order, 0).sum())
        wanted, start, parts = np.linspace(0, size - 1, min(size, _SAMPLE)).astype(int), 0, []
        # The fields that some batch has. All chunks must have them.
        self._masked, self._spanned = survey.has_gaps, False
        for given in read_steps(model, survey.stream, survey.checksums):
            self._record(model, moves := moves_of(model, given))
            steps = moves.steps
            self._masked |= steps.observed is not None
            self._spanned |= steps.span is not None
            parts.append(steps.take(wanted[(wanted >= start) & (wanted < start + steps.size)] - start))
            start += steps.size
        self.weight = self.size = start
        self._sample = Source(Steps.joined(map(self._completed, parts)))

    def chunks(self, size: int) -> Iterator[Steps]:
        for steps in read_steps(self.model, self.survey.stream, self.survey.checksums):
            yield from self._completed(moves_of(self.model, steps).steps).chunks(size)

    def _completed(self, steps: Steps) -> Steps:
        observed = ~np.isnan(steps.y) if self._masked and steps.observed is None else steps.observed
        return steps._replace(observed=observed, span=steps.dt if self._spanned and steps.span is None else steps.span)

    def sample(self, count: int) -> Steps:
        return self._sample.sample(count)


def read_steps(model: Model, stream: Stream, checksums: list[int] | None = None) -> Iterator[Steps]:
    """The model's steps batch by batch, with those from one batch to the next."""
    for part in stream.parts(model.order, checksums):
        if len(part.t[target_rows(part, model.order)]):
            yield model.steps(part)
