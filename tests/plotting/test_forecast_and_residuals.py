import numpy as np
import pytest

import tfp_markov as tm
from tfp_markov.forecast.forecasting import Outlook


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


@pytest.mark.parametrize("later", [5, 5000])
def test_series_that_lie_far_apart_get_time_axes_of_their_own(later):
    model, t = tm.BrownianMotion(0.0, tm.Constant()), np.arange(50.0)
    model.fit(tm.Trajectory(np.append(t, t + later), np.sin(np.arange(100) ** 2), np.repeat(["a", "b"], 50)))
    limits = np.array([panel.get_xlim() for panel in model.plot_forecast(10, paths=100).axes])
    np.testing.assert_allclose(limits, [[10, 59], [5010, 5059]] if later > 100 else [[10, 64]] * 2, atol=0.5)


def test_only_the_series_that_are_drawn_are_forecast(monkeypatch):
    model, asked, table = tm.BrownianMotion(0.0, tm.Constant()), [], Outlook.table
    model.fit(tm.Trajectory(np.arange(200) % 10, np.sin(np.arange(200) ** 2), np.arange(200) // 10))
    monkeypatch.setattr(Outlook, "table", lambda *arguments: asked.append(arguments) or table(*arguments))
    figure = model.plot_forecast(2, paths=50)
    assert len(asked) == len(figure.axes) == 6 and figure.get_suptitle().endswith("(the first 6 of 20)")
