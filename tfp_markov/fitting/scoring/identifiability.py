"""Which parameters the data do not determine."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from ...curves.estimate import Estimate
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..report import Posterior, Undetermined

# An eigenvalue of the levels' correlations below this is zero. Finite differences leave about 1e-12.
_SINGULAR = 1e-9
# A level takes part in a combination if this much of it lies along singular directions.
_PART = 1e-3
# An interval that keeps this share of its prior's, or of its range, says hardly more. The data then weigh about half
# as much as the prior.
_KEPT = 0.8
# A positive parameter whose interval spans this factor has no known size.
_BOUNDLESS = 1e4
_LEVEL = 0.95
# On a ridge with no prior, an interval reaches this far on a bounded scale, and else so many times the level's size.
_OPEN_BOUNDED, _OPEN = 20.0, 1e4


def judged(data: DataPass, information: Array, posterior: Posterior) -> Posterior:
    """The posterior with what it leaves open, from the data's `information` (slots, slots) on the levels."""
    estimates = opened(data, information, posterior.of_slots(data.slots))
    report = replace(posterior.report, undetermined=undetermined(data, information, estimates))
    return replace(posterior.with_estimates(data.slots, estimates), report=report)


def opened(data: DataPass, information: Array, estimates: Sequence[Estimate]) -> list[Estimate]:
    """The estimates with all but endless intervals for constants that neither the data nor a prior tell apart.

    Such a ridge may be curved, and then no local approximation shows how far it goes.
    """
    result, levels = list(estimates), np.array([estimate.values.mean() for estimate in estimates])
    for slot in (slot for own in _ridges(information + np.diag(data.priors.at(levels)[2])) for slot in own):
        if data.slots[slot].curve.is_flat and slot not in data.priors.given:
            reach = ndtri((1 + _LEVEL) / 2) * float(np.linalg.norm(estimates[slot].factor[0]))
            far = _OPEN_BOUNDED if data.bounded[slot] else max(_OPEN * abs(levels[slot]), reach)
            result[slot] = replace(estimates[slot], profile=np.outer([reach, far], [-1, 1]))
    return result


def undetermined(data: DataPass, information: Array, estimates: Sequence[Estimate]) -> list[Undetermined]:
    groups = _ridges(information)
    found = [Undetermined("combination", [data.slots[slot].name for slot in own]) for own in groups if len(own) > 1]
    for slot, ((curve, _), estimate) in enumerate(zip(data.slots, estimates)):
        if not curve.is_flat or not curve.constraint.is_separable(len(curve.labels)):
            continue
        below, above = np.ravel(estimate.reach(estimate.knots[:1], _LEVEL))
        name, ends, tails = data.slots[slot].name, curve.constraint.ends, np.array([1 - _LEVEL, 1 + _LEVEL]) / 2
        if (prior := data.priors.given.get(slot)) or data.priors.precision[slot]:
            limits = prior.quantiles(tails) if prior else ndtri(tails) / np.sqrt(data.priors.precision[slot])
            if (kept := float((below + above) / np.ptp(limits))) > _KEPT:
                found.append(Undetermined("prior", [name], kept))
        elif not any(slot in own and len(own) > 1 for own in groups):
            if np.isfinite(ends).all():
                limits = curve.constraint.each(tf.constant(estimate.values[0] + np.array([-below, above])))
                is_open = np.ptp(limits) > _KEPT * np.ptp(ends)
            else:
                is_open = below + above > np.log(_BOUNDLESS) if curve.constraint.bounded else [slot] in groups
            found += [Undetermined("open", [name])] * bool(is_open)
    return found


def _ridges(information: Array) -> list[list[int]]:
    """The groups of levels that can change together at no cost in likelihood."""
    root = np.sqrt(np.maximum(np.diag(information), 1e-300))
    values, vectors = np.linalg.eigh(information / root / root[:, None])
    null = vectors[:, values < _SINGULAR]
    if not null.size:
        return []
    linked = np.abs(null @ null.T) > _PART
    labels = connected_components(linked)[1]
    return [np.flatnonzero(labels == label).tolist() for label in np.unique(labels[np.diag(linked)])]
