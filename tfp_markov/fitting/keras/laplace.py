"""Priors and bands for curves that an optimizer has trained, by the linearised Laplace approximation.

A network is replaced by its tangent in the weights (Immer, Korzepa and Bauer, 2021), and the prior of that linear
model is tuned by its own evidence (Antorán et al., 2022). The result is a table, like that of the default estimator.
"""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from scipy.interpolate import make_interp_spline

from ...curves import Varying
from ...curves.estimate import Estimate
from ...curves.network import Tangents
from ...limits import require_memory
from ...parameters import Array
from ..likelihood.point import Point, Sums
from ..smoothing.algebra import inverse_root
from ..smoothing.constancy import smooth_test
from ..smoothing.posterior import extended
from ..smoothing.shrinkage import best_variances
from .trainable import Part, Trainable

# Distances beyond the data at which a curve is tabulated, in lengths of the data. Further out it is flat.
_BEYOND = np.linspace(0, 1, 65)[1:] ** 2
_MOST_TANGENTS = 800
_RANK = 48


@dataclass
class Linearised:
    """A component near the fit: its `values` at the knots move by `features` times the weights in `columns`."""

    values: Array
    features: Array
    columns: Array
    # The part of the values that the present weights do not account for. Only a network has one.
    rest: Array


class Laplace:
    """Tunes the prior of `trainable`, and writes its curves with their bands into the model."""

    def __init__(self, trainable: Trainable) -> None:
        self.trainable, self.grid = trainable, trainable.grid
        self.tangents = {network: Tangents(network) for network in trainable.networks if network.trainable_weights}
        for network in self.tangents:
            request = f"The bands of a network with {network.count_params():,} weights"
            require_memory(2 * _MOST_TANGENTS * network.count_params(), request, "Use a smaller network.")
        first, last = trainable.first, trainable.last
        self.beyond = np.concatenate([first - (last - first) * _BEYOND[::-1], last + (last - first) * _BEYOND])
        inside = np.linspace(first, last, np.clip((4 if trainable.networks else 2) * len(self.grid), 256, 2048) + 1)
        self.knots = np.unique(np.concatenate([self.beyond, inside, self.grid.nodes]))
        self.nodes = np.searchsorted(self.knots, self.grid.nodes)

    def tune(self) -> None:
        """Sets the prior of the cosines and terms from the data, as they look from where the training stands."""
        trainable = self.trainable
        if not any(orders.any() for part in trainable.parts for orders in part.orders):
            return
        point, weights, variances = trainable.point(), trainable.weights().numpy(), []
        sums, terms = trainable.measure(point), iter(point.columns)
        for number, part in enumerate(trainable.parts):
            features = trainable.cosines(part, tf.constant(self.grid.nodes)).numpy()
            blocks = [(features.T * sums.information[number] @ features, sums.score[number] @ features)]
            blocks += [(sums.term_information[own, own], sums.term_score[own]) for _, own in zip(part.terms, terms)]
            shares = np.split(weights[part.columns], np.cumsum([len(orders) for orders in part.orders]))
            for (gram, score), own, orders in zip(blocks, shares, part.orders):
                dispersion = sums.dispersion[number]
                variances.append(best_variances(gram / dispersion, (score + gram @ own) / dispersion, orders))
        trainable.set_prior(np.concatenate(variances))

    def publish(self) -> tuple[float, float]:
        """Writes the estimates into the curves. Returns the effective number of weights and their cost in evidence."""
        trainable, parts = self.trainable, self.trainable.parts
        point = trainable.point()
        sums = trainable.measure(point)
        pieces, weights, variances, owners = self._linearise(point, sums)
        information, score, shares = self._quadratic(pieces, point, sums, len(weights))
        free = np.isinf(variances)
        widest = np.array([part.scale * (10 if part.slot.curve.constraint.bounded else 1e4) for part in parts])
        precision = 1 / np.where(free, widest[owners] ** 2, variances)
        posterior = information + np.diag(precision + 1e-12 * np.diag(information))

        # With the weights of constants and lines last, their errors need only the last columns of the root.
        fixed = np.array([not isinstance(part.slot.curve, Varying) for part in parts])[owners]
        order, shared = np.argsort(fixed, kind="stable"), int(fixed.sum())
        root = np.roll(inverse_root(posterior[np.ix_(order, order)]), shared, axis=1)[np.argsort(order)]
        step = root @ (root.T @ (score - precision * weights * ~free))
        effective = shares @ (1 - precision * np.square(root).sum(axis=1))

        estimates = []
        for number, (part, piece) in enumerate(zip(parts, pieces)):
            terms = part.columns[part.cosines :]
            errors = np.vstack([piece.features @ root[piece.columns], root[terms]]) * np.sqrt(sums.dispersion[number])
            # An optimizer stops short of the optimum, or circles it. The band allows for the way that is left.
            left = np.append(piece.features @ step[piece.columns] - piece.rest, step[terms])
            estimate = self._estimate(part, piece.values, np.column_stack([left, errors]), shared + 1)
            estimate.terms, estimate.weights = list(part.terms), weights[terms]
            estimate.effective_weights = float(effective[number])
            if isinstance(part.slot.curve, Varying) and not part.terms:
                estimate.p_constant = self._p_constant(point.values[number], sums, number)
            estimates.append(estimate)
        for curve in trainable.learned:
            curve.estimates = tuple(one for one, part in zip(estimates, parts) if part.slot.curve is curve)

        narrowing = np.linalg.slogdet((posterior / np.sqrt(np.outer(precision, precision)))[~free][:, ~free])[1]
        cost = (
            (precision * (weights + step) ** 2)[~free].sum() + narrowing + free.sum() * np.log(self.grid.counts.sum())
        )
        return float(effective.sum()), float(cost / 2)

    def underfitted(self) -> list[str]:
        """The components whose networks leave a clear pattern in the scores."""
        sums, flat = self.trainable.measure(self.trainable.point()), np.zeros(len(self.grid))
        trained = [(n, part) for n, part in enumerate(self.trainable.parts) if part.network in self.tangents]
        return [part.slot.name for number, part in trained if self._p_constant(flat, sums, number) < 1e-6]

    def _p_constant(self, values: Array, sums: Sums, slot: int) -> float:
        information = sums.information[slot] + 1e-300
        return smooth_test(values, sums.score[slot], information, sums.dispersion[slot], self.grid.counts.sum())

    def _linearise(self, point: Point, sums: Sums) -> tuple[list[Linearised], Array, Array, Array]:
        """Each component, and the value, prior variance and owner of each weight. Networks add weights at the end."""
        trainable, knots = self.trainable, tf.constant(self.knots)
        weights, variances, pieces = trainable.weights(), trainable.variances, []
        owners = [number for number, part in enumerate(trainable.parts) for _ in part.columns]
        for part in trainable.parts:
            values, features = trainable.in_time(part, knots, weights).numpy(), trainable.cosines(part, knots).numpy()
            pieces.append(Linearised(values, features, part.columns[: part.cosines], np.zeros(len(values))))
        for network, tangents in self.tangents.items():
            served = [number for number, part in enumerate(trainable.parts) if part.network is network]
            count = len(served)
            inside = np.linspace(0, len(self.grid) - 1, max(min(_MOST_TANGENTS // count, 200) - 16, 8)).astype(int)
            times = np.union1d(self.grid.nodes[inside], np.append(self.beyond[:64:8], self.beyond[:63:-8]))
            directions = tangents.principal(trainable.standard(times), count, 64 * count)
            size = count + directions.shape[2]
            gram, score = np.zeros((size, size)), np.zeros(size)
            for number, level, own in zip(served, np.eye(count), directions):
                piece, information = pieces[number], sums.information[number]
                moves = make_interp_spline(times, own * trainable.parts[number].scale, 1)(self.knots)
                piece.features = np.hstack([np.tile(level, (len(moves), 1)), moves])
                piece.columns = len(owners) + np.arange(size)
                piece.rest = piece.values - point.values[number].mean()
                features = piece.features[self.nodes]
                gram += features.T * information @ features / sums.dispersion[number]
                score += (
                    (sums.score[number] + information * piece.rest[self.nodes]) @ features / sums.dispersion[number]
                )
            variances = np.append(variances, best_variances(gram, score, 1.0 * (np.arange(size) >= count)))
            owners += served + served[:1] * (size - count)
        return pieces, np.pad(weights, (0, len(owners) - len(weights))), variances, np.array(owners, int)

    def _quadratic(self, pieces: list[Linearised], point: Point, sums: Sums, size: int) -> tuple[Array, Array, Array]:
        """The information and score of all weights, and the share (components, weights) of each in the former."""
        features = [piece.features[self.nodes] for piece in pieces]
        owners = np.append(np.repeat(range(len(pieces)), [own.shape[1] for own in features]), range(len(pieces)))
        joint, scores = sums.project(
            np.column_stack([*features, *(piece.rest[self.nodes] for piece in pieces)]), owners
        )
        # Components that share a network share weights. The rests count as one more weight, whose value is 1.
        terms = self.trainable.term_columns
        columns = np.concatenate([*(piece.columns for piece in pieces), np.full(len(pieces), size), terms])
        placing = np.eye(size + 1)[columns]
        joint = placing.T @ joint @ placing
        information, score = joint[:-1, :-1], (scores @ placing + joint[-1])[:-1]
        shares = np.zeros((len(pieces), size))
        shares[point.owners, terms] = 1.0
        for number, (piece, own) in enumerate(zip(pieces, features)):
            shares[number, piece.columns] = sums.information[number] @ own**2
        return information, score, shares / np.maximum(shares.sum(axis=0), 1e-300)

    def _estimate(self, part: Part, values: Array, errors: Array, shared: int) -> Estimate:
        """`errors` is a factor for the knots and then for the weights of terms. Its first columns are `shared`."""
        knots, count = self.knots, len(self.knots)
        if not isinstance(part.slot.curve, Varying):
            estimate = Estimate.constant(float(values[0]), errors[0, :shared])
            estimate.weight_factor = errors[count:, :shared]
            return estimate
        first, last = self.trainable.first, self.trainable.last
        inside = np.append((knots >= first) & (knots <= last), np.ones(len(errors) - count, bool))
        errors[:count, 0] = np.interp(knots, knots[inside[:count]], errors[:count][inside[:count], 0])
        own = errors[:, shared:]
        if own.shape[1] > _RANK:
            # Rows count alike whatever their size, so that the wide band beyond the data crowds out nothing.
            rows = (own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1e-300))[
                np.r_[:count:4, count : len(own)]
            ]
            own = own @ np.linalg.eigh(rows.T @ rows)[1][:, -_RANK - (len(errors) - count) :]
        factor = np.column_stack([errors[:, :shared], own])
        estimate = Estimate(knots, values, factor[:count], shared, weight_factor=factor[count:])
        return extended(estimate, np.array([first, last]), values[self.nodes].var())
