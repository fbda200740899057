"""The regression example of Kałuża et al., arXiv 2312.08493: two means, two scales and a correlation.

Run `python regression_two_columns.py [FOLDER]`. The pictures go to FOLDER, or else to the current one.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import tfp_markov as tm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")


def mean(t):
    return np.column_stack([0.5 + np.sin(t), np.cos(t)])


t = np.linspace(0, 2 * np.pi, 3001)
true = tm.Regression(
    mean,
    scale=lambda t: [0.1, 0.15] * np.sqrt(abs(mean(t))),
    correlation=lambda t: 0.5 * np.sqrt(abs(mean(t).prod(axis=1))),
)
x = true.simulate(t, seed=0)[0]

model = tm.Regression()
model.fit(t, pd.DataFrame(x, columns=["x1", "x2"]))
print(model.summary())
model.plot(folder / "regression.png", truth=true)
