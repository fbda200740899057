"""How often each check of `model.diagnose` fails at the 5% level, on simulated data that are fitted first."""

import argparse

import numpy as np
import pandas as pd

import tfp_markov as tm

CHECKS = ["distribution", "autocorrelation", "autocorrelation of squares", "step length"]


def wave(t):
    return np.exp(0.5 * np.sin(t))


def rough(random: np.random.Generator):
    knots = np.linspace(0, 20, 2000)
    path = np.cumsum(random.standard_normal(len(knots))) * 0.05
    return lambda t: np.exp(np.interp(t, knots, path))


def cases(random: np.random.Generator) -> dict:
    """The true model, its start, and the model that is fitted. The last three are wrong, to show the checks' power."""
    plain, student = tm.BrownianMotion(0.0, wave), tm.BrownianMotion(0.0, wave, noise="student", df=5.0)
    noisy = tm.BrownianMotion(0.0, wave, observation_noise=0.05)
    return {
        "Constant sigma": (tm.BrownianMotion(0.0, 1.0), 0.0, tm.BrownianMotion(sigma=tm.Constant())),
        "Smooth sigma": (plain, 0.0, tm.BrownianMotion()),
        "Rough sigma": (tm.BrownianMotion(0.0, rough(random)), 0.0, tm.BrownianMotion()),
        "Student-t noise": (student, 0.0, tm.BrownianMotion(noise="student")),
        "Reversion": (tm.OrnsteinUhlenbeck(3.0, 0.0, wave), 0.0, tm.OrnsteinUhlenbeck()),
        "Regression": (tm.Regression(np.sin, wave), None, tm.Regression()),
        "Two columns": (tm.BrownianMotion(0.0, wave, correlation=0.5), [0.0, 0.0], tm.BrownianMotion()),
        "Counts": (tm.PoissonProcess(lambda t: 150 * wave(t)), 3.0, tm.PoissonProcess()),
        "Wrong: sigma held constant": (plain, 0.0, tm.BrownianMotion(sigma=tm.Constant())),
        "Wrong: heavy tails ignored": (student, 0.0, tm.BrownianMotion()),
        "Wrong: observation noise ignored": (noisy, 0.0, tm.BrownianMotion()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--rows", type=int, default=1000)
    arguments = parser.parse_args()
    failures: dict[str, list[pd.Series]] = {}
    for seed in range(arguments.seeds):
        random = np.random.default_rng(seed)
        gaps = random.uniform(0.5, 1.5, arguments.rows)
        t = 20 * np.cumsum(gaps) / gaps.sum()
        for name, (truth, start, model) in cases(random).items():
            model.fit(t, truth.simulate(t, start, seed=random.integers(2**31))[0], verbose=0)
            failures.setdefault(name, []).append(~model.diagnose().table["passed"])
    print("| Case | " + " | ".join(CHECKS) + " |\n" + "|---" * (len(CHECKS) + 1) + "|")
    for name, rows in failures.items():
        rates = pd.DataFrame(rows).mean()
        print(f"| {name} | " + " | ".join(f"{rates[c]:.1%}" if c in rates else "" for c in CHECKS) + " |")


if __name__ == "__main__":
    main()
