"""Coefficients that vary in time, and one curve for two parameters, against least squares and closed forms."""

import keras
import numpy as np
import pandas as pd
import pytest
from tfp_markov_cli import specification
from tfp_markov_cli.arguments import parse

import tfp_markov as tm

T = np.arange(500.0)
BETA = np.where(T < 300, 0.5, 1.5)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def test_a_coefficient_has_its_jump_and_lasts_through_saving_and_forecasts(tmp_path):
    random = np.random.default_rng(0)
    market = random.normal(1, 1, len(T))
    y = 2 + BETA * market + random.normal(0, 0.3, len(T))
    data = tm.Trajectory(T, y, covariates={"other": random.normal(size=len(T)), "market": market})
    model = tm.Regression(tm.Varying(by="market"), tm.Constant())
    model.fit(data)
    model = reloaded(model, tmp_path)

    design = np.column_stack([np.ones(len(T)), market * (T < 300), market * (T >= 300)])
    exact, table = np.linalg.lstsq(design, y)[0], model.curves([100.0, 450.0]).xs("estimate", axis=1, level=1)
    a, b = table["mean"].to_numpy(), table["mean:market"].to_numpy()
    assert [*a, *b] == pytest.approx(exact[[0, 0, 1, 2]], abs=0.04)
    step = model.summary().to_dict()["curves"]["mean:market"]["findings"][0]
    assert step["kind"] == "step" and step["time"] == pytest.approx(300, abs=3)
    assert model.predict(data)[[100, 450]] == pytest.approx(a + b * market[[100, 450]])
    assert model.predict([100.0, 450.0]) == pytest.approx(a + b * market.mean())
    future = {"market": [4.0, -4.0]}
    assert model.forecast(2, covariates=future)["mean"].to_numpy() == pytest.approx([8, -4], abs=0.3)
    paths = model.simulate([100.0, 450.0], paths=1000, covariates=future, seed=0)
    assert paths.mean(axis=0) == pytest.approx(a + b * [4, -4], abs=0.04)


def test_the_jump_of_a_hedge_ratio_between_prices_does_not_go_to_the_intercept():
    random = np.random.default_rng(0)
    price = 100 + random.normal(size=len(T)).cumsum()
    model = tm.Regression(tm.Varying(by="price"), tm.Constant())
    model.fit(tm.Trajectory(T, 3 + BETA * price + random.normal(size=len(T)), covariates={"price": price}))
    assert model.curves()["mean:price", "estimate"].to_numpy() == pytest.approx(BETA, abs=0.03)


def test_where_intercept_and_hedge_ratio_both_move_each_band_holds_its_truth_and_their_sum_is_known():
    random = np.random.default_rng(0)
    price, a, b = 100 + random.normal(size=len(T)).cumsum(), 5 * np.sin(T / 70), 1 + T**2 / 2e6
    model = tm.Regression(tm.Varying(by="price"), tm.Constant())
    model.fit(tm.Trajectory(T, a + b * price + random.normal(size=len(T)), covariates={"price": price}))
    total = model.derive(lambda p: p.mean + p["mean:price"] * price)
    for band, truth in (model.curves()["mean"], a), (model.curves()["mean:price"], b), (total, a + b * price):
        assert np.mean((band.lower < truth) & (truth < band.upper)) > 0.9
    # Independent errors would make this wider than the intercept's own band, which is about 20.
    assert np.median(total.upper - total.lower) < 1.6


def test_a_coefficient_multiplies_a_scale_from_the_start_of_each_step_and_is_held_with_its_curve():
    random = np.random.default_rng(0)
    side = random.choice([-1.0, 1.0], len(T))
    moves = (random.normal(size=len(T)) * np.exp(0.6 * side))[:-1]
    data = tm.Trajectory(T, np.append(0, moves.cumsum()), covariates={"side": side})
    model = tm.BrownianMotion(0.0, sigma := tm.Varying(by="side"))
    model.fit(data)
    exact = np.log(np.mean(moves[side[:-1] > 0] ** 2) / np.mean(moves[side[:-1] < 0] ** 2)) / 4
    assert model.curves()["sigma:side", "estimate"].mean() == pytest.approx(exact, abs=0.01)
    sigma.trainable = False
    assert not model.trainable_weights


def test_one_curve_for_two_parameters_pools_what_both_say(tmp_path):
    def truth(t):
        return np.exp(np.sin(t / 80) - 1)

    x, curve = tm.OrnsteinUhlenbeck(truth, 0.0, truth).simulate(T, 0.0, seed=0)[0], tm.Varying()
    model = tm.OrnsteinUhlenbeck(curve, 0.0, sigma=curve)
    model.fit(T, x)
    model = reloaded(model, tmp_path)
    table, draws = model.curves(), model.draw_curves(2)
    assert table["kappa"].equals(table["sigma"]) and draws["kappa"].equals(draws["sigma"]) and len(model.weights) == 1
    # Alone, so few steps would leave kappa open by a factor of two.
    assert np.log(table["kappa", "estimate"] / truth(T)).std() < 0.12
    assert "the same curve as kappa" in str(model.summary())
    kappa = table["kappa", "estimate"][120]
    ends = model.simulate([119.5, 120.5], 1.0, 20_000, seed=0)[:, 1]
    exact = np.exp(-kappa), np.sqrt(kappa / 2 * -np.expm1(-2 * kappa))
    assert (ends.mean(), ends.std()) == pytest.approx(exact, rel=0.04)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tm.BrownianMotion(curve := tm.Varying(), curve), "Give each a Varying"),
        (lambda: tm.Regression(correlation=tm.Varying(by="flat")), "cannot take by"),
        (lambda: tm.Regression(tm.Varying(by="flat")), "flat never changes"),
        (lambda: tm.Regression(tm.Varying(by="market")), "covariate 'market'"),
    ],
)
def test_what_cannot_work_is_refused(build, message):
    with pytest.raises(tm.InputError, match=message):
        build().fit(tm.Trajectory(T, np.sin(T * T), covariates={"flat": np.ones(len(T))}))


def test_the_command_has_flags_for_coefficients_and_changes(tmp_path):
    pd.DataFrame({"t": T, "y": np.sin(T * T), "market": np.cos(T), "wind": np.sin(T)}).to_csv(
        path := tmp_path / "data.csv", index=False
    )
    flags = "--model regression --by market --covariates wind --changes scale=300"
    arguments = parse(["fit", str(path), "--out", str(tmp_path / "out"), *flags.split()])
    model = specification.named_model(arguments, tm.read_csv(path, covariates=arguments.covariates))
    mean, scale = (model.parameter_curves[name] for name in ("mean", "scale"))
    assert (mean.by, mean.inputs, mean.changes) == (("market",), ("wind",), ())
    assert (scale.by, scale.inputs, scale.changes) == ((), ("wind",), (300.0,))
