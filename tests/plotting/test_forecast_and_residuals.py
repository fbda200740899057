import numpy as np
import pytest

import tfp_markov as tm


@pytest.fixture(scope="module")
def model():
    model = tm.BrownianMotion(mu=0.0, sigma=tm.Constant())
    model.fit(np.arange(200.0), np.random.default_rng(0).normal(size=200).cumsum())
    return model


def test_the_fan_opens_from_the_last_value_to_the_forecasts_interval(model):
    (panel,) = model.plot_forecast(10).axes
    outline, last = panel.collections[-1].get_paths()[0].vertices, model.forecast(10).iloc[-1]
    assert set(outline[outline[:, 0] == 199, 1]) == {model.data.x[-1]}
    assert sorted(set(outline[outline[:, 0] == 209, 1])) == pytest.approx([last.lower, last.upper])


def test_the_residuals_are_the_scaled_steps(model):
    steps = np.diff(model.data.x)
    over_time, *others = model.plot_diagnostics().axes
    np.testing.assert_allclose(over_time.lines[0].get_ydata(), steps / np.sqrt(np.mean(steps**2)), atol=1e-3)
    assert [panel.get_ylabel() for panel in others] == ["observed quantile", "autocorrelation", "autocorrelation"]
