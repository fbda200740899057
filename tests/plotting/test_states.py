import numpy as np
from matplotlib.figure import Figure

import tfp_markov as tm
from tfp_markov.plotting import states


def test_no_band_is_drawn_across_a_gap():
    t = np.r_[0:40, 100:140].astype(float)
    path, panel = (
        states.StatePath("x", t, 0 * t.astype(int), np.array([0 * t, -1 + 0 * t, 1 + 0 * t]), 0.95),
        Figure().gca(),
    )
    states.draw(tm.BrownianMotion(), path, panel)
    assert [tuple(band.get_paths()[0].get_extents().intervalx) for band in panel.collections] == [(0, 39), (100, 139)]
