import numpy as np
import pytest
from scipy import stats

import tfp_markov as tm
from tfp_markov.choice import candidates as choice

T = np.linspace(0, 20, 1500)


def families(*data):
    return {type(model).__name__ for model in choice.candidates(data)}


def test_command_names():
    assert choice.MODELS["cox-ingersoll-ross"] is tm.CoxIngersollRoss
    assert choice.MODELS["ckls"] is tm.CKLS
    assert not {"sde", "markov-model"} & set(choice.MODELS)


def test_candidates_suit_the_data():
    random = np.random.default_rng(0)
    walk = np.cumsum(random.standard_normal(1500))
    assert families(T, walk - 1000) == {"BrownianMotion", "OrnsteinUhlenbeck"}
    assert families(T, walk + 1000) == {"BrownianMotion", "OrnsteinUhlenbeck", "BlackScholes", "CoxIngersollRoss"}
    assert families(T, np.c_[walk, walk[::-1]] + 1000) == {"BrownianMotion", "OrnsteinUhlenbeck", "BlackScholes"}
    assert families(T.round(), walk) == {"Regression"}
    assert families(T, walk > 0) == {"MarkovChain"}
    assert {"PoissonProcess", "Regression"} < families(T, random.poisson(30, 1500))
    assert "IntegratedOrnsteinUhlenbeck" in families(T, np.cumsum(walk))


def test_the_mean_may_vary_where_the_moves_have_a_rhythm():
    noise = np.random.default_rng(0).standard_normal(1500)
    season = 8 * np.sin(2 * np.pi * np.arange(1500) / 24)
    for x, expected in ((noise.cumsum() + season, tm.Varying), (noise.cumsum(), tm.Constant), (noise, tm.Constant)):
        reverting = [model for model in choice.candidates((T, x)) if isinstance(model, tm.OrnsteinUhlenbeck)]
        assert {type(model.parameter_curves["mu"]) for model in reverting} == {expected}


@pytest.mark.parametrize(
    ("truth", "start"),
    [
        (tm.BlackScholes(0.1, 0.5, noise="student", df=4.0), 100.0),
        (tm.OrnsteinUhlenbeck(3.0, -5.0, 1.0), -5.0),
        (tm.Regression(lambda t: np.sin(t) - 5, 0.5), None),
    ],
)
def test_truth_wins(truth, start):
    result = tm.compare((T, truth.simulate(T, start, seed=0)[0]))
    assert (type(result.best), result.best.noise) == (type(truth), truth.noise)
    assert result.table["evidence"].is_monotonic_decreasing
    assert choice.command_name(type(truth)) in result.reasons[0]


def test_all_models_answer_for_the_same_values():
    x = np.random.default_rng(0).standard_normal(300)
    x[100:130], x[200] = x[99], 40.0
    kept = np.r_[1:100, 131:300]
    models = {"level": tm.Regression(0.0, 1.0, 0.0), "walk": tm.BrownianMotion(0.0, 2.0), "price": tm.BlackScholes}
    result = tm.compare((np.arange(300), x), models)
    expected = {"level": stats.norm.logpdf(x[kept]).sum(), "walk": stats.norm.logpdf(x[kept], x[kept - 1], 2).sum()}
    assert result.table["evidence"].to_dict() == pytest.approx(expected)
    assert "needs positive values" in result.failed["price"]


def test_density_is_not_set_beside_a_probability():
    x = np.random.default_rng(0).poisson(0.2, 300)
    table = tm.compare((np.arange(300), x), [tm.PoissonProcess(0.2), tm.Regression(0.0, 0.3, 0.0)]).table
    masses = stats.norm.sf(x[1:] - 0.5, 0, 0.3) - stats.norm.sf(x[1:] + 0.5, 0, 0.3)
    assert table["evidence"].tolist() == pytest.approx([stats.poisson.logpmf(x[1:], 0.2).sum(), np.log(masses).sum()])


def test_fitted_model_is_left_alone():
    x = np.cumsum(np.random.default_rng(0).standard_normal(1500))
    model = tm.BrownianMotion(sigma=tm.Constant())
    model.fit(T[:100], x[:100])
    assert len(tm.compare((T, x), [model]).best.data) == 1500
    assert len(model.data) == 100


def test_refusals():
    with pytest.raises(tm.FitError, match="no variation"):
        tm.compare((T, np.full(1500, 0.5)))
    with pytest.raises(tm.InputError, match="at least 8 observations, but there are 2"):
        tm.compare(([0, 1], [0.5, 0.7]))
    with pytest.raises(tm.InputError, match="is no model"):
        tm.compare((T, T), ["garch"])
    with pytest.raises(tm.InputError, match="at least one model"):
        tm.compare((T, T), [])
