"""Example 4 of Kałuża et al., arXiv 2312.08493: a price whose drift and volatility both vary.

Run `python e4_black_scholes.py [FOLDER]`. The pictures go to FOLDER, or else to the current one.
"""

import sys
from pathlib import Path

import numpy as np

import tfp_markov as tm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

t = np.linspace(0, 1.2, 80_001)
true = tm.BlackScholes(
    mu=lambda t: 7.5 * t**2 * np.sin(3.5 * np.pi * t),
    sigma=lambda t: (3 + 3 * t**2 - 3 * t * np.sin(3 * np.pi * t)) / 40,
)
price = true.simulate(t, x0=np.exp(1.2), seed=0)[0]

model = tm.BlackScholes(mu=tm.Varying())
model.fit(t, price)
print(model.summary())
model.plot(folder / "e4.png", truth=true)
