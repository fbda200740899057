"""The working model of Fisher scoring, as one curve sees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...parameters import Array
from .algebra import inverse_root, invert
from .grid import Grid

# While the shape of a curve is learned, a squared residual counts for at most that of 4 standard deviations.
CLIP = 16.0
# A combination of nuisance parameters competes with a curve if slow changes of that explain a tenth of its information.
_OVERLAP, _MOST_COMPETING, _SLOW_PIECES = 0.1, 8, 96
# A softplus is within 7% of straight above the first of these. Below the second it is as good as zero.
_STRAIGHT, _LOWEST = 2.0, -20.0


@dataclass(frozen=True, eq=False)
class Nuisance:
    """Other unknowns, as steps from where they stand: information with the cells and each other, and score."""

    cross: Array
    gram: Array
    score: Array

    def select(self, kept: Array) -> Nuisance:
        return Nuisance(self.cross[:, kept], self.gram[np.ix_(kept, kept)], self.score[kept])


@dataclass(frozen=True, eq=False)
class WorkingCurve:
    """A curve's unconstrained `values`, and its `score` and `information` given everything else, each (cells,).

    A change d raises the log-likelihood by about (score d - information d² / 2) / dispersion.
    """

    grid: Grid
    values: Array
    score: Array
    information: Array
    dispersion: float
    nuisance: Nuisance
    # The most effective degrees of freedom that a rough curve may have, and whether this is a Normal log scale.
    most_edf: float
    is_log_scale: bool
    # Whether it is known to be a random process, so that smooth priors need not be tried.
    is_random: bool = False
    # Whether it is the scale of any noise, Normal or not.
    is_scale: bool = False
    # For a mean beside a varying scale, that scale relative to its usual size.
    noise: Array | None = None
    # The information (cells, cells) where cells are coupled. `information` then only says where it lies.
    coupling: Array | None = None

    @cached_property
    def competing(self) -> Nuisance:
        """The few combinations of nuisance parameters that a slow change of the curve could be mistaken for."""
        if not len(self.nuisance.score):
            return self.nuisance
        whiten = inverse_root(self.nuisance.gram)
        cross = self.nuisance.cross @ whiten
        starts = np.unique(np.linspace(0, len(cross), _SLOW_PIECES, endpoint=False).astype(int))
        coarse = np.add.reduceat(cross, starts)
        if self.coupling is None:
            coarse /= np.sqrt(np.add.reduceat(self.information, starts))[:, None]
        else:
            coarse = inverse_root(np.add.reduceat(np.add.reduceat(self.coupling, starts), starts, axis=1)).T @ coarse
        overlap, directions = np.linalg.eigh(coarse.T @ coarse)
        directions = directions[:, overlap > _OVERLAP][:, -_MOST_COMPETING:]
        return Nuisance(cross @ directions, np.eye(directions.shape[1]), self.nuisance.score @ whiten @ directions)

    @cached_property
    def is_exact(self) -> bool:
        """Whether `exact` holds: this is a log scale, and nothing else trades off against it or is about to move it.

        A random one overlaps any term, and needs it all the same: with one step in a cell, scoring swings.
        """
        if not self.is_log_scale or not self.is_random and len(self.competing.score):
            return False
        step = invert(self.nuisance.gram) @ self.nuisance.score if len(self.nuisance.score) else np.zeros(0)
        return bool(np.sum((self.nuisance.cross @ step) ** 2 / self.information) < 10)

    def exact(self, values: Array) -> tuple[float, Array]:
        """The gain in log-likelihood at other `values` of a log scale, and the score there, with no data pass.

        A cell's information and score give its count and its sum of squares.
        """
        distance, count = np.clip(values - self.values, -30, 30), self.information / 2
        squares = np.maximum(count + self.score, 0.0)
        # As in the data pass, squares beyond the clip count only by their logarithm.
        moved = squares * np.exp(-2 * distance)
        clipped = np.minimum(moved, np.maximum(CLIP * count, squares))
        excess = clipped * np.log(np.divide(moved, clipped, out=np.ones_like(moved), where=clipped > 0))
        return float(-count @ distance - np.sum(clipped + excess - squares) / 2), clipped - count


@dataclass(frozen=True)
class Link:
    """The map from the predictor, in which a curve's parts add up, to its unconstrained values.

    Without a `floor` it is the identity. With one, a positive parameter is exp(floor) times the predictor's softplus.
    Its parts then add up in the parameter itself, except near zero, which it may approach along a straight line.
    """

    floor: float | None = None

    def predictor(self, values: Array) -> Array:
        if self.floor is None:
            return values
        size = np.exp(np.maximum(values - self.floor, _LOWEST))
        return size + np.log(-np.expm1(-size))

    def values(self, predictor: Array) -> Array:
        return predictor if self.floor is None else self.floor + np.log(_softplus(predictor))

    def slope(self, predictor: Array) -> Array:
        return np.ones_like(predictor) if self.floor is None else -np.expm1(-(size := _softplus(predictor))) / size

    def serves(self, predictor: Array, working: WorkingCurve) -> bool:
        """A scale's likelihood is far from quadratic near zero, so a scale must stay on the straight part."""
        return self.floor is None or bool(predictor.min() > (_STRAIGHT if working.is_scale else _LOWEST))


def _softplus(predictor: Array) -> Array:
    return np.logaddexp(0.0, np.maximum(predictor, _LOWEST))
