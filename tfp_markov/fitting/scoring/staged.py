"""Many correlated columns are fitted in two stages: each column's own parameters, and then their correlations.

Strong correlations tie all the curves together, so that taking turns among them would creep. Apart from each other
they are nearly independent, and both stages are consistent.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ... import transitions
from ...curves import Curve, Held, Learned, Varying, as_curve
from ...interface import Model
from ...parameters import Correlation
from ..likelihood.source import Source
from ..report import FitReport
from .estimator import Estimator

_FEWEST_PAIRS = 6


def estimator_for(model: Model, source: Source) -> "Estimator | TwoStages":
    curves = model.parameter_curves.values()
    pairs = [
        curve for curve in curves if isinstance(curve.constraint, Correlation) and len(curve.labels) >= _FEWEST_PAIRS
    ]
    if len(pairs) == 1 and any(isinstance(curve, Varying) for curve in curves if curve is not pairs[0]):
        return TwoStages(model, source, pairs[0])
    return Estimator(model, source)


class TwoStages:
    """An estimator like any other to the training loop."""

    def __init__(self, model: Model, source: Source, correlation: Curve) -> None:
        self.model, self.source, self.correlation = model, source, correlation
        self.provisional = True

    def __iter__(self) -> Iterator[float]:
        name, curves = self.correlation.parameter, self.model.parameter_curves
        none = as_curve(0.0, name, self.correlation.constraint)
        none.bind(self.model.columns)
        self.stand_ins: dict[str, Curve] = {name: none}
        yield from self._run()
        with self._swapped():
            self.margins = self.estimator.publish()
        # The tails belong to the joint distribution, so they are learned again.
        own = [
            c
            for c in curves.values()
            if isinstance(c, Learned) and c is not self.correlation and not c.constraint.prior
        ]
        self.stand_ins = {curve.parameter: Held(curve) for curve in own}
        if any(isinstance(curve, Learned) and key not in self.stand_ins for key, curve in curves.items()):
            for loss in self._run():
                self.provisional = self.estimator.provisional
                yield loss
        else:
            self.provisional, self.stand_ins = False, {}
            log_likelihood = sum(transitions.log_probs(self.model, steps).sum() for steps in self.source)
            self.margins = replace(self.margins, steps=self.source.size, log_likelihood=float(log_likelihood))
            yield -log_likelihood / self.source.size

    def publish(self) -> FitReport:
        if not self.stand_ins:
            return self.margins
        with self._swapped():
            joint = self.estimator.publish()
        weights = joint.effective_weights + self.margins.effective_weights
        return replace(joint, effective_weights=weights, complexity=joint.complexity + self.margins.complexity)

    def _run(self) -> Iterator[float]:
        with self._swapped():
            self.estimator = Estimator(self.model, self.source)
        rounds = iter(self.estimator)
        while True:
            with self._swapped():
                if (loss := next(rounds, None)) is None:
                    return
            yield loss

    @contextmanager
    def _swapped(self) -> Iterator[None]:
        """The model with the stand-ins for its curves. Keras must not track them, so its hooks are bypassed."""
        curves = self.model.parameter_curves
        vars(self.model)["parameter_curves"] = {key: self.stand_ins.get(key, curve) for key, curve in curves.items()}
        try:
            yield
        finally:
            vars(self.model)["parameter_curves"] = curves
