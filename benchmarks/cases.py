"""The true curves of the accuracy study, listed and random, and data drawn from them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, pi, sin
from numpy.random import Generator
from scipy.signal import lfilter

Curve = Callable[[np.ndarray], np.ndarray]

TARGETS = ("sigma", "mean", "level", "correlation")
# kappa * dt of the Ornstein-Uhlenbeck data: a feature of 30 steps lasts about ten reversion times.
REVERSION_PER_STEP = 0.3


@dataclass(frozen=True)
class Case:
    """A positive curve `truth(t)` on [0, T], observed in n equal steps."""

    name: str
    T: float
    n: int
    truth: Curve


def _paper(t: np.ndarray) -> np.ndarray:
    return 2 * t + 0.4 + 1.5 * sin(4 * t)


def _jump_with_decay(t: np.ndarray, start: float, width: float) -> np.ndarray:
    return (t >= start) * exp(-abs(t - start) / width)


LISTED = (
    Case("paper", 2, 10_000, _paper),
    Case("short", 2, 300, _paper),
    Case("long", 1.2, 80_000, lambda t: (3 + 3 * t**2 - 3 * t * sin(3 * pi * t)) / 40),
    Case("flat", 1, 5_000, lambda t: np.full_like(t, 0.7)),
    Case("regimes", 1, 10_000, lambda t: np.array([0.5, 1.4, 0.8, 2.0])[np.digitize(t, [0.23, 0.41, 0.78])]),
    Case("burst", 1, 10_000, lambda t: 0.6 + 0.2 * t + 2 * exp(-abs(t - 0.62) / 0.015)),
    Case("crash", 1, 10_000, lambda t: 0.5 + 0.15 * sin(5 * t) + 1.5 * _jump_with_decay(t, 0.37, 0.08)),
    Case("seasonal", 30, 10_000, lambda t: (1 + 0.02 * t) * exp(0.4 * sin(2 * pi * t) + 0.15 * cos(4 * pi * t))),
    Case("chirp", 1, 10_000, lambda t: exp(0.6 * sin(2 * pi * (t + 7 * t**3)))),
)


# Each function below draws one kind of shape on [0, 1], of any offset and size.


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _either_direction(rng: Generator, shape: Curve) -> Curve:
    sign = rng.choice([-1, 1])
    return lambda u: sign * shape(u)


def _sum(shapes: list[Curve], sizes: np.ndarray) -> Curve:
    return lambda u: sizes @ np.array([shape(u) for shape in shapes])


def _wave(rng: Generator, cycles: float) -> Curve:
    phase = rng.random()
    return lambda u: sin(2 * pi * (cycles * u + phase))


def _smooth(rng: Generator) -> Curve:
    count = rng.integers(2, 5)
    return _sum([_wave(rng, _log_uniform(rng, 0.3, 4)) for _ in range(count)], rng.uniform(0.3, 1, count))


def _regimes(rng: Generator) -> Curve:
    changes = np.sort(rng.uniform(0.05, 0.95, rng.integers(1, 7)))
    levels = rng.random(len(changes) + 1)
    return lambda u: levels[np.digitize(u, changes)]


def _peak(rng: Generator, narrowest: float = 0.007, widest: float = 0.05) -> Curve:
    centre, width = rng.uniform(0.05, 0.95), _log_uniform(rng, narrowest, widest)
    profile = (lambda z: exp(-abs(z)), lambda z: exp(-(z**2) / 2), lambda z: 1 / (1 + z**2))[rng.integers(3)]
    return lambda u: profile((u - centre) / width)


def _spikes(rng: Generator) -> Curve:
    count = rng.integers(3, 8)
    return _sum([_peak(rng, 0.003, 0.015) for _ in range(count)], rng.uniform(0.4, 1, count))


def _crash(rng: Generator) -> Curve:
    start, width = rng.uniform(0.1, 0.85), _log_uniform(rng, 0.02, 0.2)
    return lambda u: _jump_with_decay(u, start, width)


def _season(rng: Generator, cycles: float) -> Curve:
    count = rng.integers(1, 4)
    harmonics = [_wave(rng, cycles * (k + 1)) for k in range(count)]
    return _sum(harmonics, rng.uniform(0.2, 0.5) ** np.arange(count))


def _two_seasons(rng: Generator) -> Curve:
    slow = _log_uniform(rng, 4, 15)
    return _sum([_season(rng, slow), _season(rng, slow * rng.uniform(2.5, 8))], rng.uniform(0.5, 1, 2))


def _chirp(rng: Generator) -> Curve:
    wave, gained, power = _wave(rng, 1), rng.uniform(3, 12), rng.uniform(2, 3.5)
    slow_end = rng.integers(2)
    return lambda u: wave(abs(u - slow_end) + gained * abs(u - slow_end) ** power)


def _trend(rng: Generator) -> Curve:
    bend = rng.choice([0, rng.uniform(-0.4, 1)])
    return _either_direction(rng, lambda u: u + bend * u**2)


def _decay(rng: Generator) -> Curve:
    width = _log_uniform(rng, 0.04, 0.4)
    profile = (lambda z: exp(-z), lambda z: 1 / (1 + z))[rng.integers(2)]
    return lambda u: profile(u / width)


def _ramp(rng: Generator) -> Curve:
    length = _log_uniform(rng, 0.05, 0.5)
    start = rng.uniform(0.05, 0.95 - length)
    return _either_direction(rng, lambda u: np.clip((u - start) / length, 0, 1))


def _sawtooth(rng: Generator) -> Curve:
    teeth, phase = _log_uniform(rng, 2, 10), rng.random()
    return _either_direction(rng, lambda u: (teeth * u + phase) % 1)


def _rough_path(rng: Generator) -> Curve:
    """An Ornstein-Uhlenbeck path, from nearly Brownian to quickly reverting."""
    nodes = np.linspace(0, 1, 20_001)
    memory = exp(-nodes[1] / _log_uniform(rng, 0.03, 1))
    path = lfilter([1], [1, -memory], rng.standard_normal(len(nodes)))
    return lambda u: np.interp(u, nodes, path)


def _on_background(feature: Callable[[Generator], Curve]) -> Callable[[Generator], Curve]:
    """Half of the time, put the feature on a gentle swell, as in the listed burst, crash and season."""

    def shape(rng: Generator) -> Curve:
        swell = rng.choice([0, rng.uniform(0.05, 0.15)])
        return _sum([_unit_range(feature(rng)), _wave(rng, rng.uniform(0.2, 1.5))], np.array([1, swell]))

    return shape


def _unit_range(shape: Curve) -> Curve:
    values = shape(np.linspace(0, 1, 20_001))
    low, spread = values.min(), np.ptp(values) or 1.0
    return lambda u: (shape(u) - low) / spread


_SHAPES: dict[str, Callable[[Generator], Curve]] = {
    "smooth": _smooth,
    "flat": lambda rng: np.zeros_like,
    "regimes": _regimes,
    "burst": _on_background(_peak),
    "crash": _on_background(_crash),
    "seasonal": _on_background(lambda rng: _season(rng, _log_uniform(rng, 5, 50))),
    "chirp": _chirp,
    "trend": _trend,
    "decay": _decay,
    "ramp": _ramp,
    "sawtooth": _sawtooth,
    "spikes": _on_background(_spikes),
    "two-seasons": _on_background(_two_seasons),
    "rough": _rough_path,
}
KINDS = tuple(_SHAPES)


def random_case(kind: str, seed: int) -> Case:
    """A random curve of one of `KINDS`, whose top is 2.5 to 7 times its bottom, like the listed ones."""
    rng = np.random.default_rng([seed, *kind.encode()])
    shape = _unit_range(_SHAPES[kind](rng))
    span, n = _log_uniform(rng, 0.5, 50), round(_log_uniform(rng, 2_000, 20_000))
    bottom, contrast, additive = _log_uniform(rng, 0.1, 2), _log_uniform(rng, 2.5, 7), rng.random() < 0.5

    def truth(t: np.ndarray) -> np.ndarray:
        height = shape(t / span)
        return bottom * (1 + (contrast - 1) * height if additive else contrast**height)

    return Case(f"{kind} {seed}", span, n, truth)


def draw(case: Case, seed: int, target: str = "sigma") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Times, states and the n true values of the target, which hold from `t[:n]` on.

    "sigma" (Brownian motion) and "level" (Ornstein-Uhlenbeck) give a path of n + 1 states;
    "mean" and "correlation" give n independent observations.
    """
    rng = np.random.default_rng(seed)
    t = np.linspace(0, case.T, case.n + 1)
    truth, shocks = case.truth(t[:-1]), rng.standard_normal(case.n)
    # With this noise a point says about as much about a mean as an increment says about sigma.
    noisy = truth + truth.mean() / np.sqrt(2) * shocks
    if target == "sigma":
        return t, brownian_path(t, truth * shocks), truth
    if target == "mean":
        return t[:-1], noisy, truth
    if target == "level":
        memory = exp(-REVERSION_PER_STEP)
        return t, truth[0] + lfilter([1 - memory], [1, -memory], np.r_[0, noisy - truth[0]]), truth
    if target == "correlation":
        rho = 1.6 * (truth - truth.min()) / np.ptp(truth) - 0.8 if np.ptp(truth) else np.full(case.n, 0.4)
        second = rho * shocks + np.sqrt(1 - rho**2) * rng.standard_normal(case.n)
        return t[:-1], np.column_stack([shocks, second]), rho
    raise ValueError(f"target must be one of {TARGETS}, not {target!r}")


def brownian_path(t: np.ndarray, scaled_increments: np.ndarray) -> np.ndarray:
    """The path from zero whose increments, over the root of their steps, are the given ones."""
    return np.r_[0, np.cumsum(scaled_increments * np.sqrt(np.diff(t)))]
