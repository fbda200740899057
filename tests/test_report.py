import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import tfp_markov as tm

NAME = '"><script>alert(1)</script> {{ 7 * 7 }} <img src=x onerror=y>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def model():
    model = tm.BrownianMotion(sigma=tm.Constant())
    model.fit(pd.Series(np.random.default_rng(0).normal(size=100).cumsum(), name=NAME))
    return model


def test_the_page_stands_alone_and_names_stay_text(model, tmp_path):
    page = Page(tm.report(model, tmp_path / "report.html"))
    names = [tag for tag, _ in page.tags]
    assert NAME in page.text and "script" not in names and names.count("img") == 3
    links = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)


def test_a_failed_extra_leaves_the_rest(model, tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise tm.InputError("The future is <unknown>.")

    monkeypatch.setattr(tm.MarkovModel, "forecast", fail)
    page = Page(tm.report(model, tmp_path / "report.html"))
    assert "Left out: The future is <unknown>." in page.text and [tag for tag, _ in page.tags].count("img") == 2


def test_a_slow_forecast_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("tfp_markov.forecast.tracking._MOST_FILTERING", 100)
    model, t = tm.BrownianMotion(0.0), np.linspace(0, 2, 300)
    model.fit(t, np.cumsum(np.exp(t) * np.random.default_rng(0).normal(size=300)))
    assert "run `forecast` by itself" in Page(tm.report(model, tmp_path / "report.html")).text


@pytest.mark.filterwarnings("error::tfp_markov.FitWarning")
def test_a_panel_is_forecast_from_the_series_that_end_last(tmp_path):
    ids = np.arange(200) // 10
    model = tm.BrownianMotion(0.0, tm.Constant())
    model.fit(tm.Trajectory(np.arange(200) % 10 + ids / 100, np.random.default_rng(0).normal(size=200).cumsum(), ids))
    text = Page(tm.report(model, tmp_path / "report.html")).text
    assert "6 of the 20 series that end last" in text and "inside the fitted period" not in text


def test_a_chain_is_reported_by_its_states(tmp_path):
    truth = tm.MarkovChain([[0.8, 0.15, 0.05], [0.2, 0.6, 0.2], [0, 0, 1]], states=3)
    states = truth.simulate([0, 1, 2], 1.0, paths=400, seed=0)
    model = tm.MarkovChain(states=3)
    model.fit(tm.Trajectory(np.tile([0, 1, 2], 400), states.ravel(), np.arange(1200) // 3))
    text = Page(tm.report(model, tmp_path / "report.html")).text
    assert "probability of each next state" in text and "value at risk" not in text
    assert "pass every" in text and not re.search(r"\d{9}", str(model.summary()))
    assert model.curves()["probability[2,0]", "upper"][1:].max() < 0.25  # no series starts in state 2
    shares = [line.get_ydata() for line in model.plot().axes[0].lines[::2]]
    np.testing.assert_allclose(shares, [(states == state).mean(axis=0) for state in range(3)])


def test_a_place_has_no_value_at_risk_and_a_thin_share_s_is_explained(tmp_path):
    random = np.random.default_rng(0)
    track = pd.DataFrame(random.normal(size=(60, 2)).cumsum(axis=0), columns=["utm.easting", "utm.northing"])
    thin = pd.Series(random.normal(size=200).cumsum()).mask(random.random(200) < 0.7).ffill().dropna()
    sections = []
    for data, options in ((track, {"correlation": 0.0}), (thin, {})):
        model = tm.BrownianMotion(0.0, tm.Constant(), **options)
        model.fit(data)
        sections.append(Page(tm.report(model, tmp_path / "report.html")).text.split("Forecast")[-1])
    assert "median" in sections[0] and "value at risk" not in sections[0] and "underlying" not in sections[0]
    assert "value at risk" in sections[1] and "underlying value" in sections[1]
