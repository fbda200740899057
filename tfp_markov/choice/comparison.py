"""Fits several models to one data set and ranks them by evidence."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from .. import transitions
from ..curves import Learned
from ..data import Trajectory
from ..data.rests import always_resting
from ..data.steps import Steps, target_rows
from ..data.ticks import lone_ticks
from ..errors import FitError, FitWarning, InputError
from ..fitting.likelihood.source import moves_of
from ..forecast import probabilities
from ..interface import with_role
from ..many import unfitted
from ..models import MarkovModel
from ..models.facts import fitted_values
from ..parameters import Array
from ..progress import progress
from ..summary.display import Printable, Section
from .clues import Clues
from .designs import MODELS, command_name
from .mimicry import learns_reversion

# A random walk mimics reversion far better than chance mimics an ordinary parameter: twice the log likelihood
# ratio has a 99% point near 11.8 (the square of Dickey and Fuller's 3.43), not 6.6. Half the gap is charged.
_REVERSION_COST = 2.6
# No change of one parameter, such as from Student-t to Normal noise, makes up for so much.
FAR_BEHIND = 15.0
# Leads in log evidence, on the scale of Kass and Raftery (1995).
_MODERATE, _STRONG, _DECISIVE = 1, 3, 5
# With more degrees of freedom, Student-t noise leads by something else than its tails.
_NEARLY_NORMAL = 50


@dataclass(repr=False)
class Comparison(Printable):
    """The fitted `models` and their `table`, best first, and the `reasons` why the best won.

    `failed` says why a candidate could not be used. `skipped` names those that had no chance and were not fitted.
    `ruled_out` holds the unfitted models of both kinds.
    """

    models: dict[str, MarkovModel]
    table: pd.DataFrame
    reasons: list[str]
    failed: dict[str, str]
    skipped: list[str]
    ruled_out: list[MarkovModel] = field(default_factory=list)

    @property
    def best(self) -> MarkovModel:
        return self.models[self.table.index[0]]

    def sections(self) -> list[Section]:
        table = (self.table.round(1) + 0.0).assign(probability=self.table["probability"].round(3))
        absent = [f"{label}: {reason.split('. ')[0].rstrip('.')}." for label, reason in self.failed.items()]
        if self.skipped:
            absent.append(f"Not fitted, since the other fits give them no chance: {'; '.join(self.skipped)}.")
        return [Section.from_frame("Models by evidence", table, self.reasons), Section("Left out", sentences=absent)]


class Contest:
    """Fits and scores models one by one. If it is `strict`, a model whose own fit warns against it cannot win."""

    def __init__(self, data: Trajectory, strict: bool = False) -> None:
        self.data, self.strict = data, strict
        self.scores: dict[str, _Score] = {}
        self.models: dict[str, MarkovModel] = {}
        self.priors: dict[str, float] = {}
        self.errors: dict[str, Exception] = {}
        # The models that had no fit of their own before.
        self.fresh: set[str] = set()
        # The warnings of each model that was entered, of which only the winner's are passed on.
        self.entered: dict[str, list[warnings.WarningMessage]] = {}

    def enter(self, label: str, model: MarkovModel) -> None:
        self.models[label] = model
        self.fresh |= {label} if model.fitted is None else set()
        with warnings.catch_warnings(record=True) as self.entered[label]:
            warnings.simplefilter("always")
            try:
                self.scores[label] = _Score(model, self.data)
                if self.strict and self.entered[label]:
                    warnings.simplefilter("error", FitWarning)
                    model._validate_fit(self.scores[label].steps)
            except (InputError, FitError, FitWarning) as error:
                self.errors[label] = error

    def order(self) -> list[str]:
        """The labels of the models that can win, best first."""
        return list(self.ranking().index) if self.scores else []

    def ranking(self) -> pd.DataFrame:
        sound = {label: score for label, score in self.scores.items() if label not in self.errors}
        return _ranking(sound or self.scores, self.priors)

    def result(self, skipped: dict[str, MarkovModel]) -> Comparison:
        skipped = {label: model for label, model in skipped.items() if label not in self.entered}
        failed = {label: " ".join(str(error).splitlines()) for label, error in self.errors.items()}
        if not self.scores:
            by_reason = {reason: label for label, reason in reversed(failed.items())}
            lines = ["No model could be fitted.", *(f"{label}: {reason}" for reason, label in by_reason.items())]
            raise FitError("\n".join(lines)) from next(iter(self.errors.values()), None)
        table = self.ranking()
        for warning in self.entered[table.index[0]]:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        fitted = {label: self.models[label] for label in table.index}
        for label in self.fresh & fitted.keys():  # their summaries give the figures of this table, not a second set
            fitted[label]._derived["scores"] = table.loc[label, ["log_likelihood", "aic", "evidence"]].to_dict()
        failed = {label: reason for label, reason in failed.items() if label not in fitted}
        ruled_out = [*skipped.values(), *(self.models[label] for label in failed)]
        return Comparison(fitted, table, _reasons(table, fitted), failed, list(skipped), ruled_out)


def ranked(data: Trajectory, models: Any, screen: bool, verbose: Any) -> Comparison:
    """The comparison of models that the user names."""
    entrants, contest, skipped = _labelled(models, data), Contest(data), {}
    for label in progress("Comparing models", _queue(entrants, contest), verbose, total=len(entrants)):
        if screen and _is_hopeless(entrants[label], contest):
            skipped[label] = entrants[label]
        else:
            contest.enter(label, entrants[label])
    return contest.result(skipped)


def _labelled(models: Any, data: Trajectory) -> dict[str, MarkovModel]:
    if not isinstance(models, Iterable) or not (models := models if isinstance(models, Mapping) else list(models)):
        raise InputError("models must be a list or a dict of at least one model. Leave it out for the usual ones.")
    entrants: dict[str, MarkovModel] = {}
    for label, model in models.items() if isinstance(models, Mapping) else ((None, model) for model in models):
        model = MODELS.get(model, model) if isinstance(model, str) else model
        model = model() if isinstance(model, type) and issubclass(model, MarkovModel) else model
        if not isinstance(model, MarkovModel):
            raise InputError(f"{model!r} is no model. Give models, their classes, or names from {', '.join(MODELS)}.")
        if model.fitted is not None and model.fitted is not data:
            model = unfitted(model)
        label = label_of(model) if label is None else str(label)
        entrants[f"{label} ({len(entrants) + 1})" if label in entrants else label] = model
    return entrants


def label_of(model: MarkovModel, details: Sequence[str] = ()) -> str:
    given: dict[str, list[str]] = {}
    for name, curve in model.parameter_curves.items():
        if model.recipe.named.get(name) is not None:
            own = " by series" * (isinstance(curve, Learned) and curve.random_effect)
            given.setdefault(type(curve).__name__.lower(), []).append(name.replace("_", " ") + own)
    parts = [command_name(type(model)), *details, *(f"{kind} {' and '.join(names)}" for kind, names in given.items())]
    return ", ".join(parts + {"student": ["Student-t"], "skew-student": ["skewed Student-t"]}.get(str(model.noise), []))


class _Score:
    """A fitted model's log-likelihood of each row of the data, and the number of values that it scores there."""

    def __init__(self, model: MarkovModel, data: Trajectory) -> None:
        learned = {name for name, curve in model.parameter_curves.items() if isinstance(curve, Learned)}
        if learned and model.fitted is None:
            model.fit(data, verbose=0)
        self.model, self.steps, self.rows = model, model.steps(data), target_rows(data, model.order)
        if learned and model.report is None:
            raise InputError("It was trained by a Keras optimizer, which gives no evidence. Leave it uncompiled.")
        self.discrete = probabilities.is_discrete(transitions.forward(model, self.steps.take(slice(50))), data.x)
        self.weights = model.report.effective_weights if model.report else 0.0
        reverts = not self.discrete and learns_reversion(model, self.steps)
        self.cost = (model.report.complexity if model.report else 0.0) + _REVERSION_COST * reverts
        self.scored, self.log_probs = np.zeros((2, len(data)))
        moves = moves_of(model, self.steps)
        rows, observed = np.arange(len(data))[self.rows][moves.rows], moves.steps.observed
        self.scored[rows] = data.dimension if observed is None else observed.sum(axis=1)
        self.left_out = np.zeros(0, int)
        if data.has_time:
            ticks = np.arange(len(data))[self.rows][lone_ticks(self.steps).any(axis=1) & (not self.discrete)]
            self.left_out = np.append(ticks, np.flatnonzero(always_resting(data).all(axis=1)))
        self.log_probs[rows] = transitions.log_probs(model, moves.steps, coarse=True) + moves.log_jacobian
        if np.isnan(self.log_probs).any():
            raise FitError(f"It gives no likelihood to the value {data.where(int(np.isnan(self.log_probs).argmax()))}.")

    def log_masses(self) -> Array:
        """The log probability of the whole number that each value is, which can be set beside that of a count."""
        if self.discrete:
            return self.log_probs

        def masses(distribution: Any, steps: Steps) -> Array:
            ends = (probabilities.locate(distribution, steps.y + side, False, random)[1] for side in (0.5, -0.5))
            return np.subtract(*map(np.nan_to_num, ends)).prod(axis=1)

        random, result = np.random.default_rng(0), self.log_probs.copy()
        with np.errstate(all="ignore"):
            found = transitions.over_chunks(self.model, self.steps, masses, coarse=True)
            # Far in a tail the difference of two probabilities is lost to rounding, and the density stands in.
            densities = transitions.log_probs(self.model, self.steps, coarse=True)
            result[self.rows] = np.where(found > 1e-12, np.log(found), densities)
        return result


def _ranking(scores: dict[str, _Score], priors: dict[str, float]) -> pd.DataFrame:
    """Every model answers for the same values. Bad ticks and nights count for none, or they would decide the choice."""
    scored = np.array([score.scored for score in scores.values()])
    shared = (scored == scored[0]).all(axis=0)
    shared[np.concatenate([score.left_out for score in scores.values()])] = False
    if counts := any(score.discrete for score in scores.values()):  # a repeat has a probability like any other count
        rows = np.arange(scored.shape[1])
        shared = np.all([np.isin(rows, rows[score.rows]) for score in scores.values()], axis=0)
    fit = np.array([(score.log_masses() if counts else score.log_probs)[shared].sum() for score in scores.values()])
    prior, weights = np.array([(priors.get(label, 0.0), score.weights) for label, score in scores.items()]).T
    evidence = fit + prior - [score.cost for score in scores.values()]
    columns = {"evidence": evidence, "difference": evidence - evidence.max(), "probability": softmax(evidence)}
    columns |= {"log_likelihood": fit, "effective_weights": weights, "aic": 2 * (weights - fit)}
    table = pd.DataFrame(columns | ({"log_prior": prior} if prior.any() else {}), pd.Index(list(scores), name="model"))
    return table.sort_values("evidence", ascending=False, kind="stable")


def _queue(entrants: dict[str, MarkovModel], contest: Contest) -> Iterator[str]:
    """Models with Normal noise come last, in the order in which the contest by then ranks their families."""
    normal = [label for label, model in entrants.items() if model.noise == "normal"]
    yield from (label for label in entrants if label not in normal)
    families = [type(entrants[label]) for label in contest.order()]
    yield from sorted(normal, key=lambda label: [*families, type(entrants[label])].index(type(entrants[label])))


def _is_hopeless(model: MarkovModel, contest: Contest) -> bool:
    scores = contest.scores
    twins = [label for label, score in scores.items() if type(score.model) is type(model)]
    if model.noise == "skew-student" and twins:
        clues = Clues.of_fit(scores[twins[0]].model, scores[twins[0]].steps)
        return clues.skew < clues.worthwhile
    if model.noise != "normal" or not twins:
        return False
    # An exact density may be skewed, as its twin with Student-t noise is not.
    if _density(model) != _density(scores[twins[0]].model):
        return False
    behind = -contest.ranking()["difference"]
    normal = [label for label, score in scores.items() if score.model.noise == "normal"]
    # If a good family loses much by Normal noise, the tails are heavy under any family.
    return bool(behind[twins].min() > FAR_BEHIND or behind[normal].min() > 4 * FAR_BEHIND)


def _density(model: MarkovModel) -> str | None:
    return None if (sde := model._as_sde()) is None else sde.density


def _apart_from_noise(model: MarkovModel) -> tuple[Any, ...]:
    shapes = with_role(model, "shape")
    kinds = {name: type(curve) for name, curve in model.parameter_curves.items() if name not in shapes}
    return type(model), model.options | {"noise": None}, kinds


def _reasons(table: pd.DataFrame, models: dict[str, MarkovModel]) -> list[str]:
    winner, *others = table.index
    best, lead = models[winner], -table["difference"]
    if not others:
        return [f"{winner} is the best model. All others were left out."]
    rival = next((label for label in others if type(models[label]) is not type(best)), others[0])
    gain = table["log_likelihood"][winner] - table["log_likelihood"][rival]
    saving = lead[rival] - gain
    if saving < 0:
        why = f"It fits better, by {gain:,.1f} in log-likelihood, and pays {-saving:,.1f} of that for its complexity."
    elif gain < 0:
        why = f"It is simpler or more usual, which saves {saving:,.1f}, and loses only {-gain:,.1f} in log-likelihood."
    else:
        why = f"It fits better, by {gain:,.1f} in log-likelihood, and is simpler too."
    verdicts = ["too little to tell them apart", "moderate", "strong", "decisive"]
    verdict = verdicts[np.searchsorted([_MODERATE, _STRONG, _DECISIVE], lead[rival])]
    named = rival if rival == others[0] else f"the best of another family, {rival},"
    reasons = [f"The best model is {winner}. It leads {named} by {lead[rival]:,.1f} in log evidence: {verdict}. {why}"]
    noise = best.noise
    twins = [label for label in others if _apart_from_noise(models[label]) == _apart_from_noise(best)]
    leads = {models[label].noise: lead[label] for label in reversed(twins) if models[label].noise != noise}
    if noise == "normal" and leads:
        reasons.append(f"Normal noise is enough: Student-t noise loses {min(leads.values()):,.1f}.")
    if noise != "normal" and leads.get("normal", 0) > _STRONG and np.median(fitted_values(best, "df")) < _NEARLY_NORMAL:
        gains = f"Student-t noise gains {leads['normal']:,.1f}"
        reasons.append(f"Large moves are more common than Normal noise allows: {gains}.")
    if noise == "skew-student" and leads.get("student", 0) > _STRONG:
        reasons.append(f"Large moves go further one way than the other: the skew gains {leads['student']:,.1f}.")
    return reasons
