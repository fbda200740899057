import numpy as np
import pytest

import tfp_markov as tm

T = np.linspace(0, 1, 201)
ERRORS = (0.2, 0.05, 0.0125)


def sigma(error):
    return lambda t: 0.5 + 0.2 * np.sin(4 * t) + error * np.cos(3 * t)


def assert_bounded_and_falling(results):
    for result in results:
        assert 0 < result.distance < result.bound < np.inf
    for large, small in zip(results, results[1:]):
        assert small.distance < large.distance / 3
        assert small.bound < large.bound / 3


def test_first_theorem_with_errors_in_drift_and_diffusion():
    def model(error):
        return tm.BlackScholes(lambda t: 0.1 + error * t, sigma(error))

    assert_bounded_and_falling([tm.stability(model(0), model(error), T, 1.0, H=1, L=1) for error in ERRORS])


def test_first_theorem_where_every_term_is_known():
    # The paths are 1 + 2t and 1 + 3t. The fixed sigma is no part of the parameter vector.
    result = tm.stability(tm.BrownianMotion(2.0, 0.0), tm.BrownianMotion(3.0, 0.0), T, 1.0, H=0.5, L=1, q=2, paths=2)
    rate = 0.5 * (1 + 3) + (1 + 2) ** 2
    assert (result.distance, result.parameter_error) == pytest.approx((1, 1))
    assert result.bound == pytest.approx((4 * 17) ** 0.5 * np.exp(rate) + 17 * np.expm1(rate) / rate)


def test_second_theorem_with_a_drift_that_jumps():
    true, *others = (tm.ThresholdDiffusion(2.0, 0.5, sigma(error)) for error in (0, *ERRORS))
    # The theorem is about continuous time: an Euler step across the jump moves two paths apart by 2 kappa dt.
    results = [tm.additive_stability(true, other, np.linspace(0, 1, 3001), 1.0) for other in others]
    assert_bounded_and_falling(results)
    assert results[0].bound == pytest.approx(0.2 * (0.5 + np.sin(6) / 12) ** 0.5, rel=0.01)


def test_second_theorem_is_sharp_for_brownian_motion():
    models = tm.BrownianMotion(0.0, 1.0), tm.BrownianMotion(0.0, 1.5)
    result = tm.additive_stability(*models, [0, 1, 4], 0.0, paths=20_000)
    assert (result.distance, result.bound) == pytest.approx((1, 1), rel=0.04)
    assert tm.additive_stability(*models, [0, 1, 4], 0.0, H=0.5).bound == pytest.approx(np.exp(2))


def test_equal_models_have_no_distance_even_where_the_growth_overflows():
    model = tm.BlackScholes(0.1, sigma(0))
    result = tm.stability(model, model, T, 1.0, H=1e4, L=1, seed=None)
    assert (result.distance, result.bound) == (0, 0)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (tm.BlackScholes(0.1, 0.2), tm.BlackScholes(0.1, 0.3), "does not depend on the state"),
        (tm.BrownianMotion(0.1, 0.2), tm.BrownianMotion(0.2, 0.2), "same drift"),
        (tm.BrownianMotion(0.1, 0.2), tm.BlackScholes(0.1, 0.2), "two models of one SDE"),
        (tm.BrownianMotion(0.1, 0.2), tm.BrownianMotion(0.1, 0.2, 5.0, noise="student"), "Brownian noise"),
    ],
)
def test_models_outside_the_second_theorem_are_refused(first, second, message):
    with pytest.raises(tm.InputError, match=message):
        tm.additive_stability(first, second, T, 1.0, paths=10)
