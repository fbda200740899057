"""Four simulated animals that move most at night, tracked at uneven times by a GPS with an error of 10 metres.

Run `python tracks.py [FOLDER]`. The picture goes to FOLDER, or else to the current one.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import tfp_markov as tm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")


def activity(hour):
    return 300 * np.exp(0.7 * np.cos(2 * np.pi * hour / 24))


true = tm.IntegratedOrnsteinUhlenbeck(kappa=2.0, mu=0.0, sigma=activity, correlation=0.0, observation_noise=10.0)
random = np.random.default_rng(0)
tracks = []
for seed, animal in enumerate("ABCD"):
    hours = np.cumsum(random.uniform(0.05, 0.35, 400))
    east, north = true.simulate(hours, [0.0, 0.0], seed=seed)[0].T
    tracks.append(pd.DataFrame({"animal": animal, "hour": hours, "east": east, "north": north}))
fixes = pd.concat(tracks)

data = tm.Trajectory(fixes["hour"], fixes[["east", "north"]], id=fixes["animal"], unit="hour")
model = tm.IntegratedOrnsteinUhlenbeck(
    mu=0.0, sigma=tm.Varying(period=24), correlation=0.0, observation_noise=tm.Constant()
)
model.fit(data)
print(model.summary())
model.plot(folder / "tracks.png", truth=true)
