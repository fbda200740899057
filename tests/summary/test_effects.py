import re

import numpy as np
import pytest

import tfp_markov as tm


def test_effects_and_series_levels_recover_the_truth():
    random = np.random.default_rng(0)
    z, series = random.uniform(-2, 2, 3000), np.repeat(["a", "b", "c"], 1000)
    y = 5 + np.sin(2 * z) + np.repeat([-1.0, 0.0, 1.0], 1000) + 0.3 * random.normal(size=3000)
    model = tm.Regression(mean=tm.Varying(inputs="z", random_effect=True), scale=tm.Constant())
    model.fit(tm.Trajectory(np.tile(np.arange(1000.0), 3), y, id=series, covariates={"z": z}))
    effect = model.effects().loc["mean", "z"]
    assert np.abs(effect.estimate - 5 - np.sin(2 * effect.index)).max() < 0.12
    assert (effect.lower <= effect.upper).all() and (effect.upper - effect.lower).max() < 0.4
    levels = model.summary().to_dict()["random_effects"][0]["series"]
    assert [levels[name]["estimate"] for name in "abc"] == pytest.approx([4, 5, 6], abs=0.1)
    assert "lowest for a" in str(model.summary())
    assert [panel.get_title("left") for panel in model.plot().axes[-2:]] == ["Effect of z", "Level of each series"]


def test_effects_need_a_fit_with_covariates():
    model = tm.Regression(mean=tm.Constant(), scale=tm.Constant())
    with pytest.raises(tm.InputError, match="Call fit first"):
        model.effects()
    model.fit(np.arange(4), [1.0, 2.0, 4.0, 3.0])
    with pytest.raises(tm.InputError, match="No parameter depends on a covariate"):
        model.effects()


def test_an_effect_is_told_from_turn_to_turn():
    random = np.random.default_rng(0)
    covariates = {"heat": random.uniform(-5, 35, 1500), "year": random.uniform(1950, 2020, 1500)}
    y = 2 + (covariates["heat"] - 15) ** 2 / 100 + 0.2 * random.normal(size=1500)
    model = tm.Regression(mean=tm.Varying(inputs=["heat", "year"]), scale=tm.Constant())
    model.fit(tm.Trajectory(np.arange(1500), y, covariates=covariates))
    heat, year = (entry["text"] for entry in model.summary().to_dict()["effects"])
    told = re.fullmatch(
        r"mean falls from (\S+) where heat is (\S+) to (\S+) where it is (\S+), then rises to (\S+) at (\S+)\.", heat
    )
    assert np.array(told.groups(), float)[::2] == pytest.approx([6, 2, 6], abs=0.2)
    assert np.array(told.groups(), float)[1::2] == pytest.approx([-5, 15, 35], abs=1.5)
    assert "no clear effect of year" in year and "covariates at their means" in str(model.summary())
