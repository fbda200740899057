"""Advice can be followed, and then helps."""

import numpy as np
import pytest
from scipy.signal import lfilter
from tfp_markov_cli.messages import in_flags

import tfp_markov as tm
from tfp_markov.summary.advice import Flaw
from tfp_markov.summary.remedies import Remedy

T = np.arange(1500.0)
NOISE = np.random.default_rng(0).standard_normal((2, 1500))
C = tm.Constant


def advice(model, x, t=T):
    model.fit(t, x)
    return " ".join(model.diagnose().advice)


def clustered_counts():
    random, counts = np.random.default_rng(0), [10]
    while len(counts) < len(T):
        counts.append(random.poisson(5 + 0.5 * counts[-1]))
    return np.array(counts)


# A model, data that it misses, words of its advice, and the model that those words ask for.
CASES = {
    "skew": (
        lambda: tm.OrnsteinUhlenbeck(sigma=C()),
        np.exp(lfilter([0.4], [1, -0.7], NOISE[0])),
        ["skewed", "Try ExponentialOrnsteinUhlenbeck"],
        lambda: tm.ExponentialOrnsteinUhlenbeck(sigma=C()),
    ),
    "second lag": (
        lambda: tm.OrnsteinUhlenbeck(sigma=C()),
        lfilter([1], [1, -1.2, 0.4], NOISE[0]),
        ["Autoregression with order=2"],
        lambda: tm.Autoregression(order=2, sigma=C()),
    ),
    "error beside Student-t noise": (
        lambda: tm.BrownianMotion(sigma=C(), noise="student"),
        NOISE[0].cumsum() + NOISE[1],
        ['observation_noise=tm.Constant() with noise="normal"'],
        lambda: tm.BrownianMotion(sigma=C(), noise="normal", observation_noise=C()),
    ),
    "contagion": (
        lambda: tm.PoissonProcess(C()),
        clustered_counts(),
        ["contagion=tm.Constant()"],
        lambda: tm.PoissonProcess(C(), contagion=C()),
    ),
    "dispersion": (
        lambda: tm.PoissonProcess(C()),
        np.random.default_rng(0).negative_binomial(20, 0.5, 1500),
        ["Try NegativeBinomialProcess"],
        lambda: tm.NegativeBinomialProcess(C()),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_followed_advice_helps(case):
    make, x, words, remedy = CASES[case]
    text = advice(before := make(), x)
    assert all(word in text for word in words), text
    (after := remedy()).fit(T, x)
    assert after.report.evidence > before.report.evidence + 20 and after.diagnose(level=0.99).passed


def test_a_class_is_not_told_to_take_what_it_refuses():
    x = 50 + lfilter([1], [1, -0.98], NOISE[0]) + NOISE[1]
    text = advice(tm.CoxIngersollRoss(sigma=C()), x)
    assert "lag of 1" in text and "observation_noise" not in text and "Autoregression" in text
    heavy = np.random.default_rng(0).standard_t(3, 1500).cumsum()
    text = str(tm.BrownianMotion(0.0, 1.7, observation_noise=0.1).diagnose((T, heavy)))
    assert "heavier tails" in text and "student" not in text


def test_a_fitted_season_is_not_advised_again():
    x = 3 * np.sin(2 * np.pi * T / 24) + lfilter([1], [1, -1.0, 0.4], NOISE[0])
    text = advice(tm.OrnsteinUhlenbeck(mu=tm.Varying(period=24), sigma=C()), x)
    assert "related to earlier ones" in text and "season" not in text and "mu=" not in text


def test_a_slight_excess_of_width_is_given_in_percent():
    shocks = np.random.default_rng(0).standard_normal(20_000)
    (text,) = tm.Regression(0.0, 1.0).diagnose((np.arange(20_000), 1.04 * shocks / shocks.std()), 0.999).advice
    assert "4% wider than the model says" in text


def test_coarse_steps_are_named_though_the_residuals_look_right():
    x = lfilter([1], [1, -np.exp(-1)], NOISE[0])
    euler, exact = (tm.OrnsteinUhlenbeck(sigma=C(), density=density) for density in ("euler", "exact"))
    assert 'coarse for density="euler"' in (text := advice(euler, x)) and 'Try density="exact"' in text
    assert "coarse" not in advice(exact, x)
    errors = [abs(model.curves()["kappa", "estimate"].iloc[0] - 1) for model in (euler, exact)]
    assert errors[1] < errors[0] / 3
    assert "coarse" not in advice(euler, lfilter([1], [1, -0.95], NOISE[0]))


def test_a_chain_gets_advice_about_states():
    flips = np.random.default_rng(0).random(1500) < 0.1
    second_order = np.ravel([flips[::2].cumsum(), flips[1::2].cumsum()], order="F") % 2
    text = advice(tm.MarkovChain(), second_order)
    assert "pair of successive states" in text and not any(word in text for word in ("drift", "season", "noise"))


def test_what_a_comparison_has_tried_is_not_advised():
    remedies = (Remedy('noise="student"', name="Student-t noise"), Remedy("MertonJumpDiffusion", name="jumps"))
    flaw, model = Flaw("Tails.", remedies, "Beware."), tm.BlackScholes()
    assert flaw.advice(model, [tm.BrownianMotion(noise="student")]) == flaw.advice()
    assert flaw.advice(model, [tm.BlackScholes(noise="student")]) == (
        "Tails. The comparison found no gain from Student-t noise. Try MertonJumpDiffusion."
    )
    assert flaw.advice(model, [tm.MertonJumpDiffusion(), tm.BlackScholes(noise="student")]).endswith(
        "or jumps. Beware."
    )


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("Autoregression with order=3", "--model autoregression --option order=3"),
        ("probability=tm.Constant(random_effect=True)", "--constant probability --random-effect probability"),
        ('observation_noise=tm.Constant() with noise="normal"', "--observation-noise with --noise normal"),
    ],
)
def test_the_command_advises_its_own_flags(text, flags):
    assert in_flags(text) == flags


def test_remedies_must_match_the_pattern_of_the_residuals():
    # A memory of one step is no moving level, and moves that persist are no observation noise.
    x, t = lfilter([1, 0.4], [1], NOISE[0]).cumsum(), np.cumsum(np.where(NOISE[1] > 0, 1, 3))
    text = advice(tm.BrownianMotion(sigma=C()), x, t)
    assert "lag of 1" in text and "Short steps move more" in text
    assert "mu=" not in text and "observation_noise" not in text


def test_forecasts_are_blamed_only_for_their_own_errors():
    shocks = np.random.default_rng(0).standard_t(4, len(T))
    walk = np.cumsum(shocks * np.exp(lfilter([0.1], [1, -0.98], NOISE[0])))
    # A varying scale brings forecasts with tails of their own. A constant one keeps the Normal noise.
    for sigma, verdict in [(tm.Varying(), "are not affected"), (C(), "Expect more extremes than it forecasts")]:
        model = tm.BrownianMotion(sigma=sigma)
        model.fit(T, walk)
        flaw = model.diagnose().flaws[0]
        assert "heavier tails" in flaw.text and verdict in flaw.otherwise
