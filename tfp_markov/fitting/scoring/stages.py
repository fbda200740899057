"""The default estimator, stage by stage: constants, a rough pilot, cycles, grown units, and the final average."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from ...curves import Varying
from ...curves.terms import Line
from ...errors import FitError, InputError
from ...interface import Model
from ..likelihood.data_pass import NO_CLIP, DataPass
from ..likelihood.point import Attached, Point
from ..likelihood.source import Source
from ..report import Posterior
from ..smoothing.grid import BASE_CELLS, even_cuts
from ..smoothing.hypothesis import CLIP
from . import checks, levels, outliers, refinement
from .descent import Descent
from .publish import publish
from .requested import requested_terms, usual_step
from .seasons import MOST_CYCLES, Seasons

# Where the scale can cross zero: the floor under the variance while cycles and units are chosen, and at the end.
_FLOORS = (0.1, 0.0032)
_MOST_ROUNDS = 25
_threads = ThreadpoolController()


@contextmanager
def _small_algebra() -> Iterator[None]:
    """The matrices are small, so more threads would only compete with TensorFlow's. Trial points may overflow."""
    try:
        with _threads.limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise FitError("The data do not determine the parameters. Fix some of them, or try a simpler model.") from error


class Estimator:
    """One fit of a model's learned parameters. Iterate over it to advance; each item is the loss so far."""

    def __init__(self, model: Model, source: Source) -> None:
        self.model, self.source = model, source
        self._data = DataPass.of(model, source)
        self.sample = source.sample(16384)
        self.times = np.sort(self.sample.time(self.data.anchor))
        self.outliers: list[tuple[float, float]] = []
        self.varies = any(isinstance(slot.curve, Varying) for slot in self.data.slots)
        self.grouped = any(slot.curve.random_effect for slot in self.data.slots)
        # Whether the curves are still pilots, which follow the data too closely for their loss to mean much.
        self.provisional = True
        # The size of the residuals, to which the floor under the variance is relative.
        self.spread = 0.0
        self.descent: Descent
        self.seasons: Seasons | None = None

    @property
    def data(self) -> DataPass:
        return self.descent.data if "descent" in vars(self) else self._data

    @data.setter
    def data(self, data: DataPass) -> None:
        self.descent.data = data

    def __iter__(self) -> Iterator[float]:
        stages = self._stages()
        while True:
            with _small_algebra():
                if next(stages, None) is None:
                    return
            yield -self.descent.sums.log_prob / self.data.grid.masses.sum()

    def publish(self) -> Posterior:
        with _small_algebra():
            posterior = publish(self.descent, self.seasons)
        return replace(
            posterior, report=replace(posterior.report, outliers=sorted(self.outliers), stale=self.data.stale)
        )

    def _stages(self) -> Iterator[bool]:
        checks.require_time_span(self.data)
        checks.require_distinct_columns(self.data, self.sample)
        self._fit_constants()
        if self.varies:
            yield from self._fit_curves()
        elif self.grouped:
            self.provisional = False
            yield from self._settle()
        if self.varies or self.grouped:
            self._fit_levels()
        self.provisional = False
        yield True

    def _first_point(self) -> Point:
        """The lines that the model asks for, at zero. Covariate effects wait for the curves."""
        data, grid = self.data, self.data.grid
        terms = [
            Attached(number, term)
            for number, slot in enumerate(data.slots)
            for term in requested_terms(slot.curve, self.model, self.sample, grid)
        ]
        self.effects = [attached for attached in terms if not isinstance(attached.term, Line)]
        lines = tuple(attached for attached in terms if isinstance(attached.term, Line))
        if self.grouped and len(self.model.ids or ()) < 2:
            raise InputError("A random effect needs several series. Pass id= when you build or read the data.")
        offsets = np.zeros((len(data.slots), len(self.model.ids) if self.grouped else 0))
        return Point(np.zeros((len(data.slots), 1)), lines, np.zeros(len(lines)), offsets)

    def _fit_constants(self) -> None:
        """Exactly if all is constant; else roughly, on a sample, as the start for the curves."""
        data, sample, exactly = self.data, self.sample, not self.varies
        few = data.on_sample(4096)
        if data.plan.traits.crosses_zero:
            self.spread = sample.spread
        sampled, few = few is not data, replace(few, floor=self.spread)
        # Beside curves that are still constant, tails look heavy and reversion slow, so those wait at their guesses.
        waiting = {} if exactly else self.model._guess_beside_curves(self.source.sample(self.source.size))
        held = np.array([bool(slot.curve.constraint.prior) or slot.curve.parameter in waiting for slot in data.slots])
        point = levels.start(few, self._first_point(), self.model.guess(sample) | waiting)
        try:
            for floor in self.spread * np.array([1, 0.1, 0.01, 1e-4]) if self.spread and exactly else []:
                point, _ = levels.maximise(replace(few, floor=floor), point, 1e-2)
            data, few = (replace(one, floor=0.0 if exactly else self.spread) for one in (data, few))
            if sampled or not exactly:
                point, sums = levels.maximise(few, point, 1e-2, held=held & (not exactly))
            if exactly:
                point, sums = levels.maximise(data, point, 1e-10 * max(10, self.source.size))
        except FitError:
            raise checks.impossible_step(self.data, point) from None
        checks.require_noise(self.data, self.sample, sums.log_prob / (data if exactly else few).grid.masses.sum())
        self.descent = Descent(data.scaled_to(sums), point, data.measure(point, sums) if exactly else sums)

    def _start_curves(self) -> None:
        self.data = replace(self.data, clip=CLIP)
        for attached in self.effects:
            self.descent.point = self.descent.point.with_term(len(self.descent.point.terms), attached)
        self.descent.regrid(even_cuts(self.times, BASE_CELLS // (1 if self.source.size > 4000 else 2)))
        if not self.descent.sums.is_finite:
            raise checks.impossible_step(self.data, self.descent.point)

    def _fit_curves(self) -> Iterator[bool]:
        self._start_curves()
        if self._set_outliers_aside(curves_fitted=False):
            self.data = self.data.regridded(np.zeros(0))
            self.data = replace(self.data, clip=NO_CLIP)
            self._fit_constants()
            self._start_curves()
        descent = self.descent
        self.seasons = Seasons(descent, usual_step(self.data))
        yield from self._pilot()
        yield from self._lower_floor(_FLOORS[0], "settle")
        self.seasons.add_given()
        if descent.stiff:
            if descent.has_steep_mean():
                yield from self._find_features(self.seasons)
            descent.release()
            yield from self._pilot()
        yield from self._find_features(self.seasons)
        self.provisional = False
        yield True
        if self._set_outliers_aside(curves_fitted=True):
            descent.regrid(self.data.grid.edges[1:-1])
            descent.step("revise")
        yield from self._lower_floor(_FLOORS[1], "revise")
        moved = descent.step("explore")
        if refinement.for_jumps(self.descent) or moved > (2 if descent.was_exact else 0.3):
            yield from self._settle()

    def _find_features(self, seasons: Seasons) -> Iterator[bool]:
        descent = self.descent
        for _ in range(MOST_CYCLES + 2):
            if not seasons.search("pilot"):
                break
            yield from self._pilot()
        descent.step("grow")
        refinement.for_roughness(descent, self.times)
        yield True
        grown = any(fit.best.has_grown for fit in descent.fits)
        for _ in range(4):
            if not refinement.for_units(descent):
                break
            descent.step("grow")
        if refinement.for_jumps(descent):
            descent.step("grow")
        # Slow cycles come last: a few harmonics can pass for a jump, or for nearly anything else.
        for _ in range(3):
            if not seasons.search("settle", coarse=not grown):
                break
            descent.step("settle")
            descent.step("revise")

    def _pilot(self) -> Iterator[bool]:
        """Rough curves, which are cheap and can follow anything, bring the fit near its optimum."""
        for number in range(_MOST_ROUNDS):
            # A mean that stands far above its noise takes many rounds, and a rough curve would never fit it closely.
            moved = self.descent.step("pilot" if number < 4 else "settle")
            yield True
            if not refinement.for_curvature(self.descent, self.times) and (
                moved < 3 or self.descent.was_exact or number > 3 and self.descent.gain < 3
            ):
                return

    def _lower_floor(self, to: float, effort: str) -> Iterator[bool]:
        """Lowers the floor under the variance in stages, to a share of the residuals' own size."""
        while self.data.floor > 1.01 * to * self.spread:
            self.data = replace(self.data, floor=self.data.floor / np.sqrt(10))
            self.descent.measure(self.descent.point)
            for _ in range(4):
                if self.descent.step(effort) < 1:
                    break
            yield True

    def _settle(self) -> Iterator[bool]:
        if not self.descent.fits:
            self.descent.measure(self.descent.point)
        moved = 0.0
        for number in range(_MOST_ROUNDS):
            # After a long move, the units were chosen under a model that no longer holds. If the choices keep
            # swinging, they are held.
            moved = self.descent.step("hold" if number > 7 else "revise" if moved > 2 else "settle")
            if moved < (0.3 if self.descent.fits else 1e-3) and not refinement.for_jumps(self.descent):
                return
            yield True

    def _fit_levels(self) -> None:
        """With the shapes held, levels and constants get their maximum likelihood from unclipped residuals."""
        descent = self.descent
        self.data = replace(self.data, clip=NO_CLIP)
        pull = descent.leverage.sum(axis=1)
        # Only a scale's likelihood is sure to outweigh a constant pull. The others have settled with their curves.
        point, sums = levels.maximise(
            self.data, descent.point, 0.05, pull=pull, held=(np.abs(pull) > 0.01) & ~descent.is_scale
        )
        if np.abs(point.values - descent.point.values)[self.data.bounded & ~descent.is_scale].max(initial=0) > 0.5:
            # The information of so different a point would give wrong bands.
            descent.measure(point)
        descent.shaped = descent.quadratic()
        descent.point, descent.sums = point, sums
        if self.data.floor:
            self.data = replace(self.data, floor=0.0)
            descent.sums = self.data.run(point)
        checks.require_noise(self.data, self.sample, sums.log_prob / self.data.grid.masses.sum())

    def _set_outliers_aside(self, curves_fitted: bool) -> bool:
        # The search takes a pass, so it waits for a step that could sway a fit of this many.
        sways = self.source.size / 100 if not curves_fitted else min(self.source.size / 1000, outliers.ALONE**2)
        if self.source.whole or self.descent.sums.largest < max(outliers.PAIRED**2, sways):
            return False
        self.data, found = outliers.set_aside(
            self.data, self.descent.point, self.descent.sums.dispersion.max(), curves_fitted
        )
        self.outliers += found
        return bool(found)
