"""Priors and bands for curves that an optimizer trains, by the linearised Laplace approximation.

A network is replaced by its tangent in the weights (Immer, Korzepa and Bauer, 2021), and the prior of that linear
model is tuned by its own evidence (Antorán et al., 2022).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy.interpolate import make_interp_spline

from ...curves import Learned, Varying
from ...curves.component import ComponentFit
from ...curves.estimate import Estimate
from ...curves.learned import checksum, follow_state
from ...curves.network import Shift, Tangents
from ...curves.terms import Term
from ...data.steps import Steps
from ...data.withheld import Withheld
from ...errors import FitError
from ...limits import require_memory
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Attached, Point, Sums
from ..likelihood.priors import under_prior
from ..likelihood.source import Source, log_likelihood
from ..report import FitReport
from ..scoring.identifiability import opened, undetermined
from ..smoothing.algebra import inverse_root
from ..smoothing.constancy import smooth_test
from ..smoothing.grid import BASE_CELLS, even_cuts
from ..smoothing.posterior import extended
from ..smoothing.shrinkage import best_variances
from . import network_inputs, own_weights
from .state import KerasModel, describe, holding, install, learned, source_of

# Distances beyond the data at which a curve is tabulated, in lengths of the data. Further out it is flat.
_BEYOND = np.linspace(0, 1, 65)[1:] ** 2
# The most outputs of a network whose gradients are taken, and the directions that a band keeps. They bound the work.
_MOST_TANGENTS, _RANK = 800, 48
_DIVERGED = (
    "The training has reached a loss that is not finite. Lower the learning rate, give the optimizer a clipnorm, "
    "or fit without compile()."
)


def refresh(model: KerasModel) -> None:
    """Brings the report and the bands up to date, if the weights have changed. Without the data they cannot be."""
    state, data = model._state, model.fitted
    if data is None or not tf.executing_eagerly() or state.described == checksum(model.weights):
        return
    if not (curves := learned(model)) or not all(curve.forms for curve in curves.values()):
        return  # the default estimator has yet to end its first epoch
    report = state.report or FitReport(len(data), np.nan, np.nan, np.nan)
    state.derived = {}
    if isinstance(data, Withheld) or data.skipped:
        return describe(model, replace(report, log_likelihood=np.nan))
    tuned = {name: curve for name, curve in curves.items() if curve.trainable and curve.fits[0].variances is not None}
    if state.laplace is None or tuned and list(tuned) != list(state.laplace.curves):
        state.laplace = Laplace(model, source_of(model), tuned)
    source = state.laplace.data.source
    if tuned:
        report = state.laplace.write_posterior()
        # Each of the equations' own weights that the data determine costs as a level does.
        own = own_weights.effective_number(model, state.laplace.data)
        edf, occam = report.effective_weights + own, report.complexity + own * float(np.log(source.weight)) / 2
        report = replace(report, effective_weights=edf, complexity=occam, stale=[*source.stale], held=source.held)
        report = replace(report, outliers=[*source.outliers])
    if not np.isfinite(total := log_likelihood(model, source)):
        raise FitError(_DIVERGED)
    describe(model, replace(report, steps=source.size, log_likelihood=total))


@dataclass
class _Linearised:
    """A component near the fit: its `values` at the knots move by `basis` times the weights in `columns`."""

    fit: ComponentFit
    values: Array
    basis: Array
    columns: Array
    term_columns: Array
    # The part of the values that the present weights do not account for. Only a network has one.
    rest: Array


class Laplace:
    """The data pass of a training, in which `curves` are learned and the model's others are held."""

    def __init__(self, model: KerasModel, source: Source, curves: Mapping[str, Learned]) -> None:
        self.model, self.curves = model, curves
        data = DataPass.of(holding(model, {n: c for n, c in learned(model).items() if n not in curves}), source)
        self.data = data.regridded(even_cuts(np.sort(source.sample(16384).time(data.anchor)), BASE_CELLS))
        networks = (curve.network for curve in curves.values() if curve.network is not None)
        self.tangents = {network: Tangents(network) for network in networks if network.trainable_weights}
        for network in self.tangents:
            request = f"The bands of a network with {network.count_params():,} weights"
            require_memory(2 * _MOST_TANGENTS * network.count_params(), request, "Use a smaller network.")

    @cached_property
    def steps(self) -> Steps:
        """The steps to train on. Fine-tuning leaves out those that the default estimator did."""
        steps, report = Steps.joined(chunk.steps for chunk in self.data.chunks()), self.model._state.report
        return steps.take(~np.isin(steps.time(1.0), [time for time, _ in report.outliers])) if report else steps

    def measure(self, point: Point, data: DataPass | None = None) -> Sums:
        with np.errstate(all="ignore"):
            sums = (data or self.data).measure(point)
        if not sums.is_finite:
            raise FitError(_DIVERGED)
        return sums

    def _measure_networks(self, point: Point) -> Sums:
        """`measure` with what the networks add for their inputs, which the point does not hold."""
        curves = {name: curve for name, curve in self.curves.items() if curve.network_inputs}
        if not curves:
            return self.measure(point)
        count, plan = len(point.weights), self.data.plan
        for slot, (curve, component) in enumerate(self.data.slots):
            if curve.network_inputs and curve.inputs:
                term = Shift(curve, component, variances=np.ones(1))
                point = point.with_term(len(point.terms), Attached(slot, term), np.ones(1))
        of_state = follow_state(curves.values())
        captured = (*plan.captured, *of_state, *(form.output for name in of_state for form in curves[name].forms))
        sums = self.measure(point, replace(self.data, plan=replace(plan, captured=captured)))
        terms = sums.term_score[:count], sums.term_information[:count, :count], sums.term_cross[..., :count]
        return replace(sums, term_score=terms[0], term_information=terms[1], term_cross=terms[2])

    def tune(self) -> None:
        """Sets the prior of the cosines and terms from the data, as they look from where the training stands."""
        fits = self._fits()
        if any(fit.variances is None for fit in fits) or not any(o.any() for fit in fits for o in fit.form.orders):
            return
        point, tuned = self._point(), []
        sums, terms = self._measure_networks(point), iter(point.columns)
        for slot, fit in enumerate(fits):
            form, waves, dispersion = fit.form, fit.form.waves(self.data.grid.nodes), sums.dispersion[slot]
            blocks = [(sums.between(slot, waves.T, np.full(waves.shape[1], slot), waves), sums.score[slot] @ waves)]
            blocks += [(sums.term_information[own, own], sums.term_score[own]) for _, own in zip(form.terms, terms)]
            weights = np.split(fit.weights * form.units, np.cumsum([len(orders) for orders in form.orders]))
            variances = [
                best_variances(gram / dispersion, (score + gram @ own) / dispersion, orders)
                for (gram, score), own, orders in zip(blocks, weights, form.orders)
            ]
            tuned.append(replace(fit, variances=np.concatenate(variances)))
        self._install(tuned)

    def write_posterior(self) -> FitReport:
        """Gives each component its posterior. The report has effective weights and complexity, but no likelihood."""
        point, slots, steps = self._point(self._stand_ins), self.data.slots, self.data.grid.counts.sum()
        sums = self._measure_networks(point)
        parts, weights, precision, owners = self._linearise(point, sums)
        information, score, shares = self._project(parts, sums, len(weights))
        # A weight without a prior gets a wide one, so that its band ends.
        free, units = precision == 0, np.array([part.fit.form.scale for part in parts])
        precision[free] = (units * np.where(self.data.bounded, 10, 1e4))[owners][free] ** -2.0
        priors, levels = self.data.priors, point.values.mean(axis=1)
        given = np.array([parts[slot].columns[0] for slot in priors.given], int)
        _, pull, own = (part[priors.is_given] for part in priors.at(levels))
        score[given], precision[given] = score[given] + pull, own
        posterior = information + np.diag(precision + 1e-12 * np.diag(information))

        # With the weights of constants and lines last, their errors need only the last columns of the root.
        fixed = np.array([not isinstance(slot.curve, Varying) for slot in slots])[owners]
        order, shared = np.argsort(fixed, kind="stable"), int(fixed.sum())
        root = np.roll(inverse_root(posterior[np.ix_(order, order)]), shared, axis=1)[np.argsort(order)]
        # An optimizer stops short of the mode, or circles it.
        step = root @ (root.T @ (score - precision * weights * ~free))
        edf, estimates = shares @ (1 - precision * np.square(root).sum(axis=1)), []
        covariance, variances = root[given] @ root[given].T, np.zeros(len(slots))
        variances[priors.is_given] = np.diag(covariance)
        dispersion = priors.dispersion(point, sums, variances, self.data.measure)
        levels[priors.is_given] += step[given]
        cost = priors.cost(levels, covariance, steps) + (free.sum() - len(slots)) * np.log(steps) / 2
        for slot, part in enumerate(parts):
            errors = np.vstack([part.basis @ root[part.columns], root[part.term_columns]]) * dispersion[slot] ** 0.5
            estimate = self._estimate(
                part, part.basis @ step[part.columns] - part.rest, errors, shared, slots[slot].curve
            )
            estimate.terms = [term for owner, term in point.terms if owner == slot]
            estimate.weights = (weights + step)[part.term_columns]
            estimate.effective_weights, estimate.resolution = float(edf[slot]), float(np.median(self.steps.dt))
            if isinstance(slots[slot].curve, Varying) and slots[slot].curve.time and not estimate.terms:
                estimate.p_constant = self._p_constant(point.values[slot], sums, slot)
            if part.fit.form.series:
                estimate = estimate.with_offsets(
                    point.offsets[slot], part.fit.posterior.offset_sd, part.fit.posterior.spread
                )
            if prior := priors.given.get(slot):
                settled, gain = under_prior(estimate, prior, levels[slot])
                estimate, cost = replace(settled, effective_weights=estimate.effective_weights), cost - gain
            estimates.append(estimate)
        estimates = opened(self.data, sums.total, estimates)
        self._install([replace(part.fit, posterior=estimate) for part, estimate in zip(parts, estimates)])
        narrowing = np.linalg.slogdet((posterior / np.sqrt(np.outer(precision, precision)))[~free][:, ~free])[1]
        occam = (precision * (weights + step) ** 2)[~free].sum() + narrowing
        edf, found = sum(e.effective_weights for e in estimates), undetermined(self.data, sums.total, estimates)
        return FitReport(0, np.nan, edf, float(occam / 2 + cost), undetermined=found)

    def underfitted(self) -> list[str]:
        """The components whose networks leave a clear pattern in the scores."""
        trained = [(number, slot) for number, slot in enumerate(self.data.slots) if slot.curve.network in self.tangents]
        trained = [(number, slot) for number, slot in trained if slot.curve.time]
        sums, flat = trained and self._measure_networks(self._point()), np.zeros(len(self.data.grid))
        return [slot.name for number, slot in trained if sums and self._p_constant(flat, sums, number) < 1e-6]

    @cached_property
    def _ends(self) -> Array:
        return np.array([self.steps.t.min(), self.steps.time(1.0).max()])

    @cached_property
    def _knots(self) -> Array:
        (first, last), nodes = self._ends, self.data.grid.nodes
        inside = np.linspace(first, last, np.clip((4 if self.tangents else 2) * len(nodes), 256, 2048) + 1)
        return np.unique(
            np.concatenate([first - (last - first) * _BEYOND, inside, nodes, last + (last - first) * _BEYOND])
        )

    def _fits(self) -> list[ComponentFit]:
        return [fit for curve in self.curves.values() for fit in curve.fits]

    def _install(self, fits: list[ComponentFit]) -> None:
        waiting = iter(fits)
        install(self.model, {name: [next(waiting) for _ in curve.labels] for name, curve in self.curves.items()})

    @cached_property
    def _stand_ins(self) -> dict[int, list[Term]]:
        """By slot, the smooth effects that carry the band of a network's inputs."""
        sample, slots = self.data.source.sample(16384), enumerate(self.data.slots)
        return {n: network_inputs.stand_ins(slot, self.data, sample) for n, slot in slots if slot.curve.network_inputs}

    def _point(self, stand_ins: Mapping[int, list[Term]] | None = None) -> Point:
        """Where the weights stand, as the data pass takes it."""
        values, weights, offsets = zip(*(own for c in self.curves.values() for own in c.parts(self.data.grid.nodes)))
        added = [(stand_ins or {}).get(slot, []) for slot in range(len(values))]
        terms = tuple(Attached(n, term) for n, fit in enumerate(self._fits()) for term in fit.form.terms + added[n])
        weights = tuple(np.pad(own, (0, sum(len(t.variances) for t in more))) for own, more in zip(weights, added))
        padded = [own if len(own) else np.zeros(max(map(len, offsets))) for own in offsets]
        return Point(np.array(values), terms, np.concatenate(weights), np.array(padded))

    def _p_constant(self, values: Array, sums: Sums, slot: int) -> float:
        information, steps = sums.information[slot] + 1e-300, self.data.grid.counts.sum()
        coupling = None if sums.dense is None else sums.dense.block(slot)
        return smooth_test(values, sums.score[slot], information, sums.dispersion[slot], steps, coupling)

    def _linearise(self, point: Point, sums: Sums) -> tuple[list[_Linearised], Array, Array, Array]:
        """Each component, and the value, prior precision and slot of each weight. Networks add weights at the end."""
        knots, nodes, parts = self._knots, self.data.grid.nodes, []
        weights, precision, owners = np.zeros(0), np.zeros(0), list[int]()
        tables = [values for curve in self.curves.values() for values, _, _ in curve.parts(knots)]
        for slot, (fit, values) in enumerate(zip(self._fits(), tables)):
            form, own = fit.form, slice(fit.form.term_rows.stop)
            added = [
                1 / network_inputs.prior_variances(self.data.slots[slot], term, sums, slot, rows)
                for (_, term), rows in zip(point.terms, point.columns)
                if term in self._stand_ins.get(slot, ())
            ]
            count = own.stop + sum(map(len, added))
            columns, term_columns = np.split(len(owners) + np.arange(count), [form.cosines])
            parts.append(_Linearised(fit, values, form.waves(knots), columns, term_columns, np.zeros(len(knots))))
            weights = np.concatenate([weights, (fit.weights * form.units)[own], np.zeros(count - own.stop)])
            precision = np.concatenate([precision, (fit.prior[1] * fit.steps / form.units**2)[own], *added])
            owners += [slot] * count
        for network, tangents in self.tangents.items():
            served = [number for number, slot in enumerate(self.data.slots) if slot.curve.network is network]
            count, rows = len(served), np.searchsorted(knots, nodes)
            inside = np.linspace(0, len(nodes) - 1, max(min(_MOST_TANGENTS // count, 200) - 16, 8)).astype(int)
            times = np.union1d(nodes[inside], np.append(knots[:64:8], knots[:-65:-8]))
            directions = np.zeros((count, len(times), 0))
            if self.data.slots[served[0]].curve.time:
                given = parts[served[0]].fit.form.network_inputs(times).numpy()
                directions = tangents.principal(given, count, 64 * count)
            size = count + directions.shape[2]
            gram, score = np.zeros((size, size)), np.zeros(size)
            for slot, level, own_directions in zip(served, np.eye(count), directions):
                part, information = parts[slot], sums.information[slot] / sums.dispersion[slot]
                moves = np.zeros((len(knots), 0))
                if own_directions.size:
                    moves = make_interp_spline(times, own_directions * part.fit.form.scale, 1)(knots)
                part.basis = np.hstack([np.tile(level, (len(moves), 1)), moves])
                part.columns, part.rest = len(owners) + np.arange(size), part.values - point.values[slot].mean()
                gram += part.basis[rows].T * information @ part.basis[rows]
                score += (sums.score[slot] / sums.dispersion[slot] + information * part.rest[rows]) @ part.basis[rows]
            precision = np.append(precision, 1 / best_variances(gram, score, 1.0 * (np.arange(size) >= count)))
            owners += served + served[:1] * (size - count)
        return parts, np.pad(weights, (0, len(owners) - len(weights))), precision, np.array(owners, int)

    def _project(self, parts: list[_Linearised], sums: Sums, size: int) -> tuple[Array, Array, Array]:
        """The information and score of all weights, and the share (components, weights) of each in the former."""
        rows, slots = np.searchsorted(self._knots, self.data.grid.nodes), np.arange(len(parts))
        basis = np.column_stack([*(part.basis[rows] for part in parts), *(part.rest[rows] for part in parts)])
        joint, scores = sums.project(basis, np.append(slots.repeat([len(part.columns) for part in parts]), slots))
        # Components that share a network share weights. The rests count as one more weight, whose value is 1.
        columns = [*(part.columns for part in parts), np.full(len(parts), size), *(p.term_columns for p in parts)]
        placing, shares = np.eye(size + 1)[np.concatenate(columns)], np.zeros((len(parts), size))
        joint = placing.T @ joint @ placing
        for slot, part in enumerate(parts):
            shares[slot, part.columns] = sums.information[slot] @ part.basis[rows] ** 2
            shares[slot, part.term_columns] = 1
        return joint[:-1, :-1], (scores @ placing + joint[-1])[:-1], shares / np.maximum(shares.sum(axis=0), 1e-300)

    def _estimate(self, part: _Linearised, to_mode: Array, errors: Array, shared: int, curve: Learned) -> Estimate:
        """`errors` is a factor for the knots and then for the weights of terms. Its first columns are `shared`."""
        knots, count = self._knots, len(self._knots)
        if not isinstance(curve, Varying):
            constant = Estimate.constant(float(part.values[0] + to_mode[0]), errors[0, :shared])
            return replace(constant, weight_factor=errors[count:, :shared])
        own = errors[:, shared:]
        if own.shape[1] > _RANK:
            # Rows count alike whatever their size, so that the wide band beyond the data crowds out nothing.
            rows = own[np.r_[:count:4, count : len(own)]]
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
            own = own @ np.linalg.eigh(rows.T @ rows)[1][:, -_RANK - (len(errors) - count) :]
        factor, inside = np.column_stack([errors[:, :shared], own]), knots.clip(*self._ends)
        values = part.values + np.interp(inside, knots, to_mode)
        estimate = Estimate(knots, values, factor[:count], shared, weight_factor=factor[count:])
        return extended(estimate, self._ends, np.interp(self.data.grid.nodes, knots, values).var())
