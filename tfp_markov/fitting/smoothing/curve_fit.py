"""The search for one varying curve: a few hypotheses, each averaged over smoothness, weighed by evidence."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from ...parameters import Array
from .growth import merit
from .hypothesis import Hypothesis, Link, Local
from .problem import Solution
from .warp import learn_warp

# A hypothesis this far behind the best in log evidence is dropped.
_BEHIND = 4.0


@dataclass(eq=False)
class Candidate:
    """One curve in the average, with its `share`."""

    share: float
    hypothesis: Hypothesis
    solution: Solution

    @property
    def values(self) -> Array:
        return self.hypothesis.link.values(self.solution.curve)


class CurveFit:
    """The state of the search for the curve in `slot`. Its `hypotheses` are in order of merit."""

    def __init__(self, slot: int, positive: bool) -> None:
        self.slot, self.positive = slot, positive
        self.hypotheses = [Hypothesis()]
        self.candidates: list[Candidate] = []
        self.weights = 0.0

    @property
    def best(self) -> Hypothesis:
        return self.hypotheses[0]

    def copy(self) -> "CurveFit":
        other = copy.copy(self)
        other.hypotheses = [replace(hypothesis) for hypothesis in self.hypotheses]
        return other

    def search(self, local: Local, effort: str) -> None:
        """Effort is "pilot", "grow", "explore" (other links and warps), "revise" or "settle"."""
        if effort == "explore":
            self._explore(local)
        else:
            for hypothesis in self.hypotheses:
                hypothesis.search(local, effort)
        for hypothesis in self.hypotheses:
            hypothesis.merit = float(np.fmax(hypothesis.merit, -1e300))
        self.hypotheses.sort(key=lambda hypothesis: -hypothesis.merit)
        self.hypotheses = [h for h in self.hypotheses if h.merit >= self.best.merit - _BEHIND]

    def solve(self, local: Local, settings: int, searched: bool = False) -> tuple[Array, Array]:
        """The averaged curve and the step of the side, from so many `settings` of the smoothness in all.

        If this `local` has just been `searched`, the solutions start from where the search expanded the likelihood.
        """
        shares = np.exp([hypothesis.merit - self.best.merit for hypothesis in self.hypotheses])
        self.candidates = []
        for hypothesis, share in zip(self.hypotheses, shares / shares.sum()):
            problem = hypothesis.problem(local, local.side)
            state = hypothesis.state
            if problem.smoother is not state.problem.smoother:
                state = hypothesis.state = problem.assess(hypothesis.units).settled()
            if problem.exact and state.problem.exact and searched:
                problem = problem.around(state.problem.current)
            for part, setting in state.representatives(max(round(settings * share), 1)):
                self.candidates.append(
                    Candidate(share * part, hypothesis, Solution(problem, hypothesis.units, setting))
                )
        if not all(c.hypothesis.link.serves(c.solution.curve) for c in self.candidates):
            units = tuple(replace(unit, size=1.0) for unit in self.best.units)
            self.hypotheses = [h for h in self.hypotheses if h.link == Link()] or [Hypothesis(units=units)]
            self.search(local, "revise")
            return self.solve(local, settings, True)
        self.weights = sum(c.share * (c.solution.setting.weights + c.solution.own) for c in self.candidates)
        values = sum(c.share * c.values for c in self.candidates)
        return np.asarray(values), np.asarray(
            sum(c.share * c.solution.weights[c.solution.own :] for c in self.candidates)
        )

    def _explore(self, local: Local) -> None:
        plain = self.best
        plain.search(local, "settle")
        shaped = (plain.units or plain.state.best.weights > 1.5) and plain.state.best.weights < 150
        if self.positive and shaped and 0.25 < np.ptp(local.values) < 4:
            link = Link(floor := float(local.values.min() - np.log(2.5)))
            scale = np.exp(np.interp([unit.position for unit in plain.units], local.grid.u, local.values) - floor)
            additive = Hypothesis(link, None, tuple(replace(u, size=u.size * s) for u, s in zip(plain.units, scale)))
            # Where the logarithm shows no unit, the parameter itself hardly ever does.
            additive.search(local, "grow" if plain.has_grown else "revise")
            if link.serves(additive.state.solution.curve):
                self.hypotheses.append(additive)
                if additive.merit > plain.merit:
                    plain = additive
        # Units may stand in for what a warp would explain better, so the warp is learned without those that can.
        problem = plain.state.problem
        sharp = tuple(unit for unit in plain.units if unit.jump)
        state = plain.state if sharp == plain.units else problem.assess(sharp)
        if merit(state) > merit(plain.state) - 15 - 3 * len(plain.units) and (warp := learn_warp(problem, state)):
            warped = Hypothesis(plain.link, warp, sharp)
            warped.search(local, "settle")
            if warped.merit > plain.merit - _BEHIND and plain.units:
                warped.search(local, "grow")
            self.hypotheses.append(warped)
