"""The default estimator. It reads a model and returns a posterior, which the caller may install."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ...curves import Curve, Held, Learned, Varying, as_curve
from ...curves.base import view
from ...interface import Model, on_features, with_role
from ...parameters import Correlation
from ..likelihood import coarseness
from ..likelihood.data_pass import DataPass
from ..likelihood.source import Source, log_likelihood
from ..report import Posterior
from ..smoothing.algebra import small_algebra
from . import additive, rivals, stages, volatility
from .posterior import posterior

# From four columns on, the margins and the correlations are fitted apart.
_FEWEST_PAIRS = 6


class Round(NamedTuple):
    """A fit so far: its mean negative log-likelihood per step, and a function that works out its posterior.

    That is None while the curves are only pilots. The last round always has one.
    """

    loss: float
    posterior: Callable[[], Posterior] | None


def estimate(model: Model, source: Source) -> Posterior:
    """The posterior of the model's learned parameters."""
    last = deque(rounds(model, source), maxlen=1)[0]
    assert last.posterior
    return last.posterior()


def rounds(model: Model, source: Source) -> Iterator[Round]:
    """The fit, stage by stage."""
    curves = model.parameter_curves.values()
    if on_features(model) and any(isinstance(curve, Varying) for curve in curves):
        return _on_features(model, source)
    pairs = [curve for curve in curves if isinstance(curve.constraint, Correlation) and curve.labels]
    if len(pairs) != 1 or not any(isinstance(curve, Varying) for curve in curves if curve is not pairs[0]):
        return _jointly(model, source)
    apart = partial(_margins_first, model, source, pairs[0])
    return apart() if len(pairs[0].labels) >= _FEWEST_PAIRS else _jointly(model, source, partial(apart, rough=True))


def _on_features(model: Model, source: Source) -> Iterator[Round]:
    with small_algebra():
        fits = list(additive.fits(stages.fit_constants(DataPass.of(model, source))))
    return (Round(-fit.local.log_prob / source.weight, partial(additive.posterior, fit)) for fit in fits)


def _jointly(
    model: Model,
    source: Source,
    if_rough: Callable[[], Iterator[Round]] | None = None,
    guesses: Mapping[str, Any] | None = None,
) -> Iterator[Round]:
    """All parameters at once. If a scale turns out to be rough, it gives way to `if_rough`."""
    with small_algebra():
        state = start = stages.fit_constants(DataPass.of(model, source), guesses)
    first, rest = stages.following(state)
    for number, stage in enumerate([*first, *rest]):
        with small_algebra():
            before, state = state, stage(state)
        if if_rough and number < len(first) and volatility.looks_random(state):
            yield from if_rough()
            return
        # A state is reported when it is left, so that stages which change nothing add no round.
        if state is not before:
            yield Round(before.loss, partial(posterior, before) if first and number >= len(first) else None)
    # Curves can show steps to be coarse that seemed fine under constants, and so can a rival's levels.
    if not (rest and coarseness.refine(state.data, state.point)):
        last, (state, result) = state, rivals.best(start, state)
        if state is last or not coarseness.refine(state.data, state.point):
            yield Round(state.loss, lambda: result)
            return
    yield from _jointly(model, source, if_rough, coarseness.levels(state.data, state.point))


def _margins_first(model: Model, source: Source, correlation: Curve, rough: bool = False) -> Iterator[Round]:
    """Fits each column's own parameters as if the columns were independent, and then the rest given those.

    Strong correlations tie all the curves together, so that backfitting would creep. Both stages are consistent.
    And `rough` scales have independent priors, so together they would be charged twice for each move that they share.
    """
    curves, none = dict(model.parameter_curves), as_curve(0.0, correlation.parameter, correlation.constraint)
    none.bind(model.columns)
    alone, normal = view(model, parameter_curves=curves | {correlation.parameter: none}), None
    if model.noise not in (None, "normal"):
        # Beside rough scales, tails that all columns share would take the place of the volatility that they share.
        tails = [name for name in with_role(model, "shape") if curves[name].constraint.prior]
        others = {name: curve for name, curve in alone.parameter_curves.items() if name not in tails}
        normal = partial(_jointly, view(alone, noise="normal", parameter_curves=others), source)
    for last in normal() if rough and normal else _jointly(alone, source, normal):
        yield Round(last.loss, None)
    assert last.posterior
    margins = last.posterior()
    # The tails belong to the joint distribution, so they are learned again.
    for name, curve in curves.items():
        if isinstance(curve, Learned) and name in margins.estimates and not curve.constraint.prior:
            curves[name] = Held(curve.at_estimates(margins.estimates[name]))
    held = view(model, parameter_curves=curves)

    def joined(second: Callable[[], Posterior]) -> Posterior:
        rest = second()
        edf = margins.report.effective_weights + rest.report.effective_weights
        complexity = margins.report.complexity + rest.report.complexity
        found = [one for one in margins.report.undetermined if one not in rest.report.undetermined]
        report = replace(rest.report, effective_weights=edf, complexity=complexity)
        report = replace(report, undetermined=found + report.undetermined)
        return Posterior(margins.estimates | rest.estimates, report)

    if any(isinstance(curve, Learned) for curve in curves.values()):
        for loss, second in _jointly(held, source):
            yield Round(loss, partial(joined, second) if second else None)
    else:
        total = log_likelihood(held, source)
        report = replace(margins.report, steps=source.size, log_likelihood=total)
        yield Round(-total / source.size, lambda: replace(margins, report=report))
