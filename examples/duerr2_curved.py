"""The second case in Dürr, Sick and Murina, Probabilistic Deep Learning: a curve with constant noise.

Maximum likelihood then minimises the mean squared error.

Run `python duerr2_curved.py [FOLDER]`. The pictures go to FOLDER, or else to the current one.
"""

import sys
from pathlib import Path

import numpy as np

import tfp_markov as tm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

t = np.linspace(0, 6, 400)
true = tm.Regression(mean=lambda t: t * np.sin(2 * t), scale=1.0)
x = true.simulate(t, seed=0)[0]

model = tm.Regression(scale=tm.Constant())
model.fit(t, x)
print(model.summary())
print("Mean squared error:", np.mean((x - model.predict(t)) ** 2))
model.plot(folder / "duerr2.png", truth=true)
