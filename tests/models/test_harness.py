"""The checks that every built-in model must pass. A new model adds one row to CASES."""

import importlib
import itertools
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import integrate, stats

import tfp_markov as tm
from tfp_markov import transitions


@dataclass
class Case:
    """A model with true constants, the one of them that is also let vary, and the path to simulate.

    `error` limits the root mean square error of the varying one, as a share of that of the best constant.
    """

    model: type
    truth: dict
    x0: object = 1.0
    dt: float = 0.1
    varies: str = "sigma"
    options: dict = field(default_factory=dict)
    steps: int = 2500
    discrete: bool = False
    # The parameters that are given while one varies.
    known: tuple = ()
    swing: float = 0.4
    error: float = 0.15
    # What the varying one may depend on beside time.
    inputs: tuple = ()
    # Each new set of an outbreak's curves is compiled, so its rows fit nothing. test_outbreaks.py does.
    is_given: bool = False

    def __str__(self):
        return "-".join([self.model.__name__, *map(str, self.options.values())] + ["2d"] * self.is_vector)

    @property
    def is_vector(self):
        return np.ndim(self.x0) == 1 and "order" not in self.options

    def build(self, **curves):
        return self.model(**self.truth | curves, **self.options)

    @cached_property
    def data(self):
        t = np.arange(self.steps + 1) * self.dt
        return tm.Trajectory(t, self.build().simulate(t, self.x0, seed=1)[0])

    @cached_property
    def fitted(self):
        if self.is_given:
            return self.build()
        model = self.build(**dict.fromkeys(self.truth, tm.Constant()))
        model.fit(self.data, verbose=0)
        return model

    def true_values(self, name):
        model = self.build()
        model._bind_columns(self.data.columns)
        return model.parameter_curves[name].value(tf.zeros(1, tf.float64)).numpy()

    def wave(self, t):
        """The varying parameter (times, components), as it swings around its true constant."""
        swing = self.swing * np.sin(3 * np.pi * t / (self.steps * self.dt))
        return self._centre * (1 + swing[:, None])

    @cached_property
    def _centre(self):
        return self.true_values(self.varies)

    @cached_property
    def varied(self):
        t = self.data.t
        return tm.Trajectory(t, self.build(**{self.varies: self.wave}).simulate(t, self.x0, seed=1)[0])

    @cached_property
    def followed(self):
        learned = {name: tm.Constant() for name in self.truth if name not in self.known}
        model = self.build(**learned | {self.varies: tm.Varying(inputs=self.inputs)})
        model.fit(self.varied, verbose=0)
        return model


PULL = {"kappa": 1.5, "mu": 0.6, "sigma": 0.4}
JUMPS = {"jump_rate": 1.0, "jump_mean": -0.2, "jump_sd": 0.3}
# Substeps are slow to trace, and the same code for all. ThresholdDiffusion and Jacobi take them here.
EULER = {"density": "euler"}
CASES = [
    Case(tm.BrownianMotion, {"mu": 0.3, "sigma": 0.7}),
    Case(tm.Diffusion, {"mu": 0.0, "sigma": 0.7}, options=EULER, inputs=(tm.STATE,), error=0.3),
    Case(tm.BlackScholes, {"mu": 0.05, "sigma": 0.3}),
    Case(tm.OrnsteinUhlenbeck, PULL),
    Case(tm.OrnsteinUhlenbeck, PULL | {"df": 5.0}, options={"noise": "student"}, error=0.16),
    Case(tm.ThresholdDiffusion, {"kappa": 1.0, "mu": 0.2, "sigma": 0.8}),
    Case(tm.Regression, {"mean": 2.0, "scale": 0.5}, varies="mean", error=0.06),
    Case(
        tm.Regression,
        {"mean": [2.0, -1.0], "scale": [0.5, 3.0], "correlation": 0.6},
        [0.0, 0.0],
        varies="mean",
        error=0.2,
    ),
    Case(tm.BlackScholes, {"mu": [0.05, 0.0], "sigma": [0.3, 0.2], "correlation": -0.5}, x0=[1.0, 2.0]),
    Case(tm.IntegratedOrnsteinUhlenbeck, PULL | {"observation_noise": 0.02}, steps=800, swing=0.8, error=0.5),
    Case(tm.CoxIngersollRoss, PULL),
    Case(tm.CoxIngersollRoss, PULL, options={"density": "milstein"}, error=0.16),
    Case(tm.ThreeHalves, PULL | {"mu": 1.2}),
    Case(tm.CKLS, PULL | {"gamma": 0.8}, options=EULER, error=0.26),
    # On a price with a trend, a varying sigma and the power can stand in for each other.
    Case(tm.CEV, {"mu": 0.03, "sigma": 0.15, "gamma": 0.7}, x0=5.0, dt=0.04, known=("gamma",), error=0.09),
    Case(tm.ExponentialOrnsteinUhlenbeck, PULL),
    Case(tm.LogisticGrowth, {"rate": 1.0, "capacity": 50.0, "sigma": 0.3}, x0=20.0, options=EULER, error=0.2),
    Case(tm.Jacobi, PULL, x0=0.5, error=0.28),
    Case(tm.Pearson, PULL | {"width": 0.5, "skew": -0.5}, options=EULER, error=0.3),
    Case(tm.MertonJumpDiffusion, {"mu": 0.1, "sigma": 0.2, **JUMPS}, error=0.17),
    Case(tm.OrnsteinUhlenbeckJumps, PULL | {"sigma": 0.2, **JUMPS}, error=0.17),
    Case(
        tm.Autoregression,
        {"mu": 3.0, "sigma": 0.5, "phi1": 0.6, "phi2": -0.3},
        x0=[3.0, 3.0],
        varies="phi1",
        options={"order": 2},
        error=0.32,
    ),
    Case(tm.PoissonProcess, {"rate": 30.0, "contagion": 0.3}, varies="rate", discrete=True, error=0.3),
    Case(tm.NegativeBinomialProcess, {"rate": 30.0, "dispersion": 1.5}, varies="rate", discrete=True, error=0.3),
    Case(
        tm.MarkovChain,
        {"probability": [[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]]},
        varies="probability",
        options={"states": 3},
        swing=0.8,
        error=0.41,
        discrete=True,
    ),
]


OUTBREAK = {"beta": 0.3, "gamma": 0.2, "reported": 0.5, "dispersion": 0.02, "infected": 100.0}
OUTBREAKS = [
    Case(model, OUTBREAK | own, None, 1.0, steps=30, discrete=True, is_given=True)
    for model, own in ((tm.SIR, {}), (tm.SEIR, {"sigma": 0.3}))
]


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return request.param


with_outbreaks = pytest.mark.parametrize("case", CASES + OUTBREAKS, ids=str)


def descendants(cls):
    return {member for child in cls.__subclasses__() for member in {child} | descendants(child)}


def test_no_model_is_left_out():
    built_in = {cls for cls in descendants(tm.MarkovModel) if cls.__module__.startswith("tfp_markov.")}
    concrete = {cls for cls in built_in if cls.parameters or not descendants(cls) & built_in}
    assert concrete == {case.model for case in CASES + OUTBREAKS}
    assert all(getattr(tm, cls.__name__) is cls for cls in concrete)


@with_outbreaks
def test_density_has_mass_one_and_agrees_with_mean_cdf_and_draws(case):
    model = case.fitted
    law = transitions.forward(model, model.steps(case.data).take(slice(1)))
    draws = law.sample(20_000, seed=(1, 2)).numpy()[:, 0]
    assert np.array_equal(law.sample(3, seed=(1, 2)), law.sample(3, seed=(1, 2)))
    mean = law.mean().numpy()[0]
    assert (np.abs(draws.mean(axis=0) - mean) < 4 * draws.std(axis=0) / np.sqrt(len(draws))).all()

    if case.is_vector:
        axes = [centre + sd * np.sinh(np.linspace(-4, 4, 201)) for centre, sd in zip(mean, draws.std(axis=0))]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 1, 2)
        density = np.nan_to_num(law.prob(grid).numpy()).reshape(201, 201)
        assert integrate.simpson(integrate.simpson(density, x=axes[1]), x=axes[0]) == pytest.approx(1, abs=1e-4)
        return
    grid = np.arange(200.0) if case.discrete else mean + draws.std() * np.sinh(np.linspace(-5, 5, 4001))
    low, high = getattr(model, "support", (-np.inf, np.inf))
    grid = grid[((grid > low) | case.discrete) & (grid < high)]
    density = np.nan_to_num(law.prob(grid[:, None]).numpy()[:, 0])

    def accumulate(values):
        return np.cumsum(values) if case.discrete else integrate.cumulative_simpson(values, x=grid, initial=0)

    mass, used = accumulate(density), density > 1e-12
    assert mass[-1] == pytest.approx(1, abs=1e-6)
    assert accumulate(density * grid)[-1] == pytest.approx(mean, rel=1e-5)
    np.testing.assert_allclose(law.cdf(grid[used, None])[:, 0], mass[used], atol=1e-6)
    below = np.searchsorted(np.sort(draws), grid, "right") / len(draws)
    assert np.abs(below - mass).max() < stats.kstwo.isf(1e-4, len(draws))


@with_outbreaks
def test_many_paths_follow_the_density(case):
    model, t = case.build(), np.arange(5) * case.dt
    x = model.simulate(t, case.x0, 2000, seed=0)
    data = tm.Trajectory(np.tile(t, 2000), x.reshape(10_000, -1), np.arange(2000).repeat(5))
    assert stats.kstest(model.diagnose(data).residuals.to_numpy().ravel(), "norm").pvalue > 1e-4


def test_gradients_to_the_weights_match_finite_differences(case):
    model, data, random = case.followed, case.varied[:50], np.random.default_rng(0)
    outcomes, shares = model.steps(data).y, random.normal(size=50 - model.order)

    def total():
        return tf.reduce_sum(shares * model(data).log_prob(outcomes))

    with tf.GradientTape() as tape:
        value = total()
    assert len(model.weights) == sum(len(model.parameter_curves[n].labels) for n in case.truth if n not in case.known)
    for weight, gradient in zip(model.weights, tape.gradient(value, model.weights)):
        start, direction, sides = weight.numpy(), random.normal(size=weight.shape), []
        for sign in (1, -1):
            weight.assign(start + sign * 1e-5 * direction)
            sides.append(float(total()))
        weight.assign(start)
        difference = (sides[0] - sides[1]) / 2e-5
        assert np.vdot(gradient, direction) == pytest.approx(difference, rel=1e-5, abs=1e-6), weight.name


def test_fit_recovers_the_simulated_truth(case):
    for name in case.truth:
        _, lower, upper = case.fitted._band(name, np.zeros(1), 0.9999)
        truth = case.true_values(name)
        assert ((lower <= truth) & (truth <= upper)).all(), (name, lower, upper)
    # By Wilks's theorem the fit beats the truth, by half a chi-squared.
    gain = case.steps * (case.build().evaluate(case.data) - case.fitted.evaluate(case.data))
    assert -0.1 < gain < stats.chi2.isf(1e-4, case.fitted.report.effective_weights) / 2


def test_varying_parameter_is_recovered(case):
    estimate, lower, upper = case.followed._band(case.varies, case.data.t, 0.99)
    truth = case.wave(case.data.t)
    assert np.isfinite([lower, upper]).all() and ((lower < estimate) & (estimate < upper)).all()
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.8
    assert np.sqrt(np.mean((estimate - truth) ** 2) / truth.var(axis=0).mean()) < case.error


@pytest.fixture(scope="module")
def renamed(tmp_path_factory):
    """The models' source as a user's own package, with each parameter spelled backwards and other class names."""
    names = "|".join({name.rstrip("12") for case in CASES for name in case.truth})
    parameter = re.compile(rf'(?<=")(?<!role=")({names})(?=["{{])|(?:(?<=\bp\.)|(?<=\bpiece\.))({names})\b')
    classes = re.compile(rf"\b({'|'.join({case.model.__name__ for case in CASES})})\b")
    folder = tmp_path_factory.mktemp("own") / "own_models"
    folder.mkdir()
    for path in Path(tm.models.__file__).parent.glob("*.py"):
        text = classes.sub(r"Own\1", parameter.sub(lambda found: found[0][::-1], path.read_text(encoding="utf-8")))
        text = text.replace("from ..", "from tfp_markov.").replace("tfp_markov. import", "tfp_markov import")
        text = text.replace("from .base", "from tfp_markov.models.base").replace(", built_in=True", "")
        (folder / path.name).write_text(text, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder.parent)
        return importlib.import_module("own_models")


def test_other_names_and_a_subclass_change_no_number(case, renamed):
    class Mine(getattr(renamed, f"Own{case.model.__name__}")):
        pass

    def backwards(name):
        return re.sub(r"\D+", lambda found: found[0][::-1], name)

    # The constructor of a linear SDE has these two as arguments of its own.
    kept = {"observation_noise", "correlation"} if issubclass(case.model, tm.SDE) else ()
    model = case.fitted
    twin = Mine(**{name if name in kept else backwards(name): tm.Constant() for name in case.truth}, **case.options)
    twin.fit(case.data, verbose=0)
    assert list(twin.parameters) == list(map(backwards, model.parameters))

    def numbers(model):
        t = case.data.t[:4]
        paths = model.simulate(t, case.x0, 3, seed=0, parameter_uncertainty=True)
        return model.report.evidence, model.curves(t), model.forecast(2, paths=50), paths

    for ours, theirs in zip(numbers(model), numbers(twin), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-6)
    assert tm.compare(case.data, [model, twin]).table["probability"].tolist() == pytest.approx([0.5, 0.5], abs=1e-6)

    def meanings(model):
        content = model.summary().to_dict()
        entries = [*content["parameters"].values(), *content["curves"].values()]
        facts = [re.sub(r"exp\(\w+\)", "exp()", fact["text"]) for fact in content["facts"]]  # that holds a name
        return [(entry["unit"], list(entry)) for entry in entries], facts

    assert meanings(twin) == meanings(model)


def test_varying_parameter_survives_saving(case, tmp_path):
    model = case.followed
    model.save(tmp_path / "model.keras")
    loaded = tm.load(tmp_path / "model.keras")
    pd.testing.assert_frame_equal(loaded.curves(), model.curves(), check_exact=True)
    assert loaded.evaluate(case.data) == model.evaluate(case.data)
    assert str(loaded.summary()) == str(model.summary())


@with_outbreaks
def test_export_gives_the_same_density_and_mean(case, tmp_path):
    model = case.fitted
    model.export(tmp_path / "model")
    exported = tf.saved_model.load(tmp_path / "model").signatures
    steps = model.steps(case.data)

    def call(name):
        inputs = {key: tf.constant(getattr(steps, key)) for key in exported[name].structured_input_signature[1]}
        (output,) = exported[name](**inputs).values()
        return output

    np.testing.assert_allclose(call("log_prob"), transitions.log_probs(model, steps), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(call("predict"), model.predict(case.data), rtol=1e-9)


@dataclass
class Kind:
    """A curve of more than time: an unfitted model, its data, and the true mean and standard deviation of each step.

    `truth` is that of the parameter `name` at each row. `error` limits its root mean square error.
    """

    model: tm.MarkovModel
    data: tm.Trajectory
    law: tuple
    name: str
    truth: np.ndarray
    error: float


def _regression(model, mean, scale, t, covariates, *known):
    y = mean + scale * np.random.default_rng(1).normal(size=len(mean))
    return Kind(model, tm.Trajectory(t, y, covariates=covariates), (mean, scale), *known)


def _features(t, w):
    mean, model = np.sin(2 * w) + t / len(t), tm.Regression(tm.Varying(), tm.Constant())
    return _regression(model, mean, 0.3, None, {"w": w, "v": t}, "mean", mean, 0.063)


def _coefficient(t, w):
    model, slope = tm.Regression(tm.Varying(by="w"), tm.Constant()), np.sin(t / 100)
    return _regression(model, 2 + slope * w, 0.3, t, {"w": w}, "mean:w", slope, 0.042)


def _known_change(t, w):
    model, mean = tm.Regression(tm.Varying(changes=200), tm.Constant()), np.sin(t / 100) + (t >= 200)
    return _regression(model, mean, 0.3, t, None, "mean", mean, 0.05)


def _shared_curve(t, w):
    curve, rate = tm.Varying(), np.exp(np.sin(t / 100) - 1)
    kept, sd = np.exp(-rate), np.sqrt(rate / 2 * -np.expm1(-2 * rate))
    x = np.array([*itertools.accumulate(zip(kept[:-1], sd * w), lambda x, step: step[0] * x + step[1], initial=0.0)])
    model = tm.OrnsteinUhlenbeck(curve, 0.0, sigma=curve)
    return Kind(model, tm.Trajectory(t, x), ((kept * x)[:-1], sd[:-1]), "sigma", rate, 0.055)


def _state(t, w):
    x = np.array([*itertools.accumulate(w[1:], lambda x, shock: x - np.tanh(2 * x) + shock, initial=0.0)])
    model = tm.Diffusion(tm.Varying(inputs=[tm.STATE], time=False), tm.Constant(), **EULER)
    return Kind(model, tm.Trajectory(t, x), ((x - np.tanh(2 * x))[:-1], 1.0), "mu", -np.tanh(2 * x), 0.11)


@pytest.fixture(scope="module", params=[_features, _coefficient, _known_change, _shared_curve, _state])
def kind(request):
    kind = request.param(np.arange(500.0), np.random.default_rng(0).normal(size=500))
    kind.model.fit(kind.data, verbose=0)
    return kind


def test_a_curve_of_more_than_time_is_recovered(kind):
    model, steps = kind.model, kind.model.steps(kind.data)
    if model.parameter_curves[kind.name].follows_state:
        table = model.effects(0.99).loc[kind.name].loc[tm.STATE]
        estimate, lower, upper = (np.interp(kind.data.x, table.index, table[part]) for part in table)
    else:
        estimate, lower, upper = model.curves(level=0.99)[kind.name].to_numpy().T
    assert np.mean((lower <= kind.truth) & (kind.truth <= upper)) > 0.9
    assert np.sqrt(np.mean((estimate - kind.truth) ** 2)) < kind.error
    gain = transitions.log_probs(model, steps).sum() - stats.norm.logpdf(steps.y, *kind.law).sum()
    assert abs(gain) < stats.chi2.isf(1e-4, model.report.effective_weights) / 2


def test_a_curve_of_more_than_time_survives_saving_and_export(kind, tmp_path):
    model, steps = kind.model, kind.model.steps(kind.data)
    model.save(tmp_path / "model.keras")
    loaded = tm.load(tmp_path / "model.keras")
    at = kind.data.t if kind.data.has_time else kind.data.covariates
    pd.testing.assert_frame_equal(loaded.curves(at), model.curves(at), check_exact=True)
    assert str(loaded.summary()) == str(model.summary())
    loaded.export(tmp_path / "model")
    log_prob = tf.saved_model.load(tmp_path / "model").signatures["log_prob"]
    given = steps._asdict() | {"features": steps.covariates}
    (found,) = log_prob(**{key: tf.constant(given[key]) for key in log_prob.structured_input_signature[1]}).values()
    np.testing.assert_allclose(found, transitions.log_probs(model, steps), rtol=1e-9, atol=1e-9)
