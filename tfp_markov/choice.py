"""Fits several models to one data set and ranks them by evidence."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from tqdm.auto import tqdm

from . import models as built_in
from .analysis import probabilities
from .analysis.display import Printable, Section
from .analysis.observations import is_stale
from .curves import Constant, Learned, Varying
from .data import Trajectory, as_trajectory
from .data.steps import Steps, target_rows
from .errors import FitError, InputError
from .models import MarkovModel
from .parameters import Array

# A random walk mimics reversion far better than chance mimics an ordinary parameter: twice the log likelihood
# ratio has a 99% point near 11.8 (the square of Dickey and Fuller's 3.43), not 6.6. Half the gap is charged.
_REVERSION_COST = 2.6
# Student-t noise includes the Normal, which can beat it by little more than the cost of one parameter.
_HOPELESS = 15.0
_MOST_CATEGORIES = 12
_FEWEST = 8


def command_name(family: type) -> str:
    """The name of a class of models in the command, such as "black-scholes"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", family.__name__).lower()


MODELS: dict[str, type[MarkovModel]] = {
    command_name(family): family
    for _, family in sorted(vars(built_in).items())
    if isinstance(family, type) and family not in (MarkovModel, built_in.SDE)
}


@dataclass(repr=False)
class Comparison(Printable):
    """The fitted `models` and their `table`, best first, and the `reasons` why the best won.

    `failed` says why a candidate could not be fitted. `skipped` names those that had no chance and were not fitted.
    """

    models: dict[str, MarkovModel]
    table: pd.DataFrame
    reasons: list[str]
    failed: dict[str, str]
    skipped: list[str]

    @property
    def best(self) -> MarkovModel:
        return self.models[self.table.index[0]]

    def sections(self) -> list[Section]:
        table = (self.table.round(1) + 0.0).assign(probability=self.table["probability"].round(3))
        absent = [f"{label}: {reason}" for label, reason in self.failed.items()]
        if self.skipped:
            absent.append(f"Skipped with Normal noise, which would be far behind: {', '.join(self.skipped)}.")
        return [Section.from_frame("Models by evidence", table, self.reasons), Section("Not fitted", sentences=absent)]


def compare(data: Any, models: Any = None, *, screen: bool | None = None, verbose: Any = "auto") -> Comparison:
    """Fits each of `models`, by default the `candidates` for the data, and ranks them on the same observations.

    Args:
        models: A list of models or classes, or a dict of them by label. One that is fitted to other data is copied.
        screen: Whether to skip a model with Normal noise if the other fits show that it would be far behind.
            By default that is done for the automatic candidates only.
        verbose: Whether to show a progress bar. By default it shows on a terminal.
    """
    data = as_trajectory(data)
    entrants = _labelled(candidates(data) if models is None else models, data)
    scores: dict[str, _Score] = {}
    failed, skipped, warned = {}, [], {}
    disable = None if verbose == "auto" else not verbose
    for label in tqdm(_queue(entrants, scores), "Comparing models", len(entrants), leave=False, disable=disable):
        if (models is None if screen is None else screen) and _is_hopeless(entrants[label], scores):
            skipped.append(label)
            continue
        with warnings.catch_warnings(record=True) as warned[label]:
            warnings.simplefilter("always")
            try:
                scores[label] = _Score(entrants[label], data)
            except (InputError, FitError) as error:
                failed[label] = " ".join(str(error).splitlines())
    if not scores:
        by_reason = {reason: label for label, reason in reversed(failed.items())}
        raise FitError("\n".join(["No model could be fitted.", *(f"{b}: {a}" for a, b in by_reason.items())]))
    table = _ranking(scores)
    for warning in warned[table.index[0]] or []:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    fitted = {label: entrants[label] for label in table.index}
    return Comparison(fitted, table, _reasons(table, fitted), failed, skipped)


def candidates(data: Any) -> list[MarkovModel]:
    """The built-in models that suit the data, unfitted, with Normal and with Student-t noise."""
    data = as_trajectory(data)
    if len(data) < _FEWEST:
        raise InputError(
            f"Choosing a model takes at least {_FEWEST} observations, but there are {len(data)}. "
            "Supply more data, or name the model."
        )
    changes = np.diff(data.x.reshape(len(data), -1), axis=0)
    within = np.ones(len(changes), bool) if data.series is None else np.diff(data.series) == 0
    families: list[type[MarkovModel]] = [built_in.Regression]
    others: list[MarkovModel] = []
    seasonal: list[type[MarkovModel]] = []
    if within.any() and np.diff(data.t)[within].all():
        others = _discrete_candidates(data.x)
        if others and len(np.unique(data.x)) <= (_MOST_CATEGORIES if data.x.min() >= 0 else 3):
            return others
        # Signs are robust to outliers. Moves of independent values reverse 2 times in 3, and those of a walk 1 in 2.
        signs = np.nan_to_num(np.sign(changes[within]))
        pairs = signs[1:] * signs[:-1]
        reversals = (pairs < 0).sum(axis=0) / np.maximum((pairs != 0).sum(axis=0), 1)
        doubt = 1 / np.sqrt(len(signs))
        families = [built_in.BrownianMotion, built_in.OrnsteinUhlenbeck]
        seasonal = families.copy() if data.dimension == 1 and _has_rhythm(signs[:, 0]) else []
        # Map coordinates are positive too, but change so little that their logarithms add nothing.
        growth = np.nanmax(data.x, axis=0) > 1.05 * np.nanmin(data.x, axis=0)
        if np.nanmin(data.x) > 0 and (data.dimension == 1 or growth.any()):
            families += [built_in.BlackScholes, *([built_in.CoxIngersollRoss] if data.dimension == 1 else [])]
        elif data.dimension == 1 and 0.05 < np.mean(data.x < 0) < 0.95:
            families.append(built_in.ThresholdDiffusion)
        if reversals.max() > 0.6 - doubt or len(signs) < 100:
            families.append(built_in.Regression)
        # The Kalman filter is slow, so a lone column must be as smooth as a track to earn it.
        if reversals.max() < (0.2 if data.dimension == 1 else 0.44) - doubt:
            others.append(built_in.IntegratedOrnsteinUhlenbeck())
    return [
        family(noise=noise, **({"mu": Varying()} if family in seasonal else {}))
        for family in families
        for noise in ("normal", "student")
    ] + others


def _has_rhythm(signs: Array) -> bool:
    """Whether the direction of the moves comes back after some lag, as that of power prices does each day."""
    signs = signs[:100_000] - signs[:100_000].mean()
    sums = np.fft.irfft(np.abs(np.fft.rfft(signs, 2 * len(signs))) ** 2)[: len(signs) // 4]
    if len(sums) < 3 or not sums[0] > 0:
        return False
    # A smooth track's moves are related too, but ever less, with no peak after a dip.
    related = sums[1:] / sums[0]
    peaks = np.minimum(related, (related - np.minimum.accumulate(related)) / 2)
    return bool(peaks.max() > 0.1 + 4 / np.sqrt(len(signs)))


def _discrete_candidates(values: Array) -> list[MarkovModel]:
    if values.ndim > 1 or (values % 1).any():
        return []
    states, found = np.unique(values), list[MarkovModel]()
    if 2 <= len(states) <= _MOST_CATEGORIES:
        found.append(built_in.MarkovChain(None if len(states) <= 4 else Constant(), states=states.tolist()))
    if states[0] >= 0 and len(states) > 2:
        for family in (built_in.PoissonProcess, built_in.NegativeBinomialProcess):
            found += [family(), family(contagion=Constant())]
    return found


def _labelled(models: Any, data: Trajectory) -> dict[str, MarkovModel]:
    if not isinstance(models, Iterable) or not (models := models if isinstance(models, Mapping) else list(models)):
        raise InputError("models must be a list or a dict of at least one model. Leave it out for the usual ones.")
    entrants: dict[str, MarkovModel] = {}
    for label, model in models.items() if isinstance(models, Mapping) else ((None, model) for model in models):
        model = MODELS.get(model, model) if isinstance(model, str) else model
        model = model() if isinstance(model, type) and issubclass(model, MarkovModel) else model
        if not isinstance(model, MarkovModel):
            raise InputError(f"{model!r} is no model. Give models, their classes, or names from {', '.join(MODELS)}.")
        if model.data is not None and model.data is not data:
            model = type(model)(*model.recipe.positional, **model.recipe.named)
        label = _label(model) if label is None else str(label)
        entrants[f"{label} ({len(entrants) + 1})" if label in entrants else label] = model
    return entrants


def _label(model: MarkovModel) -> str:
    given: dict[str, list[str]] = {}
    for name, curve in model.parameter_curves.items():
        if model.recipe.named.get(name) is not None:
            given.setdefault(type(curve).__name__.lower(), []).append(name)
    parts = [command_name(type(model)), *(" ".join([kind, *names]) for kind, names in given.items())]
    return ", ".join(parts + ["Student-t"] * (getattr(model, "noise", None) == "student"))


class _Score:
    """A fitted model's log-likelihood of each row of the data, and the number of values that it scores there."""

    def __init__(self, model: MarkovModel, data: Trajectory) -> None:
        learned = {name for name, curve in model.parameter_curves.items() if isinstance(curve, Learned)}
        if learned and model.data is None:
            model.fit(data, verbose=0)
        self.model, self.steps, self.rows = model, model.steps(data), target_rows(data, model.order)
        if learned and model.report is None:
            raise InputError("It was trained by a Keras optimizer, which gives no evidence. Leave it uncompiled.")
        self.discrete = probabilities.is_discrete(model.distribution(self.steps.take(slice(50))), data.x)
        self.weights = model.report.effective_weights if model.report else 0.0
        self.cost = (model.report.complexity if model.report else 0.0) + _REVERSION_COST * ("kappa" in learned)
        self.scored, self.log_probs = np.zeros((2, len(data)))
        self.scored[self.rows] = data.dimension if self.steps.observed is None else self.steps.observed.sum(axis=1)
        self.log_probs[self.rows] = model.log_probs(self.steps, coarse=True)
        self.stale = np.zeros(len(data), bool)
        self.stale[self.rows] = is_stale(self.steps)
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
            found = self.model.over_chunks(self.steps, masses, coarse=True)
            # Far in a tail the difference of two probabilities is lost to rounding, and the density stands in.
            result[self.rows] = np.where(found > 1e-12, np.log(found), result[self.rows])
        return result


def _ranking(scores: dict[str, _Score]) -> pd.DataFrame:
    """Every model answers for the same values, outliers included, even where its own fit set one aside."""
    scored = np.array([score.scored for score in scores.values()])
    shared = (scored == scored[0]).all(axis=0)
    if not (counts := any(score.discrete for score in scores.values())):
        shared &= ~np.any([score.stale for score in scores.values()], axis=0)
    fit = np.array([(score.log_masses() if counts else score.log_probs)[shared].sum() for score in scores.values()])
    evidence, weights = fit - [score.cost for score in scores.values()], np.array([s.weights for s in scores.values()])
    columns = {"evidence": evidence, "difference": evidence - evidence.max(), "probability": softmax(evidence)}
    columns |= {"log_likelihood": fit, "effective_weights": weights, "aic": 2 * (weights - fit)}
    table = pd.DataFrame(columns, pd.Index(list(scores), name="model"))
    return table.sort_values("evidence", ascending=False, kind="stable")


def _queue(entrants: dict[str, MarkovModel], scores: dict[str, _Score]) -> Iterator[str]:
    """Models with Normal noise come last, in the order in which `scores` by then ranks their families."""
    normal = [label for label, model in entrants.items() if getattr(model, "noise", None) == "normal"]
    yield from (label for label in entrants if label not in normal)
    families = [type(entrants[label]) for label in _ranking(scores).index] if scores else []
    yield from sorted(normal, key=lambda label: [*families, type(entrants[label])].index(type(entrants[label])))


def _is_hopeless(model: MarkovModel, scores: dict[str, _Score]) -> bool:
    twins = [label for label, score in scores.items() if type(score.model) is type(model)]
    if getattr(model, "noise", None) != "normal" or not twins:
        return False
    # An exact density may be skewed, as its twin with Student-t noise is not.
    if getattr(model, "density", None) != getattr(scores[twins[0]].model, "density", None):
        return False
    behind = -_ranking(scores)["difference"]
    normal = [label for label, score in scores.items() if getattr(score.model, "noise", None) == "normal"]
    # If a good family loses much by Normal noise, the tails are heavy under any family.
    return bool(behind[twins].min() > _HOPELESS or behind[normal].min() > 4 * _HOPELESS)


def _reasons(table: pd.DataFrame, models: dict[str, MarkovModel]) -> list[str]:
    winner, *others = table.index
    best, lead = models[winner], -table["difference"]
    if not others:
        return [f"{winner} is the only model that could be fitted."]
    rival = next((label for label in others if type(models[label]) is not type(best)), others[0])
    gain = table["log_likelihood"][winner] - table["log_likelihood"][rival]
    saving = lead[rival] - gain
    if saving < 0:
        why = f"It fits better, by {gain:,.1f} in log-likelihood, and pays {-saving:,.1f} of that for its complexity."
    elif gain < 0:
        why = f"It is simpler, which saves {saving:,.1f}, and loses only {-gain:,.1f} in log-likelihood."
    else:
        why = f"It fits better, by {gain:,.1f} in log-likelihood, and is simpler too."
    # The scale of Kass and Raftery (1995).
    verdict = ["too little to tell them apart", "moderate", "strong", "decisive"][
        np.searchsorted([1, 3, 5], lead[rival])
    ]
    reasons = [f"The best model is {winner}. It leads {rival} by {lead[rival]:,.1f} in log evidence: {verdict}. {why}"]
    noise = getattr(best, "noise", None)
    twins = [label for label in others if type(models[label]) is type(best)]
    for twin in [label for label in twins if getattr(models[label], "noise", None) != noise][:1]:
        reasons.append(
            f"Large moves are more common than Normal noise allows: Student-t noise gains {lead[twin]:,.1f}."
            if noise == "student"
            else f"Normal noise is enough: Student-t noise loses {lead[twin]:,.1f}."
        )
    return reasons
