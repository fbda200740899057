import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import tfp_markov as tm
from tfp_markov.summary.endpoints import Endpoints

T = np.linspace(0, 4, 5)


def test_moments_and_distance_match_the_closed_form():
    ends = tm.compare_endpoints(tm.BrownianMotion(0.0, 1.0), tm.BrownianMotion(0.25, 1.0), T, 1.0, paths=20_000)
    np.testing.assert_allclose(ends.table.loc[["mean", "sd"]], [[1, 2], [2, 2]], atol=0.05)
    np.testing.assert_allclose(ends.samples["second"] - ends.samples["first"], 1)
    assert ends.distance == pytest.approx(2 * norm.cdf(0.25) - 1, abs=0.01)
    assert ends.p_value < 1e-10


def test_equal_models_have_no_distance_and_a_uniform_p_value():
    model = tm.BrownianMotion(0.0, 1.0)
    results = [tm.compare_endpoints(model, model, T, 0.0, paths=300, seed=seed) for seed in range(30)]
    assert {result.distance for result in results} == {0}
    assert 0.35 < np.mean([result.p_value for result in results]) < 0.7


def test_a_coordinate_is_picked_and_names_stay_text(tmp_path):
    models = tm.Regression([0.0, 5.0], [1.0, 1.0], 0.0), tm.Regression([0.0, 7.0], [1.0, 1.0], 0.0)
    ends = tm.compare_endpoints(*models, T, coordinate=1, names=("$x^$", "<b>"))
    np.testing.assert_allclose(ends.table.loc["mean"], [5, 7], atol=0.15)
    assert "X[1](T) on 1,000 paths" in str(ends)
    assert "&lt;b&gt;" in ends._repr_html_()
    histogram, qq = tm.plot_endpoints(ends, tmp_path / "ends.png").axes
    assert [text.get_text() for text in histogram.get_legend().get_texts()] == ["$x^$", "<b>"]
    np.testing.assert_allclose(qq.lines[1].get_xydata(), np.sort(ends.samples, axis=0))
    assert (tmp_path / "ends.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(tm.InputError, match="coordinate must be from 0 to 1"):
        tm.compare_endpoints(*models, T, coordinate=2)


def test_labels_are_printed_as_they_were_given():
    assert "old_fit  new_fit" in str(Endpoints(pd.DataFrame({"old_fit": [1.0, 2.0], "new_fit": [1.0, 3.0]}), 0.5, None))
