"""SIR and SEIR against their differential equations, and against an epidemic that is simulated person by person."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.integrate import solve_ivp

import tfp_markov as tm

PEOPLE, DAYS, CHANGE = 200_000, 70, 35
DATES = pd.date_range("2021-03-01", periods=DAYS)  # from a Monday
SHARES = np.array([1.3, 1.2, 1.1, 1.1, 1.0, 0.7, 0.6])


@pytest.fixture(scope="module")
def outbreak():
    """The reported cases, and each day's S, I and new cases."""
    random, susceptible, infected, states = np.random.default_rng(0), PEOPLE - 200, 200, []
    for day in range(DAYS):
        new = 0
        for _ in range(20):
            caught = random.binomial(susceptible, (0.35 if day <= CHANGE else 0.15) * infected / PEOPLE / 20)
            infected += caught - random.binomial(infected, 0.2 / 20)
            susceptible, new = susceptible - caught, new + caught
        states.append((susceptible, infected, new))
    states = np.array(states)
    cases = random.negative_binomial(100, 100 / (100 + 0.5 * states[:, 2] * SHARES[np.arange(DAYS) % 7]))
    return tm.Trajectory(DATES, cases), states


@pytest.fixture(scope="module")
def model(outbreak):
    model = tm.SIR(gamma=0.2, reported=0.5, population=PEOPLE)
    model.fit(outbreak[0], verbose=0)
    return model


def test_the_reproduction_number_its_change_and_the_weekdays_are_found(model, outbreak):
    truth = np.where(np.arange(DAYS) < CHANGE, 0.35, 0.15) / 0.2 * outbreak[1][:, 0] / PEOPLE
    table = model.reproduction_number()
    assert np.median(np.abs(table.estimate - truth)) < 0.03
    assert np.mean((table.lower <= truth) & (truth <= table.upper)) > 0.85
    # On the day of the change, R may still be high or already low.
    levels = truth[CHANGE] * np.array([1, 0.35 / 0.15])
    np.testing.assert_allclose(table[["lower", "upper"]].iloc[CHANGE], levels, rtol=0.1)
    content = model.summary().to_dict()
    assert content["unit"] == "day"
    (finding,) = content["curves"]["beta"]["findings"]
    assert abs(pd.Timestamp(finding["time"]) - DATES[CHANGE]) <= pd.Timedelta("1D")
    assert "so the outbreak shrinks" in content["facts"][0]["text"]
    sunday = content["parameters"]["weekday[Sun]"]
    assert sunday["lower"] < 0.6 / 1.1 < sunday["upper"] < 0.8


def test_a_stay_that_smooth_counts_leave_open_keeps_its_prior_and_widens_r():
    days = np.arange(60.0)
    growth = 0.12 - 0.003 * days
    cases = np.random.default_rng(0).poisson(50 * np.exp(np.cumsum(growth)))
    model = tm.SIR(weekday=1)
    model.fit(days, cases, verbose=0)
    np.testing.assert_allclose(model.curves()["gamma"].iloc[0], 0.2 * np.exp([0, -0.98, 0.98]), rtol=0.1)
    _, lower, upper = model.reproduction_number().iloc[10]
    assert lower < 1 + growth[10] / 0.3 and 1 + growth[10] / 0.12 < upper


def test_the_hidden_states_are_found(model, outbreak):
    table = model.hidden_states()
    estimate, lower, upper = (table.xs(part, axis=1, level=1) for part in ("estimate", "lower", "upper"))
    assert list(estimate) == ["S", "I", "new"]
    assert (((lower <= outbreak[1]) & (outbreak[1] <= upper)).mean() > 0.8).all()
    assert ((estimate / outbreak[1] - 1).abs().median() < 0.05).all()


def test_the_picture_has_the_predictions_and_each_state(model, outbreak):
    panels = model.plot().axes
    assert [panel.get_title("left") for panel in panels[1:]] == ["S", "I", "new", "R(t)", "beta"]
    curve, threshold = (line.get_ydata() for line in panels[4].lines)
    assert np.allclose(curve, model.reproduction_number()["estimate"]) and list(threshold) == [1, 1]
    assert np.median(np.abs(panels[0].lines[1].get_ydata() / outbreak[0].x[1:] - 1)) < 0.15


def test_the_reproduction_number_survives_saving_without_the_data(model, tmp_path):
    model.save(tmp_path / "model.keras")
    assert str(tm.load(tmp_path / "model.keras").summary()) == str(model.summary())


def test_seir_has_the_flows_of_the_textbook_and_starts_in_steady_growth():
    class Values:
        beta, sigma, gamma, infected = (tf.constant([[value]], tf.float64) for value in (0.6, 0.25, 0.2, 10.0))

    model, x = tm.SEIR(population=1000), tf.constant([[800.0, 30.0, 50.0, 5.0]], tf.float64)
    caught, onsets, recovered = 0.6 * 50 * 0.8, 0.25 * 30, 0.2 * 50
    np.testing.assert_allclose(model.drift(0, x, Values)[0], [-caught, caught - onsets, onsets - recovered, onsets])
    loading = model.diffusion(0, x, Values)[0].numpy()
    np.testing.assert_allclose((loading @ loading.T)[1], [-caught, caught + onsets, -onsets, -onsets])
    start = model.initial(Values).mean()[0, 1:3].numpy()
    end = solve_ivp(lambda _, z: np.array([[-0.25, 0.6], [0.25, -0.2]]) @ z, (0, 30), start, rtol=1e-8).y[:, -1]
    assert end[0] / end[1] == pytest.approx(start[0] / start[1], rel=1e-5)


def test_simulated_cases_grow_at_beta_less_gamma():
    cases = tm.SIR(0.3, 0.2, 0.5, 0.02, 1000.0).simulate(np.arange(11.0), paths=400, seed=0)
    expected = 0.5 * 0.3 * 1000 * np.diff(np.exp(0.1 * np.arange(12))) / 0.1
    np.testing.assert_allclose(cases.mean(axis=0), expected, rtol=0.06)


def test_a_rate_in_the_wrong_unit_and_running_totals_are_refused(outbreak):
    cases = outbreak[0].x
    with pytest.raises(tm.InputError, match="gamma is per year.*5 years"):
        tm.SIR(gamma=0.2).fit(tm.Trajectory(DATES, cases, unit="year"))
    with pytest.raises(tm.InputError, match="not their running total"):
        tm.SIR(population=PEOPLE).fit(DATES, cases.cumsum())
