"""The first case in Dürr, Sick and Murina, Probabilistic Deep Learning: a straight line.

Run `python duerr1_linear.py [FOLDER]`. The pictures go to FOLDER, or else to the current one.
"""

import sys
from pathlib import Path

import numpy as np

import tfp_markov as tm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

t = np.linspace(0, 6, 200)
true = tm.Regression(mean=lambda t: 2 * t - 1, scale=1.5)
x = true.simulate(t, seed=0)[0]

model = tm.Regression(mean=tm.Linear(), scale=tm.Constant())
model.fit(t, x)
print(model.summary())
print("Slope and intercept:", np.polyfit(t, model.predict(t), 1), "and by least squares:", np.polyfit(t, x, 1))
model.plot(folder / "duerr1.png", truth=true)
