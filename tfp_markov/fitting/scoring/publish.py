"""Writes where a fit stands into the model's curves, with the uncertainty of everything that was learned."""

from dataclasses import replace

import numpy as np

from ...curves import Learned
from ...curves.estimate import Estimate, Finding
from ...curves.terms import Cycle
from ...errors import FitError
from ...parameters import Array
from ..likelihood.point import Point
from ..report import FitReport, Posterior
from ..smoothing import cycles
from ..smoothing.algebra import inverse_root
from ..smoothing.constancy import p_constant
from ..smoothing.hypothesis import Hypothesis, Local
from ..smoothing.posterior import estimate_curve
from .descent import Descent
from .quadratic import Quadratic
from .seasons import Seasons

# With this much information added, the standard deviation of a bounded level is at most 10.
_LEAST_INFORMATION = 0.01


def publish(descent: Descent, seasons: Seasons | None) -> Posterior:
    data, point = descent.data, descent.point
    slots, steps = data.slots, int(data.grid.counts.sum())
    quadratic = descent.shaped or descent.quadratic()
    dispersion = quadratic.sums.dispersion
    owners = np.append(np.arange(len(slots)), point.owners)
    shared = int((~descent.varying).sum())
    weights = {fit.slot: fit.weights for fit in descent.fits if fit.candidates}
    estimates: dict[int, Estimate] = {}
    resolution = float(np.median(data.source.sample(256).dt))
    complexity = len(slots) * np.log(steps) / 2

    # Constants and lines get their error from the joint information, with each curve's level left free.
    members = quadratic.members(None)
    side = quadratic.side(None, members, _LEAST_INFORMATION)
    if shared:
        side = quadratic.with_wiggles(None, members, side, weights)
    root = inverse_root(side.gram)[-len(members) :]
    root = np.roll(root, shared, axis=1) * np.sqrt(dispersion[owners[members]])[:, None]
    rows = dict(zip(members, root))

    for fit in (fit for fit in descent.fits if fit.candidates):
        slot, members = fit.slot, quadratic.members(fit.slot)
        side = quadratic.side(slot, members, _LEAST_INFORMATION)
        plain = quadratic.local(slot, quadratic.side(slot, members))
        local = quadratic.local(slot, quadratic.with_wiggles(slot, members, side, weights))
        # The side has already moved as far as it should, so only its uncertainty enters.
        local.side.score[:] = 0.0
        estimate, side_factor = estimate_curve(fit, local, root[len(root) - shared :, :shared], data.anchor is not None)
        estimate.values += point.values[slot].mean() - local.values.mean()
        estimate.weight_factor = side_factor[-len(members) :][owners[members] == slot] if len(members) else side_factor
        problem = fit.best.problem(plain, plain.essential)
        state = problem.assess(fit.best.units)
        flat = problem.assess((), rough_only=True)
        flat_merit = flat.evidence + np.log(flat.probabilities[0] + 1e-300)
        merit = fit.best.log_prior + state.evidence
        estimate.p_constant = p_constant(plain, replace(fit.best, merit=merit), flat_merit)
        if estimate.p_constant > 1e-3 and slots[slot].curve.constraint.bounded and np.ptp(plain.values) > 1.5:
            # From so far away the quadratic model cannot tell what a constant would score, so a data pass does.
            estimate.p_constant = p_constant(_flattened(descent, quadratic.point, slot), Hypothesis(), 0.0)
        if seasons and seasons.gains[slot] > 0:
            estimate.p_constant = min(estimate.p_constant, float(10 * np.exp(-seasons.gains[slot])))
        complexity += max(-merit - np.log(plain.information.sum()) / 2, 0.0) * plain.dispersion
        estimate.resolution = resolution
        estimates[slot] = estimate

    for number in range(len(slots)):
        if number not in estimates:
            own = [rows[len(slots) + column] for column in np.flatnonzero(point.owners == number)]
            width = shared if not own and not descent.varying[number] else root.shape[1]
            estimates[number] = Estimate.constant(float(point.values[number, 0]), rows[number][:width])
            estimates[number].shared = shared
            estimates[number].weight_factor = np.reshape(own, (len(own), width))
        complexity += _add_terms(estimates[number], point, number, steps)
        if number in descent.spreads:
            complexity += _add_offsets(estimates[number], point.offsets[number], *descent.spreads[number])

    for number, (curve, component) in enumerate(slots):
        estimate = estimates[number]
        diverged = curve.constraint.bounded and np.abs(estimate.values).max() > 700
        if diverged or not all(
            np.isfinite(part).all() for part in (estimate.values, estimate.factor, estimate.weights)
        ):
            name = curve.names[component]
            raise FitError(f"The data do not determine {name}. Give it a fixed value, or try a simpler model.")
    effective = sum(estimate.effective_weights for estimate in estimates.values())
    if any(slot.curve.parameter in data.plan.traits.scale for slot in slots):
        for estimate in estimates.values():
            estimate.degrees_of_freedom = max(steps - effective / len(data.model.columns), 1.0)
    names = [name for name, curve in data.model.parameter_curves.items() if isinstance(curve, Learned)]
    by_name = {name: tuple(estimates[n] for n, s in enumerate(slots) if s.curve.parameter == name) for name in names}
    return Posterior(by_name, FitReport(steps, descent.sums.log_prob, float(effective), float(complexity)))


def _flattened(descent: Descent, point: Point, slot: int) -> Local:
    values = point.values.copy()
    values[slot] = np.average(values[slot], weights=descent.sums.information[slot])
    point = replace(point, values=values)
    sums = descent.data.measure(point)
    quadratic = Quadratic(descent.data, descent.varying, point, sums, sums.score)
    return quadratic.local(slot, quadratic.side(slot, np.zeros(0, int)))


def _add_terms(estimate: Estimate, point: Point, slot: int, steps: int) -> float:
    """Gives the estimate its terms and what they show. Returns their cost in log evidence."""
    cost, parts = 0.0, [np.zeros(0)]
    for (owner, term), columns in zip(point.terms, point.columns):
        if owner != slot:
            continue
        weights = point.weights[columns]
        factor = estimate.weight_factor[sum(map(len, parts)) :][: len(weights)]
        free = term.variances > 1e20
        # The share of each weight's prior variance that the data leave.
        share = np.where(free, 1e-300, np.clip(np.square(factor).sum(axis=1) / term.variances, 1e-300, 1.0))
        estimate.effective_weights += float((1 - share).sum())
        cost += (weights**2 / term.variances - np.log(share))[~free].sum() / 2 + free.sum() * np.log(steps) / 2
        if isinstance(term, Cycle):
            term, weights = cycles.retimed(term, weights, reshape=False)
            waves = slice(-Cycle.EXTRAS)
            season = term.waves(term.turn(term.centre, 200)).numpy() @ weights[waves]
            low, high = np.median(point.values[slot]) + np.array([season.min(), season.max()])
            periods = term.period * (1 + 2 * term.found * np.linalg.norm(factor[-1]) * np.array([0, -1, 1]))
            estimate.findings.append(Finding("cycle", *periods.tolist(), 0.0, float(low), float(high)))  # type: ignore
            if not term.found and estimate.p_constant is not None:
                squared_z = np.square(weights[waves] @ inverse_root(factor[waves] @ factor[waves].T)).sum()
                gain = (squared_z + np.log(share[waves]).sum()) / 2
                estimate.p_constant = min(estimate.p_constant, float(10 * np.exp(-gain)))
        estimate.terms.append(term)
        parts.append(weights)
    estimate.weights = np.concatenate(parts)
    return float(cost)


def _add_offsets(estimate: Estimate, offsets: Array, sd: Array, spread: float) -> float:
    estimate.offsets, estimate.offset_sd, estimate.spread = offsets.copy(), sd, spread
    # The shared curve is the mean of a population, of which the series are a sample.
    estimate.factor = np.column_stack([estimate.factor, np.full(len(estimate.knots), spread / np.sqrt(len(offsets)))])
    estimate.weight_factor = np.column_stack([estimate.weight_factor, np.zeros(len(estimate.weight_factor))])
    estimate.effective_weights += float(np.sum(1 - (sd / spread) ** 2))
    return float(np.sum((offsets / spread) ** 2 / 2 - np.log(sd / spread)))
