"""Hidden states against known truths, from a simulator that shares no code with the package.

python benchmarks/hidden.py [neuron] [predators] [building] [drug] [--seeds N]: errors and coverage of 95% intervals.
python benchmarks/hidden.py particles: the log-likelihood beside a particle filter's.
python benchmarks/hidden.py states: the bands of linear hidden states on 60 points.
python benchmarks/hidden.py scaling: the time of a fit against the number of observations.
No fit is given a starting value.
"""

import argparse
import sys
import time

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.signal import lfilter
from scipy.special import logsumexp
from scipy.stats import norm, poisson
from tensorflow_probability import distributions as tfd

import tfp_markov as tm

CONSTANT = tm.Positive(tm.Constant)
SUBSTEPS = 40


class Neuron(tm.SDE):
    """FitzHugh and Nagumo's model. Only the voltage is seen, and only it has noise."""

    hidden = ("v", "w")
    parameters = {"current": tm.Real(), "rate": CONSTANT, "leak": CONSTANT, "sigma": CONSTANT}

    def initial(self, p):
        return tfd.Normal([0.0, 0.0], [1.5, 1.0])

    def drift(self, t, x, p):
        v, w = x[:, :1], x[:, 1:]
        return tf.concat([v - v**3 / 3 - w + p.current, p.rate * (v + 0.7 - p.leak * w)], 1)

    def diffusion(self, t, x, p):
        return p.sigma * np.array([1.0, 0.0])


class Predators(tm.SDE):
    """Lotka and Volterra's model, with both species counted."""

    hidden = ("prey", "predators")
    parameters = {"birth": tm.Positive(), "predation": CONSTANT, "gain": CONSTANT, "death": CONSTANT, "sigma": CONSTANT}

    def initial(self, p):
        return tfd.Normal([150.0, 50.0], [50.0, 20.0])

    def drift(self, t, x, p):
        return x * tf.concat([p.birth - p.predation * x[:, 1:], p.gain * x[:, :1] - p.death], 1)

    def diffusion(self, t, x, p):
        return p.sigma * x

    def observe(self, t, x, p):
        return tfd.Poisson(x)


class Building(tm.SDE):
    """The air inside, which is measured, and the walls. Air leaks at a rate that changes."""

    hidden = ("air", "walls")
    parameters = {"leak": tm.Positive(), "inner": CONSTANT, "outer": CONSTANT, "heater": CONSTANT, "sigma": CONSTANT}

    def initial(self, p):
        return tfd.Normal([18.0, 15.0], [3.0, 3.0])

    def drift(self, t, x, p):
        air, walls, outside = x[:, :1], x[:, 1:], p.inputs["outside"]
        warming = p.inner * (walls - air) + p.leak * (outside - air) + p.heater * p.inputs["power"]
        return tf.concat([warming, p.inner / 5 * (air - walls) + p.outer * (outside - walls)], 1)

    def diffusion(self, t, x, p):
        return p.sigma * np.array([1.0, 0.3])


class Drug(tm.SDE):
    """A dose passes from the gut to the blood, at rates and into a volume that differ between subjects.

    The two rates could be swapped with no change in the data, so absorption is written as `faster` than elimination.
    """

    hidden = ("gut", "blood")
    parameters = dict.fromkeys(("faster", "elimination", "volume"), tm.Positive(tm.Constant(random_effect=True)))
    parameters |= {"error": CONSTANT}

    def initial(self, p):
        # The first sample is taken half an hour after the dose.
        absorption = p.elimination + p.faster
        gut, left = 100 * tf.exp(-absorption / 2), 100 * tf.exp(-p.elimination / 2)
        return tfd.Normal(tf.concat([gut, (left - gut) * absorption / p.faster], 1), 0.0)

    def drift(self, t, x, p):
        absorbed = (p.elimination + p.faster) * x[:, :1]
        return tf.concat([-absorbed, absorbed - p.elimination * x[:, 1:]], 1)

    def diffusion(self, t, x, p):
        return 0.03 * x * np.array([0.0, 1.0])

    def observe(self, t, x, p):
        return tfd.LogNormal(tf.math.log(x[:, 1:] / p.volume), p.error)


def advance(x, start, end, drift, diffusion, random):
    """Heun's rule for the drift and Euler's for the noise, on fine steps. `drift` takes the time and the states."""
    step = (end - start) / SUBSTEPS
    for now in start + step * np.arange(SUBSTEPS):
        shock = diffusion(x) * np.sqrt(step) * random.standard_normal(x.shape)
        first = drift(now, x)
        x = x + (first + drift(now + step, x + first * step + shock)) * step / 2 + shock
    return x


def path(t, x, drift, diffusion, random):
    states = [np.array(x)]
    for start, end in zip(t, t[1:]):
        states.append(advance(states[-1], start, end, drift, diffusion, random))
    return np.array(states)


def neuron_equations(current):
    def drift(t, x):
        return np.array([x[0] - x[0] ** 3 / 3 - x[1] + current(t), 0.1 * (x[0] + 0.7 - 0.8 * x[1])])

    return drift, lambda x: np.array([0.1 + 0 * x[0], 0 * x[1]])


def predator_equations(birth):
    return lambda t, x: x * np.array([birth(t) - 0.01 * x[1], 0.004 * x[0] - 0.4]), lambda x: 0.05 * x


def neuron(random):
    t, phase = np.arange(400) * 0.5, random.uniform(0, 2 * np.pi)
    truth = {"current": lambda t: 0.6 + 0.3 * np.sin(t / 25 + phase), "rate": 0.1, "leak": 0.8, "sigma": 0.1}
    voltage = path(t, random.normal(0, [1.0, 0.5]), *neuron_equations(truth["current"]), random)[:, 0]
    data = tm.Trajectory(t, voltage + 0.15 * random.standard_normal(len(t)))
    return Neuron(observation_noise=tm.Constant()), data, truth | {"observation_noise": 0.15}


def predators(random):
    t, phase = np.arange(200) * 0.5, random.uniform(0, 2 * np.pi)
    truth = {"birth": lambda t: 0.6 + 0.15 * np.sin(t / 12 + phase), "predation": 0.01, "gain": 0.004, "death": 0.4}
    states = path(t, random.normal([160, 50], [25, 10]), *predator_equations(truth["birth"]), random)
    return Predators(), tm.Trajectory(t, random.poisson(states)), truth | {"sigma": 0.05}


def building(random):
    t, change = np.arange(336.0), random.uniform(100, 240)
    outside = 5 + 4 * np.sin(2 * np.pi * t / 24) + np.cumsum(random.normal(0, 0.3, len(t)))
    power = np.repeat(random.uniform(0, 4, 56), 6)
    truth = {"leak": lambda t: np.where(t < change, 0.03, 0.06), "inner": 0.4, "outer": 0.02, "heater": 0.8}

    def drift(now, x):
        hour = int(now - 1e-9) if now % 1 < 1e-9 < now else int(now)
        warming = 0.4 * (x[1] - x[0]) + truth["leak"](now) * (outside[hour] - x[0]) + 0.8 * power[hour]
        return np.array([warming, 0.08 * (x[0] - x[1]) + 0.02 * (outside[hour] - x[1])])

    air = path(t, random.normal([18, 15], 1), drift, lambda x: np.array([0.1, 0.03]), random)[:, 0]
    covariates = {"outside": outside, "power": power}
    data = tm.Trajectory(t, air + 0.1 * random.standard_normal(len(t)), covariates=covariates)
    return Building(observation_noise=tm.Constant()), data, truth | {"sigma": 0.1, "observation_noise": 0.1}


def drug(random, subjects=40):
    truth, rows = {"faster": 1.0, "elimination": 0.15, "volume": 20.0, "error": 0.1}, []
    for subject in range(subjects):
        faster, elimination, volume = [1.0, 0.15, 20.0] * np.exp(random.normal(0, [0.4, 0.25, 0.2]))
        rates = np.array([[-elimination - faster, 0], [elimination + faster, -elimination]])
        t = np.append([0, 0.5], np.array([1.5, 3, 7, 16]) * random.uniform(0.8, 1.25, 4))
        blood = path(t, [100.0, 0.0], lambda _, x, a=rates: a @ x, lambda x: x * [0, 0.03], random)[1:, 1]
        rows += zip(t[1:], blood / volume * np.exp(random.normal(0, 0.1, len(blood))), [subject] * len(blood))
    return Drug(), tm.Trajectory(*map(np.array, zip(*rows))), truth


CASES = {case.__name__: case for case in (neuron, predators, building, drug)}


def study(case, seeds):
    """For each parameter, its mean error relative to its size, and how much of the truth its intervals hold."""
    rows = []
    for seed in seeds:
        model, data, truth = CASES[case](np.random.default_rng(seed))
        begun = time.process_time()
        model.fit(data, verbose=0)
        seconds, t = time.process_time() - begun, np.unique(data.t)
        curves = model.curves(t)
        for name, true in truth.items():
            true, (estimate, lower, upper) = true(t) if callable(true) else true, curves[name].to_numpy().T
            error = np.sqrt(np.mean((estimate - true) ** 2)) / np.mean(true)
            rows.append((case, name, seed, error, np.mean((lower <= true) & (true <= upper)), seconds))
        print(f"{case} {seed}: {seconds:.1f} s", *(f"{row[4]:.2f}" for row in rows[-len(truth) :]), file=sys.stderr)
    return pd.DataFrame(rows, columns=["case", "parameter", "seed", "error", "coverage", "seconds"])


def particle_filter(data, start, equations, log_density, random, count=5000):
    """The log-likelihood of all values but the first, by the bootstrap filter."""
    x, total = random.normal(*np.array(start)[..., None], (2, count)), 0.0
    for row, value in enumerate(data.x):
        x = advance(x, *data.t[row - 1 : row + 1], *equations, random) if row else x
        weights = np.nan_to_num(log_density(value, x), nan=-np.inf)
        total += (logsumexp(weights) - np.log(count)) * (row > 0)
        places = np.searchsorted(np.cumsum(np.exp(weights - logsumexp(weights))), (np.arange(count) + 0.5) / count)
        x = x[:, np.minimum(places, count - 1)]
    return total


def particles():
    random = np.random.default_rng(0)
    _, data, truth = neuron(random)
    start, equations = ([0, 0], [1.5, 1]), neuron_equations(truth["current"])
    cases = [(Neuron(**truth), data, start, equations, lambda y, x: norm.logpdf(y, x[0], 0.15))]
    _, data, truth = predators(random)
    start, equations = ([150, 50], [50, 20]), predator_equations(truth["birth"])
    cases += [(Predators(**truth), data, start, equations, lambda y, x: poisson.logpmf(y[:, None], x).sum(axis=0))]
    for model, data, *rest in cases:
        own = float(tf.reduce_sum(model(data).log_prob(data.x[1:])))
        others = ", ".join(f"{particle_filter(data, *rest, random):.1f}" for _ in range(2))
        print(f"{type(model).__name__}, {len(data)} rows: moment filter {own:.1f}, particle filter {others}")


def states(seeds):
    """A random walk and a reverting state, under noise from a third to three times the size of a step."""
    for kind, kept in ((tm.BrownianMotion, 1.0), (tm.OrnsteinUhlenbeck, 0.75)):
        covered = []
        for seed in seeds:
            moves, errors = np.random.default_rng(seed).standard_normal((2, 60))
            x, model = lfilter([1], [1, -kept], moves), kind(observation_noise=tm.Constant())
            model.fit(np.arange(60.0), x + 3.0 ** (seed % 3 - 1) * errors, verbose=0)
            _, lower, upper = model.hidden_states().to_numpy().T
            covered.append(np.mean((lower <= x) & (x <= upper)))
        print(f"{kind.__name__}: {np.mean(covered):.1%} covered, and {min(covered):.0%} at worst", flush=True)


def scaling():
    truth = {"current": 0.6, "rate": 0.1, "leak": 0.8, "sigma": 0.1, "observation_noise": 0.15}
    for size in (2000, 2000, 20_000):
        t = np.arange(size) * 0.5
        voltage, begun = Neuron(**truth).simulate(t, seed=0)[0], time.process_time()
        Neuron(current=tm.Constant(), observation_noise=tm.Constant()).fit(t, voltage, verbose=0)
        print(f"{size:,} rows: {time.process_time() - begun:.1f} CPU seconds", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*CASES, "particles", "states", "scaling"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for case in arguments.cases or CASES:
        if case in CASES:
            table = study(case, seeds)
            measures = {"error": ["mean", "max"], "coverage": "mean", "seconds": "median"}
            print(table.groupby(["case", "parameter"], sort=False).agg(measures).round(3))
            print(f"All of {case}'s intervals: {table.coverage.mean():.1%}\n", flush=True)
        else:
            {"particles": particles, "states": lambda: states(seeds), "scaling": scaling}[case]()
