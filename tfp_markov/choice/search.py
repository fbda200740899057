"""The automatic choice: a few starting models, and then changes to the best for as long as the evidence rises."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..curves import Learned
from ..data import Trajectory, as_trajectory
from ..data.steps import make_steps, target_rows
from ..data.ticks import lone_ticks
from ..errors import InputError
from ..limits import MOST_STATES, check_columns
from ..models import MarkovModel
from ..parameters import Array
from ..progress import progress
from ..summary.omissions import leave_out
from .clues import Clues
from .comparison import FAR_BEHIND, Comparison, Contest, label_of, ranked
from .designs import Design, Noise, discrete_models, has_ties, takes_logarithms
from .moves import HOPELESS, moves
from .priors import count_cost, plainly_reverts, scale_cost, shape_cost

# Gives a model the user's own settings, or None if it cannot take them.
Adapter = Callable[[MarkovModel], MarkovModel | None]

_FEWEST = 8
_NOISES: tuple[Noise, ...] = ("normal", "student")
# Up to so many values a regression is quick even where it is wrong. Beyond so many columns, varying levels are slow.
_SHORT, _FEW_COLUMNS = 1000, 3
# Ties in a smaller share of the steps are accidents, and no sign of repeated measurements.
_RARE_TIES = 0.1
# Values that are not positive in a smaller share of the rows are exceptions.
_RARE_SIGN = 0.002


def compare(data: Any, models: Any = None, *, screen: bool | None = None, verbose: Any = "auto") -> Comparison:
    """Ranks `models` by their evidence on the same observations. Without them, searches for the best built-in one.

    Args:
        models: A list of models or classes, or a dict of them by label. One that is fitted to other data is copied.
        screen: Whether to skip a model if the other fits show that it has no chance. By default only the search does.
        verbose: Whether to show a progress bar. By default it shows on a terminal.
    """
    if models is None:
        return search(data, screen=screen is not False, verbose=verbose)
    return ranked(as_trajectory(data), models, bool(screen), verbose)


def _in_time(data: Any) -> Trajectory:
    if not (data := as_trajectory(data)).has_time:
        raise InputError(
            "The search knows only models in time. On features, name the models to compare, as in "
            'tm.compare((X, y), [tm.Regression(), tm.Regression(noise="student")]).'
        )
    check_columns(data.dimension)
    return data


def candidates(data: Any) -> list[MarkovModel]:
    """The models that the search starts from, unfitted, with Normal and with Student-t noise."""
    data = _without_false_prices(_in_time(data))[0]
    designs, others, _ = _starts(data, screen=True)
    both = [replace(design, noise=noise) for design in designs for noise in _NOISES]
    built = (design.build(data) or replace(design, logarithms=False).build(data) for design in both)
    return [model for model in built if model is not None] + others


def search(data: Any, adapt: Adapter = lambda model: model, screen: bool = True, verbose: Any = "auto") -> Comparison:
    """The comparison of all models that the search fits. Each passes through `adapt` first."""
    data, false = _without_false_prices(whole := _in_time(data))
    designs, others, seasonal = _starts(data, screen)
    with progress("Choosing a model", None, verbose, unit=" models") as bar:
        trials = _Trials(data, adapt, bar.update)
        for model in filter(None, map(adapt, others)):
            trials.add_discrete(model)
        for design in designs:
            trials.start(design)
        if designs and trials.leader() is None:
            for process in ("independent", "walk"):
                trials.start(replace(designs[0], process=process, level=False))
        while (leader := trials.leader()) is not None and trials.improve(leader, seasonal, screen):
            pass
    comparison = trials.result()
    for model in comparison.models.values():
        leave_out(model, whole, false)
    return comparison


def _without_false_prices(data: Trajectory) -> tuple[Trajectory, Array]:
    """Prices without the bad ticks that are not positive, which would bar every model in percent; and their rows."""
    bad = data.x <= 0
    if data.dimension == 1 and 0 < bad.mean() < _RARE_SIGN and not has_ties(data) and not plainly_reverts(data):
        ticks = np.zeros(len(data) + 1, bool)
        ticks[:-1][target_rows(data, 1)] = lone_ticks(make_steps(data, 1))[:, 0]
        if (ticks[:-1] & ticks[1:])[bad].all():
            return data.dropping(bad), np.flatnonzero(bad)
    return data, np.zeros(0, int)


def _starts(data: Trajectory, screen: bool) -> tuple[list[Design], list[MarkovModel], bool]:
    """Designs from which a few moves reach any other; models of whole numbers; and whether a cycle is beyond doubt."""
    if len(data) < _FEWEST:
        raise InputError(
            f"Choosing a model takes at least {_FEWEST} observations, but there are {len(data)}. "
            "Supply more data, or name the model."
        )
    within = np.ones(len(data) - 1, bool) if data.series is None else np.diff(data.series) == 0
    if not within.any():
        return [Design("independent")], [], False
    # Signs are robust to outliers. Moves of independent values reverse 2 times in 3, and those of a walk 1 in 2.
    signs = np.nan_to_num(np.sign(np.diff(data.x.reshape(len(data), -1), axis=0)[within]))
    pairs = signs[1:] * signs[:-1]
    reversals, doubt = (pairs < 0).sum(axis=0) / np.maximum((pairs != 0).sum(axis=0), 1), 1 / np.sqrt(len(signs))
    if ties := np.mean(np.diff(data.t)[within] == 0):
        if data.axis.dated and ties < _RARE_TIES and reversals.max() < 2 / 3 - doubt:
            make_steps(data, 1)  # A process would suit these values, and its refusal names the tie and the remedy.
        return [Design("independent")], [], False
    others = discrete_models(data)
    if others and len(np.unique(data.x)) <= (MOST_STATES if data.x.min() >= 0 else 3):
        return [], others, False

    positive = takes_logarithms(data)
    pilots = {logarithms: Clues.of_pilot(data, logarithms) for logarithms in (False, True)[: 1 + positive]}
    logarithms = max(pilots, key=lambda key: pilots[key][1])
    pilot = pilots[logarithms][0]
    first = Design("reverting", logarithms, "student" if pilot.tails > FAR_BEHIND else "normal")
    designs, seasonal = [], screen and pilot.season > HOPELESS
    if seasonal and first.noise == "student" and pilot.skew > HOPELESS:  # a fit with cycles is too slow to repeat
        first = replace(first, noise="skew-student")
    if not seasonal:
        designs += [replace(first, process="walk", logarithms=positive), first]
    if seasonal and pilot.echo[1] > HOPELESS:
        designs.append(replace(first, process="autoregression", level=True, order=2, season=pilot.echo[0]))
    elif data.dimension <= _FEW_COLUMNS or seasonal or not screen:
        designs.append(replace(first, level=True))
    if len(data.ids or ()) > 1:  # levels that differ pass for a lack of reversion
        designs.append(replace(first, level=seasonal, own_level=True))
    if reversals.max() > 0.6 - doubt or data.x.size <= _SHORT or not screen:
        designs.append(replace(first, process="independent"))
    if reversals.max() < 0.44 - doubt and not seasonal:
        designs.append(Design("velocity"))
    return designs, others, seasonal


def _variants(design: Design) -> list[Design]:
    """A starting design, and then the plainer ones that stand in if it cannot be had."""
    plain = replace(design, logarithms=False)
    return [design, plain, replace(design, noise="normal"), replace(plain, noise="normal")]


class _Trials:
    """A contest among designs, which remembers what has been tried."""

    def __init__(self, data: Trajectory, adapt: Adapter, count: Callable[[], Any]) -> None:
        self.data, self.adapt, self.count, self.contest = data, adapt, count, Contest(data, strict=True)
        self.designs: dict[str, Design] = {}
        self.scale_costs: dict[str, float] = {}
        # The label of each distinct model, and what each move lost when it was made from a process.
        self.labels: dict[Any, str] = {}
        self.losses: dict[tuple[str, str], float] = {}
        # The models that no clue gave a chance, and the names of the moves from the last leader.
        self.skipped: dict[str, MarkovModel] = {}
        self.tried: list[str] = []

    def add_discrete(self, model: MarkovModel) -> None:
        if self._enter(label := label_of(model), model):
            self.contest.priors[label] = -count_cost(model, self.contest.scores[label].steps)

    def leader(self) -> str | None:
        """The best design, which may be behind a model of whole numbers."""
        return next((label for label in self.contest.order() if label in self.designs), None)

    def start(self, design: Design) -> None:
        for variant in _variants(design):
            if (built := self._built(variant)) is not None:
                self._fit(variant, *built)
                return

    def improve(self, leader: str, seasonal: bool, screen: bool) -> bool:
        """Tries the moves from the leader until one takes the lead, and says whether one did."""
        design, score = self.designs[leader], self.contest.scores[leader]
        self.tried, self.skipped = [], {}
        if screen and self.contest.ranking()["difference"][leader] < -HOPELESS:
            return False
        for move in moves(design, Clues.of_fit(score.model, score.steps), seasonal):
            if (built := self._built(move.design)) is None:
                continue
            self.tried.append(move.name)
            label, key = built[0], (move.name, design.process)
            if screen and (not move.promising or self.losses.get(key, 0.0) > FAR_BEHIND):
                self.skipped[label] = built[1]
                continue
            self._fit(move.design, *built)
            if self.leader() != leader:
                return True
            evidence = self.contest.ranking()["evidence"] if label in self.contest.order() else None
            self.losses[key] = np.inf if evidence is None else evidence[leader] - evidence[label]
        return False

    def result(self) -> Comparison:
        comparison = self.contest.result(self.skipped)
        if (winner := comparison.table.index[0]) in self.designs:
            comparison.reasons += self._overruled(winner, comparison) + self._barred_from_percent(winner)
            if changes := ", ".join(dict.fromkeys(self.tried)):
                comparison.reasons.append(f"None of these changes does better: {changes}.")
        return comparison

    def _barred_from_percent(self, winner: str) -> list[str]:
        """Says so if a price is modelled in its own units only because of a rare value that is not positive."""
        rows = np.flatnonzero((self.data.x <= 0).reshape(len(self.data), -1).any(axis=1))
        if self.designs[winner].process != "walk" or not 0 < len(rows) < _RARE_SIGN * len(self.data):
            return []
        where = self.data.where(int(rows[0]))
        return [f"The value {where} is not positive. For a volatility in percent, fit a period without such values."]

    def _overruled(self, winner: str, comparison: Comparison) -> list[str]:
        """Says so if only the preference for a scale put the winner ahead."""
        behind, own = -comparison.table["difference"], self.scale_costs[winner]
        for label, cost in ((label, self.scale_costs.get(label, 0.0) - own) for label in behind.index):
            if (lead := cost - behind[label]) > 1:
                usual = "in percent" if self.designs[winner].logarithms else "in their own units"
                needed = f"{label} had to lead by {cost:,.1f} in log evidence, and led by {lead:,.1f}"
                return [f"Such values are usually modelled {usual}, so {needed}."]
        return []

    def _built(self, design: Design) -> tuple[str, MarkovModel] | None:
        """The label and the model of a design. The user's settings can make several designs the same model."""
        if (plain := design.build(self.data)) is None or (model := self.adapt(plain)) is None:
            return None
        curves = model.parameter_curves.items()
        kinds = frozenset((name, type(one), isinstance(one, Learned) and one.random_effect) for name, one in curves)
        key = type(model), frozenset(model.options.items()), kinds
        return self.labels.setdefault(key, label_of(model, design.details)), model

    def _enter(self, label: str, model: MarkovModel) -> bool:
        """Whether the model is new, and could be fitted."""
        if label in self.contest.entered:
            return False
        self.contest.enter(label, model)
        self.count()
        return label in self.contest.scores

    def _fit(self, design: Design, label: str, model: MarkovModel) -> None:
        if self._enter(label, model):
            self.designs[label], self.scale_costs[label] = design, scale_cost(design, model, self.data)
            self.contest.priors[label] = -self.scale_costs[label] - shape_cost(design, model)
