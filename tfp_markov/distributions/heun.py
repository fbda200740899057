"""Random steps of a hidden state: Heun's rule for the drift and Euler's for the noise, on substeps that suit each path.

The noise is a Brownian bridge to a given sum, so paths with the same sums stay close whatever their substeps.
"""

import numpy as np
import tensorflow as tf

from ..parameters import Tensor
from . import moments
from .moment_filter import Stretch, System
from .moments import Place

# A substep's length times the quickest rate: one at which a variance is right to 0.5%, and one that is stable.
_ACCURATE, _STABLE = 0.15, 1.5
# A substep lets the noise change the diffusion by about the root of this share.
_SPREADING = 0.05
# The fewest substeps, and the most that are taken for accuracy alone.
_FEWEST, _ENOUGH = 4.0, 64.0
_DIFFERENCE = 1e-6


def stepped(system: System, states: Tensor, stretch: Stretch, normals: Tensor, seed: Tensor) -> Tensor:
    """The `states` (n, h) after a `stretch`, over which the Brownian motions rise by `normals` (n, m) times √dt.

    Without a `seed` they rise evenly. A state is NaN where it explodes.
    """
    size, kept = system.size, ~system.resets

    def terms(place: Place, x: Tensor) -> tuple[Tensor, Tensor]:
        return system.terms(stretch.time(place), system.inside(x), place.mean_of(stretch.values))

    def count(rows: Tensor, done: Tensor, x: Tensor, dt: Tensor) -> Tensor:
        drift, loading = terms(Place(rows, done, done, done + _DIFFERENCE), x)
        sd = _sd(loading)
        sizes = _DIFFERENCE * (tf.abs(x) + tf.abs(drift) * dt[:, None] + sd * tf.sqrt(dt[:, None])) + 1e-100
        copies, early = tf.tile(rows, [size]), tf.tile(done, [size])
        moved = tf.reshape(x + np.eye(size)[:, None] * sizes, [-1, size])
        drifts, loadings = terms(Place(copies, early, early, early + _DIFFERENCE), moved)
        slope, spread = (
            tf.transpose(tf.reshape(after, [size, -1, size]) - before, [2, 0, 1]) / tf.transpose(sizes)
            for after, before in ((drifts, drift), (_sd(loadings), sd))
        )
        turns, spreading = moments.quickest_rate(slope) * dt, tf.reduce_max(tf.square(moments.diagonal(spread)), 0) * dt
        needed = tf.clip_by_value(tf.maximum(turns / _ACCURATE, spreading / _SPREADING), _FEWEST, _ENOUGH)
        return tf.where(tf.math.is_finite(turns + spreading), tf.maximum(needed, turns / _STABLE), np.float64(1))

    def substep(number: Tensor, paths: Tensor) -> tuple[Tensor, Tensor]:
        fresh = tf.zeros_like(normals)
        if seed is not None:
            fresh = tf.random.stateless_normal(tf.shape(normals), seed + tf.stack([number + 1, 0]), dtype=tf.float64)

        def advance(rows: Tensor, own: Tensor) -> Tensor:
            done, x, left = tf.split(tf.transpose(own), [1, size, normals.shape[1]], 1)
            done, dt, restart = done[:, 0], tf.gather(stretch.dt, rows), tf.gather(stretch.restart, rows)
            x = tf.where((done == restart)[:, None], x * kept, x)
            end, stop = done + 1 / count(rows, done, x, dt), tf.where(done < restart, restart, np.float64(1))
            end = tf.where(end < stop - 1e-9, end, stop)
            share, time = ((end - done) / (1 - done))[:, None], ((end - done) * dt)[:, None]
            rise = share * left + tf.sqrt((end - done)[:, None] * (1 - share)) * tf.gather(fresh, rows)
            first = terms(Place(rows, done, done, end), x)[0]
            loading = terms(Place(rows, (done + end) / 2, done, end), x + first * time / 2)[1]
            shock = loading * rise if loading.shape.rank == 2 else tf.reduce_sum(loading * rise[:, None], 2)
            shock *= tf.sqrt(dt)[:, None]
            last = terms(Place(rows, end, done, end), x + first * time + shock)[0]
            x = system.inside(x + (first + last) * time / 2 + shock)
            return tf.transpose(tf.concat([end[:, None], x, left - rise], 1))

        return number + 1, tf.ensure_shape(moments.updated(paths, paths[:, 0] < 1, advance), paths.shape)

    # A path holds the share of its step that is done, its state, and how far its Brownian motions have yet to rise.
    paths = tf.concat([tf.zeros_like(states[:, :1]), system.inside(states) * kept, normals], 1)
    _, paths = tf.while_loop(
        lambda _, paths: tf.reduce_any(paths[:, 0] < 1), substep, (0, paths), maximum_iterations=moments.MOST_SUBSTEPS
    )
    return tf.where(paths[:, :1] < 1, np.float64("nan"), paths[:, 1 : 1 + size])


def _sd(loading: Tensor) -> Tensor:
    return tf.abs(loading) if loading.shape.rank == 2 else tf.sqrt(tf.reduce_sum(tf.square(loading), 2))
