import gc
import weakref

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure
from scipy import stats

import tfp_markov as tm
from tfp_markov.plotting.thinning import points, thinned

NAME = r"$\frac{US$ & <b>"


@pytest.fixture(scope="module")
def model():
    days = pd.bdate_range("2020-01-01", periods=400, name="Date")
    steps = np.linspace(0.01, 0.04, 400) * np.random.default_rng(0).normal(size=400)
    model = tm.BlackScholes()
    model.fit(pd.Series(np.exp(steps.cumsum()), days, name=NAME))
    return model


def test_the_picture_shows_the_data_and_the_curve_against_dates(model):
    data, sigma = model.plot(truth={"sigma": lambda t: 0.3 + t}).axes
    assert (data.get_ylabel(), sigma.get_ylabel(), sigma.get_xlabel()) == (NAME, "sigma per root year", "Date")
    np.testing.assert_allclose(data.lines[0].get_xydata().T, [dates.date2num(model.data.index), model.data.x])
    estimate, truth = sigma.lines
    curve = model.curves()["sigma"]
    np.testing.assert_allclose(np.interp(dates.date2num(curve.index), *estimate.get_data()), curve.estimate, rtol=1e-3)
    assert sigma.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(curve.upper.max(), rel=1e-3)
    assert truth.get_ydata()[0] == 0.3


def test_names_stay_text_whatever_the_users_settings(model, tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "none"}):
        model.plot(tmp_path / "fit.svg")
    assert r"$\frac{US$ &amp; &lt;b&gt;" in (tmp_path / "fit.svg").read_text()


def test_a_figure_shows_in_a_notebook_and_is_not_kept(model):
    before, figure = pyplot.get_fignums(), model.plot()
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    reference = weakref.ref(figure)
    del figure
    gc.collect()
    assert reference() is None and pyplot.get_fignums() == before


def test_bad_requests_are_refused(model, tmp_path):
    with pytest.raises(tm.InputError, match="Choose among mu, sigma"):
        model.plot(parameters="volatility")
    with pytest.raises(tm.InputError, match="no kind of picture"):
        model.plot(tmp_path / "fit.doc")
    with pytest.raises(tm.InputError, match="Call fit first"):
        tm.BlackScholes().plot()
    assert not list(tmp_path.iterdir())


def test_prediction_intervals_are_those_of_the_noise():
    model = tm.Regression(mean=tm.Constant(), scale=2.0, noise="student", df=5.0)
    model.fit(np.arange(50), np.random.default_rng(0).normal(size=50))
    noise = stats.t(5, model.curves()["mean", "estimate"].iloc[0], 2 * np.sqrt(3 / 5))
    for band, level in zip(model.plot().axes[0].collections, (0.68, 0.95), strict=True):
        heights = band.get_paths()[0].vertices[:, 1]
        assert (heights.min(), heights.max()) == pytest.approx(noise.interval(level))


def test_many_cycles_are_an_envelope_and_one_turn():
    hours = pd.date_range("2021-01-01 05:00", periods=24 * 200, freq="h")
    y = 10 + 3 * np.cos(2 * np.pi * (hours.hour - 18) / 24) + np.random.default_rng(0).normal(size=len(hours))
    model = tm.Regression(mean=tm.Varying(period="1D"), scale=tm.Constant())
    model.fit(hours, y)
    _, mean, turn = model.plot().axes
    envelope = mean.collections[0].get_paths()[0].vertices[:, 1]
    assert (envelope.min(), envelope.max()) == pytest.approx((7, 13), abs=0.3)
    assert np.ptp(mean.lines[0].get_ydata()) < 0.3
    share, values = turn.lines[0].get_data()
    assert 24 * share[np.argmax(values)] == pytest.approx(18, abs=0.5)


def test_many_columns_share_panels():
    model = tm.Regression(mean=tm.Linear(), scale=tm.Constant(), correlation=0.0)
    model.fit(np.arange(100), np.random.default_rng(0).normal(size=(100, 5)))
    titles = [panel.get_title("left") for panel in model.plot().axes]
    assert titles == ["5 columns", "mean: 5 curves, the most varying in colour", "Latest correlations"]
    assert model.plot(parameters="mean[3]").axes[1].get_title("left") == "mean[3]"


def test_a_long_stretch_without_data_is_narrowed():
    model = tm.Regression(mean=tm.Constant(), scale=tm.Constant())
    model.fit(np.append(np.arange(50), 10_000 + np.arange(50)), np.random.default_rng(0).normal(size=100))
    panel = model.plot().axes[0]
    across = (panel.transData - panel.transAxes).transform([(t, 0) for t in (0, 49, 10_000, 10_049)])[:, 0]
    assert np.diff(across) == pytest.approx([0.46, 0.07, 0.46], abs=0.01)


@pytest.mark.parametrize("reduce", [thinned, points])
def test_a_long_series_keeps_its_extremes(reduce):
    x = np.zeros(1_000_000)
    x[[123_457, 765_431, 5]] = 9.0, -7.0, np.nan
    t, kept = reduce(np.arange(len(x), dtype=float), x)
    assert len(kept) < 25_000 and (np.nanmax(kept), np.nanmin(kept)) == (9.0, -7.0)
    assert t[np.nanargmax(kept)] == pytest.approx(123_457, abs=2000)


def test_prediction_intervals_follow_each_rows_covariates():
    random = np.random.default_rng(0)
    t, wind = np.arange(400.0), random.uniform(0, 10, 400)
    y = 3 * wind + random.normal(size=400)
    model = tm.Regression(mean=tm.Varying(inputs="wind"), scale=tm.Constant())
    model.fit(tm.Trajectory(t, y, covariates={"wind": wind}))
    for band, level in zip(model.plot().axes[0].collections, (0.68, 0.95), strict=True):
        assert band.get_paths()[0].contains_points(np.c_[t, y]).mean() == pytest.approx(level, abs=0.05)


def test_axes_show_a_curve_that_moves_little():
    random, t = np.random.default_rng(0), np.linspace(0, 1, 3000)
    first, other, rho = *random.normal(size=(2, 3000)), 0.85 + 0.1 * t
    model = tm.Regression(0.0, tm.Linear(), tm.Linear())
    model.fit(t, (100 + 20 * t[:, None]) * np.c_[first, rho * first + np.sqrt(1 - rho**2) * other])
    for panel in model.plot().axes[2:]:
        (low, high), curve = panel.get_ylim(), panel.lines[0].get_ydata()
        assert low < curve.min() and curve.max() < high and np.ptp(curve) > (high - low) / 3


def test_closed_hours_take_no_room():
    minutes = pd.date_range("2024-01-08", periods=12 * 24 * 6, freq="10min")
    times = minutes[(minutes.day_of_week < 5) & (minutes.hour >= 10) & (minutes.hour < 16)]
    model = tm.BrownianMotion(0.0, tm.Constant())
    model.fit(times, np.random.default_rng(0).normal(size=len(times)).cumsum())
    for panel in (model.plot().axes[0], model.plot_forecast(15, paths=100).axes[0]):
        gaps = np.diff(panel.transData.transform(panel.lines[0].get_xydata())[:, 0])
        np.testing.assert_allclose(gaps, gaps[0], rtol=1e-3)


def test_a_regression_in_logarithms_is_drawn_in_the_units_of_the_data():
    model = tm.Regression(tm.Constant(), 0.5, logarithmic=True)
    model.fit(np.arange(50), np.exp(logs := np.random.default_rng(0).normal(1, 0.5, 50)))
    heights = model.plot().axes[0].collections[1].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx(
        stats.lognorm(0.5, 0, np.exp(logs.mean())).interval(0.95), rel=1e-4
    )


def test_a_covariate_may_have_brackets_in_its_name():
    t, (load, noise) = np.arange(80.0), np.random.default_rng(0).normal(size=(2, 80))
    model = tm.Regression(tm.Varying(by="load [MW]"), tm.Constant())
    model.fit(tm.Trajectory(t, load * t / 20 + noise, covariates={"load [MW]": load}))
    assert "mean:load [MW]" in [panel.get_title("left") for panel in model.plot().axes]
