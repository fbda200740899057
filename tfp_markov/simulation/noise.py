"""The random numbers that drive paths."""

import math

import numpy as np

from ..errors import InputError
from ..parameters import Array

_PAIRS = 1 << 15


class Noise:
    """One stream of standard Normal numbers, read time by time. It does not depend on how it is cut into blocks.

    Two models therefore get the same noise from the same seed. `given` (paths, steps, ...) replaces the stream.
    """

    def __init__(self, random: np.random.Generator, given: Array | None = None) -> None:
        self._bits = np.random.SFC64(random.integers(2**63, size=2))
        # For all that is not Normal.
        self.random = np.random.Generator(np.random.SFC64(random.integers(2**63, size=2)))
        self._given = None if given is None else given.reshape(*given.shape[:2], -1).swapaxes(0, 1)
        self._left = np.zeros(0, np.float32)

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
        count, have = steps * paths * width, len(self._left)
        numbers = np.empty(have + 2 * _PAIRS * max(math.ceil((count - have) / 2 / _PAIRS), 0), np.float32)
        numbers[:have] = self._left
        for pairs in numbers[have:].reshape(-1, 2, _PAIRS):
            self._box_muller(*pairs)
        self._left = numbers[count:]
        return numbers[:count].reshape(steps, paths, width)

    def gamma(self, shape: Array, size: tuple[int, int]) -> Array:
        return self.random.standard_gamma(shape if np.ptp(shape) else shape.flat[0], size)

    def seeds(self, *size: int) -> Array:
        """Seeds for TensorFlow's stateless samplers."""
        return self.random.integers(2**31, size=(*size, 2), dtype=np.int32)

    def _box_muller(self, first: Array, second: Array) -> None:
        # Drawing noise is most of the cost of a path, and this is four times as fast as Generator.standard_normal.
        # The 32 bits of the radius reach 6.8 standard deviations.
        bits = self._bits.random_raw(_PAIRS).view(np.uint32)
        radius, angle = bits[:_PAIRS].astype(np.float32), bits[_PAIRS:].view(np.int32).astype(np.float32)
        radius = np.sqrt(-2 * np.log((radius + 0.5) * 2.0**-32))
        angle *= 2 * np.pi * 2.0**-32
        np.multiply(radius, np.cos(angle), out=first)
        np.multiply(radius, np.sin(angle), out=second)
