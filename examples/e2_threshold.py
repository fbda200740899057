"""Example 2 of Kałuża et al., arXiv 2312.08493: dX = (0.5 - 2 sign X) dt + sigma(t) dW, whose drift jumps.

Run `python e2_threshold.py [FOLDER]`. The pictures go to FOLDER, or else to the current one.
"""

import sys
from pathlib import Path

import numpy as np

import tfp_markov as tm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

t = np.linspace(0, 2, 10_001)
true = tm.ThresholdDiffusion(kappa=2, mu=0.5, sigma=lambda t: 2 * t + 0.4 + 1.5 * np.sin(4 * t))
x = true.simulate(t, x0=1.0, seed=0)[0]

model = tm.ThresholdDiffusion(kappa=2, mu=0.5)
model.fit(t, x)
print(model.summary())
model.plot(folder / "e2.png", truth=true)

ends = tm.compare_endpoints(true, model, t, x0=1.0, names=("true", "fitted"))
print(ends)
tm.plot_endpoints(ends, folder / "e2_endpoints.png")

# How far the error in sigma can move whole paths, and how far it does.
print(tm.additive_stability(true, model, t, x0=1.0))
