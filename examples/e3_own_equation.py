"""Example 3 of Kałuża et al., arXiv 2312.08493: an SDE of one's own, whose diffusion crosses zero.

Run `python e3_own_equation.py [FOLDER]`. The pictures go to FOLDER, or else to the current one.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfp_markov as tm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")


class Nonlinear(tm.SDE):
    parameters = {"sigma": tm.Real()}

    def drift(self, t, x, p):
        return 0.4 * tf.cos(x)

    def diffusion(self, t, x, p):
        return (tf.sin(x) + 1.5) * p.sigma + 2


t = np.linspace(0, 3.8, 10_001)
true = Nonlinear(sigma=lambda t: 2 * np.sin(2 * np.pi * t) + t)
x = true.simulate(t, x0=1.2, seed=0)[0]

model = Nonlinear()
model.fit(t, x)
print(model.summary())
model.plot(folder / "e3.png", truth=true)

ends = tm.compare_endpoints(true, model, t, x0=1.2, names=("true", "fitted"))
print(ends)
tm.plot_endpoints(ends, folder / "e3_endpoints.png")
