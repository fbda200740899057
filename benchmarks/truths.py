"""Random truths for every built-in model, and data from them. The simulator shares no code with the package."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

SHAPES = ("flat", "wave", "step")
# Times are in units of about one reversion. The simulator's own steps bias a rate by half a percent at most.
STEPS, SUBSTEP = {"fine": 0.03, "coarse": 0.4}, 0.01
LINKS = {"real": (lambda v: v, lambda v: v), "log": (np.log, np.exp), "logit": (logit, expit)}


class Range(NamedTuple):
    """A level is uniform from `low` to `high` on the scale of the `link`, where a curve swings by up to `swing`."""

    low: float
    high: float
    swing: float = 0.6
    link: str = "log"


def real(low: float, high: float, swing: float) -> Range:
    return Range(low, high, swing, "real")


Curves = dict[str, Callable[[np.ndarray], np.ndarray]]
Simulator = Callable[[np.ndarray, Curves, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Design:
    """A model's parameters, in the order in which its simulator takes them."""

    ranges: dict[str, Range]
    simulate: Simulator
    # The length of the data, where it is not set by fine or coarse steps. 0 means that the model counts steps.
    span: float | None = None


def _substeps(t: np.ndarray, curves: Curves) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The lengths of short steps, how many of them lie before each time, and the parameters in their middles."""
    counts = np.maximum(np.ceil(np.diff(t) / SUBSTEP).astype(int), 4)
    lengths = np.repeat(np.diff(t) / counts, counts)
    middles = np.cumsum(lengths) - lengths / 2
    return lengths, np.append(0, np.cumsum(counts)), [curve(middles) for curve in curves.values()]


def _path(equation: Callable, x: float, high: float | None, lengths: np.ndarray, values: list, random) -> np.ndarray:
    """Euler's scheme. Between 0 and `high`, the distance to the nearer bound is log-normal with the same moments."""
    path, shocks = [x], random.standard_normal(len(lengths))
    for h, z, *p in zip(*(column.tolist() for column in (lengths, shocks, *values))):
        drift, diffusion = equation(x, *p)
        x, sd = x + drift * h, diffusion * math.sqrt(h)
        if high is None:
            x += sd * z
        else:
            distance = max(min(x, high - x), 1e-9)
            variance = math.log1p((sd / distance) ** 2)
            distance *= math.exp(math.sqrt(variance) * z - variance / 2)
            x = distance if x < high / 2 else high - distance
        path.append(x)
    return np.array(path)


def sde(equation: Callable, start: float, high: float | None = None) -> Simulator:
    """`equation` gives the drift and the diffusion. With `high`, the state lies between 0 and that."""

    def simulate(t, curves, random):
        lengths, rows, values = _substeps(t, curves)
        return _path(equation, start, high, lengths, values, random)[rows]

    return simulate


def _ou(x, kappa, mu, sigma):
    return kappa * (mu - x), sigma


def _integrated(t, curves, random):
    lengths, rows, values = _substeps(t, curves)
    velocity = _path(_ou, values[1][0], None, lengths, values, random)
    # Within a short step the velocity is a Brownian bridge, whose integral has this variance.
    bridge = values[2] * np.sqrt(lengths**3 / 12) * random.standard_normal(len(lengths))
    return np.append(0, np.cumsum((velocity[1:] + velocity[:-1]) / 2 * lengths + bridge))[rows]


def _jumps(expected, mean, sd, random):
    count = random.poisson(expected)
    return count * mean + np.sqrt(count) * sd * random.standard_normal(len(count))


def _merton(t, curves, random):
    h, rows, (mu, sigma, rate, mean, sd) = _substeps(t, curves)
    drift = mu - sigma**2 / 2 - rate * np.expm1(mean + sd**2 / 2)
    moves = drift * h + sigma * np.sqrt(h) * random.standard_normal(len(h)) + _jumps(rate * h, mean, sd, random)
    return np.exp(np.append(0, np.cumsum(moves)))[rows]


def _ou_jumps(t, curves, random):
    h, rows, (kappa, mu, sigma, rate, mean, sd) = _substeps(t, curves)
    push = _jumps(rate * h, mean, sd, random) / h - rate * mean
    return _path(_ou, 0.0, None, h, [kappa, mu + push / kappa, sigma], random)[rows]


def _regression(t, curves, random):
    return random.normal(curves["mean"](t), curves["scale"](t))


def recursion(move: Callable, start: float) -> Simulator:
    """`move` draws the next value. A parameter called `rate` reaches it integrated over the step."""

    def simulate(t, curves, random):
        values = {name: curve(t[:-1]) for name, curve in curves.items()}
        if "rate" in curves:
            values["rate"] = np.diff(t) * curves["rate"](np.linspace(t[:-1], t[1:], 33)[1::2]).mean(axis=0)
        path = [start]
        for p in zip(*values.values()):
            path.append(move(random, path[-1], *p))
        return np.array(path, float)

    return simulate


def _clustered(random, x, rate, dispersion, contagion):
    return random.poisson(random.gamma((rate + contagion * x) / dispersion, dispersion))


KAPPA, LEVEL, POSITIVE_LEVEL, SIGMA = Range(0.5, 1.5), real(-0.5, 0.5, 1.0), Range(0.8, 1.3, 0.4), Range(0.5, 1.5)
SMALL_SIGMA, GROWTH, VOLATILITY = Range(0.2, 0.5), real(-0.1, 0.2, 0.4), Range(0.1, 0.3)
CONTAGION, RATE, CHANCE = Range(0.1, 0.45), Range(3, 100), Range(0.1, 0.5, 1.0, "logit")
DESIGNS = {
    "BrownianMotion": Design({"mu": LEVEL, "sigma": SIGMA}, sde(lambda x, mu, sigma: (mu, sigma), 0.0)),
    "BlackScholes": Design(
        {"mu": GROWTH, "sigma": VOLATILITY}, sde(lambda x, mu, sigma: (mu * x, sigma * x), 100.0, np.inf), 8.0
    ),
    "CEV": Design(
        {"mu": GROWTH, "sigma": VOLATILITY, "gamma": real(0.5, 1.1, 0.2)},
        sde(lambda x, mu, sigma, gamma: (mu * x, sigma * x**gamma), 2.0, np.inf),
        4.0,
    ),
    "OrnsteinUhlenbeck": Design({"kappa": KAPPA, "mu": LEVEL, "sigma": SIGMA}, sde(_ou, 0.0)),
    "ExponentialOrnsteinUhlenbeck": Design(
        {"kappa": KAPPA, "mu": real(-0.3, 0.3, 0.4), "sigma": SMALL_SIGMA},
        lambda *given: np.exp(sde(_ou, 0.0)(*given)),
    ),
    "CoxIngersollRoss": Design(
        {"kappa": KAPPA, "mu": POSITIVE_LEVEL, "sigma": SMALL_SIGMA},
        sde(lambda x, kappa, mu, sigma: (kappa * (mu - x), sigma * x**0.5), 1.0, np.inf),
    ),
    "CKLS": Design(
        {"kappa": KAPPA, "mu": Range(1.5, 2.5, 0.4), "sigma": SMALL_SIGMA, "gamma": real(0.5, 1.0, 0.3)},
        sde(lambda x, kappa, mu, sigma, gamma: (kappa * (mu - x), sigma * x**gamma), 2.0, np.inf),
    ),
    "ThreeHalves": Design(
        {"kappa": KAPPA, "mu": POSITIVE_LEVEL, "sigma": SMALL_SIGMA},
        sde(lambda x, kappa, mu, sigma: (kappa * x * (mu - x), sigma * x**1.5), 1.0, np.inf),
    ),
    "Jacobi": Design(
        {"kappa": KAPPA, "mu": Range(0.3, 0.7, 0.7, "logit"), "sigma": Range(0.15, 0.35)},
        sde(lambda x, kappa, mu, sigma: (kappa * (mu - x), sigma * (x * (1 - x)) ** 0.5), 0.5, 1.0),
    ),
    "Pearson": Design(
        {"kappa": KAPPA, "mu": LEVEL, "sigma": SMALL_SIGMA, "width": Range(0.6, 1.5), "skew": real(-0.4, 0.4, 0.4)},
        sde(lambda x, kappa, mu, sigma, w, s: (kappa * (mu - x), sigma * (1 + x / w * (2 * s + x / w)) ** 0.5), 0.0),
    ),
    "LogisticGrowth": Design(
        {"rate": KAPPA, "capacity": Range(50, 200, 0.4), "sigma": VOLATILITY},
        sde(lambda x, rate, capacity, sigma: (rate * x * (1 - x / capacity), sigma * x), 80.0, np.inf),
    ),
    "ThresholdDiffusion": Design(
        {"kappa": Range(0.8, 1.5, 0.4), "mu": real(-0.2, 0.2, 0.4), "sigma": Range(0.8, 1.5)},
        sde(lambda x, kappa, mu, sigma: (mu - math.copysign(kappa, x), sigma), 0.1),
    ),
    "IntegratedOrnsteinUhlenbeck": Design({"kappa": KAPPA, "mu": LEVEL, "sigma": SIGMA}, _integrated),
    "MertonJumpDiffusion": Design(
        {"mu": GROWTH, "sigma": VOLATILITY, "jump_rate": Range(1, 6), "jump_mean": real(-0.1, 0.05, 0.1)}
        | {"jump_sd": Range(0.08, 0.2)},
        _merton,
        8.0,
    ),
    "OrnsteinUhlenbeckJumps": Design(
        {"kappa": KAPPA, "mu": LEVEL, "sigma": SMALL_SIGMA, "jump_rate": Range(0.2, 0.8), "jump_mean": real(0, 1, 0.6)}
        | {"jump_sd": Range(0.5, 1.2)},
        _ou_jumps,
    ),
    "Regression": Design({"mean": LEVEL, "scale": SIGMA}, _regression),
    "Autoregression": Design(
        {"mu": LEVEL, "sigma": SIGMA, "phi1": real(-0.2, 0.7, 0.25)},
        recursion(lambda random, x, mu, sigma, phi: random.normal(mu + phi * (x - mu), sigma), 0.0),
        0,
    ),
    "PoissonProcess": Design(
        {"rate": RATE, "contagion": CONTAGION},
        recursion(lambda random, x, rate, contagion: random.poisson(rate + contagion * x), 1),
    ),
    "NegativeBinomialProcess": Design(
        {"rate": RATE, "dispersion": Range(0.5, 3), "contagion": CONTAGION}, recursion(_clustered, 1)
    ),
    "MarkovChain": Design(
        {"probability[0,1]": CHANCE, "probability[1,0]": CHANCE},
        recursion(lambda random, x, up, down: 1 - x if random.random() < (down if x else up) else x, 0),
        0,
    ),
}


class Truth(NamedTuple):
    """Data, their true `curves`, and the size of a typical change in each."""

    t: np.ndarray
    x: np.ndarray
    curves: Curves
    units: dict[str, float]
    spacing: str
    steps: str


def draw(model: str, varying: str, shape: str, seed: int, fewest: int = 30, most: int = 5000) -> Truth:
    """A truth in which the parameter `varying` has this `shape` in time, and the others are constant."""
    design, random = DESIGNS[model], np.random.default_rng([seed, zlib.crc32(f"{model} {varying} {shape}".encode())])
    n = round(fewest * (most / fewest) ** random.random())
    spacing, steps = str(random.choice(["even", "uneven", "gappy"])), str(random.choice(list(STEPS)))
    lengths = random.gamma(2.0, 0.5, n - 1) if spacing == "uneven" else np.ones(n - 1)
    if spacing == "gappy":
        lengths[random.integers(n - 1, size=5)] *= random.uniform(5, 25, 5)
    if design.span == 0:
        t, spacing, steps = np.arange(float(n)), "even", "fixed"
    else:
        t = np.append(0, np.cumsum(lengths * (design.span / lengths.sum() if design.span else STEPS[steps])))
        steps = "fixed" if design.span else steps
    curves, units = {}, {}
    for name, (low, high, swing, link) in design.ranges.items():
        to_link, from_link = LINKS[link]
        level = random.uniform(to_link(low), to_link(high))
        change = _shape(shape if name == varying else "flat", random)
        curves[name] = lambda s, a=level, b=swing, f=change, g=from_link: g(a + b * f(s / t[-1]))
        units[name] = float(from_link(level + swing) - from_link(level - swing)) / 2
    return Truth(t, design.simulate(t, curves, random), curves, units, spacing, steps)


def _shape(shape: str, random: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """A function on the unit interval, between -1 and 1."""
    size = random.uniform(0.5, 1) * random.choice([-1, 1])
    turns, phase, position = random.uniform(0.7, 3), random.uniform(0, 2 * np.pi), random.uniform(0.2, 0.8)
    return {
        "flat": np.zeros_like,
        "wave": lambda u: size * np.sin(2 * np.pi * turns * u + phase),
        "step": lambda u: size * np.sign(u - position),
    }[shape]
