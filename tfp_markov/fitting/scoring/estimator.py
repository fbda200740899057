"""The default estimator. It reads a model and returns a posterior, which the caller may install."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from ...curves import Curve, Learned, Varying
from ...curves.base import view
from ...data.steps import Steps
from ...interface import Model, on_features, with_role
from ...parameters import Correlation
from ..likelihood import coarseness
from ..likelihood.data_pass import DataPass
from ..likelihood.source import Source, log_likelihood
from ..report import FitReport, Posterior
from ..smoothing.algebra import small_algebra
from . import additive, checks, columns, rivals, stages, vine, volatility
from .posterior import posterior
from .refinement import SAMPLE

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
    has_margins = len(pairs) == 1 and any(isinstance(curve, Learned) for curve in curves if curve is not pairs[0])
    if not (has_margins and any(isinstance(curve, Varying) for curve in curves)):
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
    if isinstance(correlation, Learned):
        checks.require_distinct_columns(model, source.sample(SAMPLE))
    # The tails belong to the joint distribution, so they are learned again.
    tails = [name for name, curve in model.parameter_curves.items() if curve.constraint.prior]
    parts = []
    for alone, own in columns.margins(model, source, correlation):
        for last in _margin(alone, own, rough):
            yield Round(last.loss, None)
        assert last.posterior
        parts.append(columns.without(last.posterior(), tails))
    first = columns.joined(parts)
    held = columns.holding(model, first.estimates)
    if len(correlation.labels) >= _FEWEST_PAIRS and (
        pairs := (yield from _vine(held, source, correlation, first, last))
    ):
        first, held = columns.joined([first, pairs]), columns.holding(held, pairs.estimates)
    if any(isinstance(curve, Learned) for curve in held.parameter_curves.values()):
        for loss, second in _jointly(held, source):
            yield Round(loss, partial(_after, first, second) if second else None)
    else:
        total = log_likelihood(held, source)
        report = FitReport(source.size, total, 0.0, 0.0, [*source.stale], [*source.outliers], source.held)
        yield Round(-total / source.weight, lambda: columns.joined([first, Posterior({}, report)]))


def _after(first: Posterior, second: Callable[[], Posterior]) -> Posterior:
    return columns.joined([first, second()])


def _margin(model: Model, source: Source, rough: bool) -> Iterator[Round]:
    """Beside rough scales, tails that all columns share would take the place of the volatility that they share."""
    if model.noise in (None, "normal"):
        return _jointly(model, source)
    tails = [name for name in with_role(model, "shape") if model.parameters[name].prior]
    others = {name: curve for name, curve in model.parameter_curves.items() if name not in tails}
    normal = partial(_jointly, view(model, noise="normal", parameter_curves=others), source)
    return normal() if rough else _jointly(model, source, normal)


def _vine(
    model: Model, source: Source, correlation: Curve, margins: Posterior, last: Round
) -> Generator[Round, None, Posterior | None]:
    """The posterior of the `correlation` from the shocks, or None where it takes the model's own likelihood."""
    normal = model if model.noise in (None, "normal") else view(model, noise="normal")
    if (shocks := columns.shocks(normal, source, correlation, margins.report)) is None:
        return None
    pair = view(model._pair_model(), axis=model.axis, fitted=model.fitted)
    data, trees = DataPass.of(pair, Source(shocks._replace(y=shocks.y[:, :2].copy()))), []

    def fit_pair(steps: Steps, periods: tuple[float, ...]) -> vine.Pair:
        curves = {
            n: view(c, periods=periods) if isinstance(c, Varying) else c for n, c in pair.parameter_curves.items()
        }
        found = estimate(view(pair, parameter_curves=curves), Source(steps))
        ((own,),) = found.estimates.values()
        return vine.Pair(own, found.report.complexity)

    for tree in vine.trees(data, shocks if normal is model else vine.tamed(data, shocks), fit_pair):
        trees.append(tree)
        yield Round(last.loss, None)
    estimates, costs = zip(*vine.in_order(trees))
    report = FitReport(shocks.size, 0.0, sum(one.effective_weights for one in estimates), sum(costs))
    return Posterior({correlation.parameter: estimates}, report)
