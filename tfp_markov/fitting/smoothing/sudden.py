"""What the data leave open about a sudden change behind a filter: its date, and whether it was sudden at all.

A filter blurs a change over several steps. So the single steps cannot place it, as they do in `scoring.jumps`, and a
gradual change often fits about as well.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...curves.estimate import Jump
from .features import SHARP, Feature, shapes
from .grid import Grid
from .linear import Assessment, Solution
from .selection import at_best_place

# A ramp's search starts from each of these half-widths, as shares of the data.
_WIDTHS = (0.03, 0.12)
# Changes that lie within this share of the data are one, as two models see it.
_SAME_PLACE = 0.02
# Dates are weighed up to so many cells either way, at so many points. The mass left out at each end.
_CELLS, _POINTS, _TAIL = 16, 129, 1e-3


def gradual(now: Assessment) -> list[Assessment]:
    """For each sharp feature, and each two steps close together, the best model without: with a ramp in their place,
    or with the process alone.
    """
    steps, found = sorted((one for one in now.features if one.kind == "step"), key=lambda one: one.position), []
    groups: list[tuple[Feature, ...]] = [(one,) for one in now.features if one.kind in SHARP]
    groups += [pair for pair in pairwise(steps) if pair[1].position - pair[0].position < 2 * _WIDTHS[-1]]
    for group in groups:
        others, middle = [one for one in now.features if one not in group], (group[0].position + group[-1].position) / 2
        trials = [now.model.assess(others)]
        for width in _WIDTHS if group[0].kind == "step" else ():
            ramp = Feature("ramp", middle, width, sum(one.size for one in group))
            trials.append(at_best_place(now.model.assess([*others, ramp]), len(others)))
        found.append(max(trials, key=lambda trial: trial.log_odds))
    return found


def lacks(features: Sequence[Feature], sharp: Feature) -> bool:
    """Whether a model with these `features` has no sudden change where another has the `sharp` one."""
    return not any(own.kind in SHARP and abs(own.position - sharp.position) < _SAME_PLACE for own in features)


def date(feature: Feature, solution: Solution) -> Jump:
    """The posterior of the position of one of the `solution`'s sharp features, as a jump that has no size yet."""
    grid, others = solution.model.working.grid, [other for other in solution.features if other is not feature]
    reach = _CELLS * grid.widths[grid.cell(feature.position)]
    ends = np.linspace(max(feature.position - reach, 0.0), min(feature.position + reach, 1.0), _POINTS)
    columns = shapes(feature.kind, (ends[1:] + ends[:-1]) / 2, np.full(_POINTS - 1, feature.width), grid)
    gains = Solution(solution.model, others, solution.prior).gains(columns)[0]
    passed = np.append(0.0, np.cumsum(np.exp(gains - gains.max())))
    first, last = np.searchsorted(passed, passed[-1] * np.array([_TAIL, 1 - _TAIL])) - [1, 0]
    passed = passed[first : last + 1] - passed[first]
    return Jump(0.0, grid.time(ends[first : last + 1]), passed / passed[-1])


def on_cells(jump: Jump, grid: Grid) -> Jump:
    """The jump as a curve on the `grid` makes it: by each cell's mean, and straight from node to node."""
    columns = shapes("step", grid.standard((jump.times[1:] + jump.times[:-1]) / 2), np.ones(len(jump.times) - 1), grid)
    first, last = map(grid.cell, grid.standard(jump.times[[0, -1]]))
    near = slice(max(first - 1, 0), last + 2)
    return Jump(jump.size, grid.nodes[near], np.diff(jump.passed) @ columns[:, near])
