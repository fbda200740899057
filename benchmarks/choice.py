"""How often `tm.compare` picks the family and the noise that simulated the data."""

import argparse
import time
from collections import Counter

import numpy as np

import tfp_markov as tm
from tfp_markov.choice import command_name


def wave(size: float):
    return lambda t: size * np.exp(0.4 * np.sin(t / 2))


# The true model and its start. Each runs for 20 units of time.
CASES = {
    "Brownian motion": (tm.BrownianMotion(0.0, wave(1.0)), 0.0),
    "Brownian motion, Student-t": (tm.BrownianMotion(0.0, wave(1.0), noise="student", df=4.0), 0.0),
    "Black-Scholes": (tm.BlackScholes(0.1, 0.4), 100.0),
    "Black-Scholes, varying, Student-t": (tm.BlackScholes(0.1, wave(0.4), noise="student", df=4.0), 100.0),
    "Ornstein-Uhlenbeck": (tm.OrnsteinUhlenbeck(3.0, 0.5, wave(1.0)), 0.5),
    "Ornstein-Uhlenbeck, positive": (tm.OrnsteinUhlenbeck(3.0, 2.0, 1.0), 2.0),
    "Cox-Ingersoll-Ross": (tm.CoxIngersollRoss(3.0, 1.0, wave(1.0)), 1.0),
    "Threshold diffusion": (tm.ThresholdDiffusion(3.0, 0.0, 1.0), 0.0),
    "Seasonal level": (tm.OrnsteinUhlenbeck(30.0, lambda t: np.sin(2 * np.pi * t), 4.0), 0.0),
    "Exponential Ornstein-Uhlenbeck": (tm.ExponentialOrnsteinUhlenbeck(3.0, 1.0, 1.5), 3.0),
    "Jumps": (tm.MertonJumpDiffusion(0.1, 0.2, 2.0, -0.15, 0.03), 100.0),
    "Observation noise": (tm.BrownianMotion(0.0, 1.0, observation_noise=0.07), 0.0),
    "Autoregression": (tm.Autoregression(0.0, 1.0, 0.5, -0.4, order=2), 0.0),
    "Regression": (tm.Regression(np.sin, wave(0.5)), None),
    "Poisson": (tm.PoissonProcess(wave(400.0)), 4.0),
    "Negative binomial": (tm.NegativeBinomialProcess(wave(400.0), 1.0), 4.0),
    "Markov chain": (tm.MarkovChain([[0.8, 0.1, 0.1], [0.3, 0.4, 0.3], [0.4, 0.1, 0.5]], states=3), 0.0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--rows", type=int, default=2000)
    arguments = parser.parse_args()
    t = np.linspace(0, 20, arguments.rows)
    print("| Truth | Right family | Right noise | Picked instead | CPU seconds |\n" + "|---" * 5 + "|")
    for number, (name, (truth, start)) in enumerate(CASES.items()):
        began, seeds = time.process_time(), 1000 * number + np.arange(arguments.seeds)
        picks = [tm.compare((t, truth.simulate(t, start, seed=seed)[0]), verbose=0).best for seed in seeds]
        wrong = Counter(command_name(type(pick)) for pick in picks if type(pick) is not type(truth))
        noise = sum(pick.options.get("noise") == truth.options.get("noise") for pick in picks)
        print(
            f"| {name} | {len(picks) - wrong.total()}/{len(picks)} | {noise}/{len(picks)} | {', '.join(wrong)} "
            f"| {(time.process_time() - began) / len(picks):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
