"""Priors on constants against closed forms and quadrature, and parameters that the data do not determine."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from scipy.integrate import cumulative_trapezoid

import tfp_markov as tm
from tfp_markov.distributions import tfb, tfd

# Normal quantiles, so that no sandwich factor sets an interval apart from the exact posterior's.
T, NOISE = np.arange(21.0), np.random.default_rng(0).permutation(stats.norm.ppf(np.arange(0.5, 20) / 20))
WALK = np.append(0.0, np.cumsum(0.3 + 0.8 * NOISE))


def limits(model, name):
    return model.curves()[name].iloc[0][["lower", "upper"]].to_numpy()


def by_quadrature(prior):
    """The 95% limits of the walk's sigma, and the log evidence."""
    grid = np.linspace(0.05, 4, 20000)
    log_likelihood = stats.norm(0.3, grid[:, None]).logpdf(np.diff(WALK)).sum(axis=1)
    total = cumulative_trapezoid(prior.pdf(grid) * np.exp(log_likelihood), grid, initial=0)
    return np.interp([0.025, 0.975], total / total[-1], grid), np.log(total[-1])


def test_a_normal_prior_on_a_drift_is_conjugate():
    model = tm.BrownianMotion(mu=tm.Constant(prior=tfd.Normal(-0.5, 0.25)), sigma=0.8)
    model.fit(T, WALK)
    precision = 20 / 0.8**2 + 0.25**-2
    posterior = stats.norm((WALK[-1] / 0.8**2 - 0.5 / 0.25**2) / precision, precision**-0.5)
    assert model.curves()["mu", "estimate"].iloc[0] == pytest.approx(posterior.mean(), abs=1e-6)
    assert limits(model, "mu") == pytest.approx(posterior.interval(0.95), abs=0.02)
    evidence = stats.multivariate_normal(np.full(20, -0.5), 0.8**2 * np.eye(20) + 0.25**2).logpdf(np.diff(WALK))
    assert model.report.evidence == pytest.approx(evidence, abs=0.05)
    assert not model.summary().to_dict()["undetermined"]


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (tfd.LogNormal(-1.0, 0.3), stats.lognorm(0.3, scale=np.exp(-1))),
        (tfd.Uniform(0.1, 0.7), stats.uniform(0.1, 0.6)),
        (tfd.Normal(0.0, 1.0), stats.halfnorm()),
        (tfd.TransformedDistribution(tfd.Exponential(2.0), tfb.Shift(0.6)), stats.expon(0.6, 0.5)),
    ],
    ids=["conflicting", "narrower", "truncated", "shifted"],
)
def test_priors_on_a_scale(prior, reference):
    model = tm.BrownianMotion(mu=0.3, sigma=tm.Constant(prior=prior))
    model.fit(T, WALK)
    expected, evidence = by_quadrature(reference)
    assert limits(model, "sigma") == pytest.approx(expected, abs=0.06 * np.ptp(expected))
    assert model.report.evidence == pytest.approx(evidence, abs=0.15)


def test_a_beta_prior_on_a_chain_is_conjugate():
    states = np.array([0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.0])
    model = tm.MarkovChain(tm.Constant(prior=tfd.Beta(2.0, 3.0)), states=[0, 1])
    model.fit(np.arange(16), states)
    assert limits(model, "probability[0,1]") == pytest.approx(stats.beta(2 + 2, 3 + 10).interval(0.95), abs=0.015)


def test_a_prior_beside_a_random_effect_is_on_the_mean_of_the_population():
    random = np.random.default_rng(1)
    values = 1 + random.standard_normal((8, 1)) + 0.1 * random.standard_normal((8, 10))
    model = tm.Regression(mean=tm.Constant(random_effect=True, prior=tfd.Normal(0.5, 0.3)), scale=0.1)
    model.fit(tm.Trajectory(np.tile(np.arange(10.0), 8), values.ravel(), id=np.arange(8).repeat(10)))
    (effect,) = model.summary().to_dict()["random_effects"]
    weight = 8 / (effect["spread"] ** 2 + 0.1**2 / 10)
    posterior = stats.norm((weight * values.mean() + 0.5 / 0.09) / (weight + 1 / 0.09), (weight + 1 / 0.09) ** -0.5)
    assert model.curves()["mean", "estimate"].iloc[0] == pytest.approx(posterior.mean(), abs=0.01)
    assert limits(model, "mean") == pytest.approx(posterior.interval(0.95), abs=0.06)
    assert [one["estimate"] for one in effect["series"].values()] == pytest.approx(values.mean(axis=1), abs=0.01)


def test_an_optimizer_has_the_prior_in_its_losses_and_bands():
    model = tm.BrownianMotion(mu=0.3, sigma=tm.Constant(prior=tfd.LogNormal(-1.0, 0.3)))
    model.adapt(T, WALK)
    level, band, evidence = np.log(model.curves()["sigma"].iloc[0, 0]), limits(model, "sigma"), model.report.evidence
    assert float(sum(model.losses)) == pytest.approx(-stats.norm(-1, 0.3).logpdf(level) / 20, rel=1e-5)
    with tf.GradientTape() as tape:
        loss = tf.cast(sum(model.losses), tf.float64) - tf.reduce_mean(model(T, WALK).log_prob(WALK[1:]))
    assert tape.gradient(loss, model.trainable_weights)[0].numpy() == pytest.approx(0, abs=1e-4)
    # After an optimizer the likelihood is taken as Normal, which on 20 steps it is not quite.
    expected = by_quadrature(stats.lognorm(0.3, scale=np.exp(-1)))
    assert band == pytest.approx(expected[0], rel=0.1)
    assert evidence == pytest.approx(expected[1], abs=0.15)


class Product(tm.MarkovModel):
    parameters = {"a": tm.Positive(tm.Constant), "b": tm.Positive(tm.Constant)}

    def transition(self, step, p):
        return tfd.Normal(step.x, p.a * p.b)


class Sum(Product):
    def transition(self, step, p):
        return tfd.Normal(step.x, p.a + p.b)


def test_a_sum_determines_neither_term():
    model = Sum()
    model.fit(T, WALK)
    assert max(limits(model, name)[0] for name in "ab") < 1e-6
    assert "do not determine a and b separately" in " ".join(str(model.summary()).split())


def test_a_constant_that_only_its_prior_determines_keeps_that_interval_through_saving(tmp_path):
    model = Product(a=tm.Constant(prior=tfd.Gamma(2.0, 4.0)))
    model.fit(T, WALK)
    assert limits(model, "a") == pytest.approx(stats.gamma(2, scale=0.25).interval(0.95), rel=0.05)
    content = model.summary().to_dict()
    assert [(one["kind"], one["parameters"]) for one in content["undetermined"]] == [
        ("combination", ["a", "b"]),
        ("prior", ["a"]),
    ]
    model.save(path := tmp_path / "model.keras")
    loaded = keras.saving.load_model(path)
    assert loaded.summary().to_dict() == content
    assert float(loaded.parameter_curves["a"].prior.rate) == 4.0
    assert "Gamma" in json.dumps(json.loads(zipfile.ZipFile(path).read("config.json")))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (tfd.Normal(-3.0, 0.5), "sigma must be positive, but its prior, a Normal, puts no probability there"),
        (tfd.Uniform(-2.0, -1.0), "puts no probability there"),
        (tfd.Poisson(3.0), "needs a density"),
        (tfd.Normal([1.0, 2.0], 1.0), "law of one number"),
        ((0.0, 1.0), "must be a TFP distribution"),
        ({"distribution": "kl_divergence", "arguments": {}}, "none of TFP's distributions"),
    ],
)
def test_priors_that_cannot_be(prior, message):
    with pytest.raises(tm.InputError, match=message):
        tm.BrownianMotion(sigma=tm.Constant(prior=prior))
