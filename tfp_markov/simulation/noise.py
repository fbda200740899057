"""The random numbers that drive paths."""

import math
from collections.abc import Callable
from copy import copy

import numpy as np

from ..errors import InputError
from ..parameters import Array

_PAIRS = 1 << 15


class _Stream:
    """Numbers that `draw` makes in batches from random bits, and that are handed out in any amounts."""

    def __init__(self, draw: Callable[[Array], Array], random: np.random.Generator) -> None:
        self._draw, self._bits = draw, np.random.SFC64(random.integers(2**63, size=2))
        self._left = np.zeros(0, np.uint8)

    def take(self, *shape: int, dtype: type | None = None) -> Array:
        parts, missing = [], math.prod(shape)
        while missing > len(self._left):
            parts.append(self._left)
            missing, self._left = missing - len(self._left), self._draw(self._bits.random_raw(_PAIRS))
        last, self._left = self._left[:missing], self._left[missing:]
        return (np.concatenate([*parts, last], dtype=dtype) if parts or dtype else last).reshape(shape)


def _box_muller(bits: Array) -> Array:
    # Drawing noise is most of the cost of a path, and this is four times as fast as Generator.standard_normal.
    # The 32 bits of the radius reach 6.8 standard deviations.
    radius, angle = bits.view(np.uint32)[:_PAIRS].astype(np.float32), bits.view(np.int32)[_PAIRS:].astype(np.float32)
    radius += 0.5
    radius *= 2.0**-32
    np.sqrt(np.multiply(np.log(radius, radius), -2, radius), radius)
    angle *= 2 * np.pi * 2.0**-32
    pairs = np.empty((2, _PAIRS), np.float32)
    np.cos(angle, pairs[0])
    np.sin(angle, pairs[1])
    pairs *= radius
    return pairs.ravel()


class Noise:
    """One stream of standard Normal numbers, read time by time. It does not depend on how it is cut into blocks.

    Two models therefore get the same noise from the same seed. `given` (paths, steps, ...) replaces the stream.
    """

    def __init__(self, random: np.random.Generator, given: Array | None = None) -> None:
        self._normal = _Stream(_box_muller, random)
        # For all that is not Normal.
        self.random = np.random.Generator(np.random.SFC64(random.integers(2**63, size=2)))
        self._given = None if given is None else given.reshape(*given.shape[:2], -1).swapaxes(0, 1)
        self._proposals = _Stream(_box_muller, self.random)
        self._bytes = _Stream(lambda bits: bits.view(np.uint8), self.random)
        self._apart: list[Noise] = []

    def apart(self, count: int) -> list[Noise]:
        """So many views that share the Normal numbers, and have their own stream for all else.

        How many numbers other samplers use up depends on their parameters, so one would disturb the next.
        """
        for _ in range(count - len(self._apart)):
            self._apart.append(copy(self))
            self._apart[-1].random = np.random.Generator(np.random.SFC64(self.random.integers(2**63, size=2)))
        return self._apart

    def take(self, steps: int, paths: int, width: int) -> Array:
        """The next numbers, as (steps, paths, width) in float32, or in float64 if they were given."""
        if self._given is not None:
            if width != self._given.shape[2]:
                raise InputError(
                    f"noise has {self._given.shape[2]} number(s) for each step, but this model takes {width}. "
                    + ("Give one for each source of noise." if width else "Its noise is not Normal: use `seed`.")
                )
            block, self._given = self._given[:steps], self._given[steps:]
            return block
        return self._normal.take(steps, paths, width)

    def own(self, steps: int, paths: int) -> Array:
        """`take` with one number for each path, as a new array (steps, paths) in float64."""
        if self._given is None:
            return self._normal.take(steps, paths, dtype=float)
        return self.take(steps, paths, 1)[..., 0].astype(float, order="C")

    def gamma(self, shape: Array, size: tuple[int, int]) -> Array:
        """Standard Gamma numbers in float32, by the method of Marsaglia and Tsang (2000) on whole arrays."""
        shape = shape if np.ptp(shape) else shape.flat[0]
        if not 1 <= shape.min() <= shape.max() < 1e7:
            return self.random.standard_gamma(shape, size)
        mode = shape - 1 / 3
        move, first_bytes = self._proposals.take(*size) * np.float32((9 * mode) ** -0.5), self._bytes.take(*size)
        # A proposal fails with a probability below 2.25 mode move⁴. The first byte of a uniform number settles most.
        bound = np.square(move)
        bound *= np.float32(np.sqrt(256 * 2.25 * mode))
        doubtful = np.flatnonzero(first_bytes.astype(np.float32) <= np.square(bound, bound))
        own, w = np.broadcast_to(mode, size).flat[doubtful], move.ravel()[doubtful].astype(float)
        uniform = (first_bytes.ravel()[doubtful] + self.random.random(len(doubtful))) / 256
        with np.errstate(all="ignore"):
            kept = uniform >= -np.expm1(3 * own * (np.log1p(w) - w * (1 - w * (1 / 2 - w / 3))))
        move += 1
        result = np.square(move, bound)
        result *= move
        result *= np.float32(mode)
        np.put(result, doubtful[~kept], self.random.standard_gamma(own[~kept] + 1 / 3))
        return result

    def seeds(self, *size: int) -> Array:
        """Seeds for TensorFlow's stateless samplers."""
        return self.random.integers(2**31, size=(*size, 2), dtype=np.int32)
