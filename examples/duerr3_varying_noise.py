"""The third case in Dürr, Sick and Murina, Probabilistic Deep Learning: mean and noise both vary.

Run `python duerr3_varying_noise.py [FOLDER]`. The pictures go to FOLDER, or else to the current one.
"""

import sys
from pathlib import Path

import numpy as np

import tfp_markov as tm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

t = np.linspace(0, 6, 1000)
true = tm.Regression(mean=lambda t: t * np.sin(2 * t), scale=lambda t: 0.3 + 1.5 * np.exp(-((t - 3) ** 2)))
x = true.simulate(t, seed=0)[0]

model = tm.Regression()
model.fit(t, x)
print(model.summary())
print(model.predict_interval([1.0, 3.0, 5.0]))
model.plot(folder / "duerr3.png", truth=true)
