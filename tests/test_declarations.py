"""Generic code knows no model: it reads what a model declares, and never a name."""

import ast
import gc
import weakref
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm
from tfp_markov.choice import MODELS
from tfp_markov.choice.mimicry import learns_reversion

PACKAGE = Path(tm.__file__).parent
# The models themselves, and the two places that pick among the built-in ones.
SPECIFIC = ("models/", "choice/candidates.py", "cli/specification.py")
T = np.arange(600) / 10


def looks_at_names(tree, names):
    """The tests of a parameter's, a class's or a module's name, and the probes of a model."""

    def is_name(node):
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            return any(map(is_name, node.elts))
        return isinstance(node, ast.Constant) and node.value in names

    for node in ast.walk(tree):
        text = ast.unparse(node) if isinstance(node, ast.Compare | ast.Subscript | ast.Call | ast.Attribute) else ""
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            read = {side.attr for side in sides if isinstance(side, ast.Attribute)}
            found = "__name__" in read or "role" not in read and any(map(is_name, sides))
        elif isinstance(node, ast.Subscript):
            found = is_name(node.slice) and ast.unparse(node.value).endswith(("parameters", "curves"))
        elif isinstance(node, ast.Call) and node.args:
            called, first = ast.unparse(node.func), node.args[0]
            found = called.endswith(("parameters.get", "curves.get")) and is_name(first)
            # An attribute whose name is a variable is one of a list that the caller holds, as in saving.
            probes = called in ("getattr", "hasattr") and isinstance(node.args[1], ast.Constant)
            found |= probes and ast.unparse(first).endswith(("model", "model)"))
        else:
            found = text.endswith(("model).__module__", "model.__module__"))
        if found:
            yield text


def test_generic_code_tests_no_name_and_probes_no_model():
    names = {name for kind in MODELS.values() for name in (kind.__name__, *kind().parameters)}
    names |= {"df", "observation_noise"}
    faults = ['name == "sigma"', '"kappa" in learned', 'model.parameter_curves["mu"]', 'hasattr(self.model, "drift")']
    faults += ["cls.__name__ in families", 'curves.get("mu")', "type(model).__module__"]
    assert all(list(looks_at_names(ast.parse(fault), names)) for fault in faults)
    found = [
        f"{path.relative_to(PACKAGE)}: {text}"
        for path in PACKAGE.rglob("*.py")
        if not path.relative_to(PACKAGE).as_posix().startswith(SPECIFIC)
        for text in looks_at_names(ast.parse(path.read_text(encoding="utf-8")), names)
    ]
    assert not found


def equation(parameters, drift, diffusion=lambda x, *values: values[-1], **members):
    """A user's SDE, whose terms take the state and then the parameters in their order."""

    def method(term):
        return lambda self, t, x, p: term(x, *(p[name] for name in parameters))

    return type(
        "Own", (tm.SDE,), members | {"parameters": parameters, "drift": method(drift), "diffusion": method(diffusion)}
    )


def constants(*names):
    """Real constants, and a positive one last."""
    return {name: tm.Real(tm.Constant) for name in names[:-1]} | {names[-1]: tm.Positive(tm.Constant)}


def test_an_elastic_forecast_is_the_same_under_any_names():
    # The price moves so little that the data fix sigma X^gamma, and neither sigma nor gamma.
    x = tm.CEV(0.0, 0.5, 0.5).simulate(T, 1e4, seed=0)[0]
    tables = []
    for power, scale in (("gamma", "sigma"), ("beta", "vol")):
        model = equation(constants(power, scale), lambda x, *_: 0 * x, lambda x, power, scale: scale * x**power)()
        model.fit(T, x)
        tables.append(model.forecast(5))
        band = model.curves(T[:1])[scale]
        assert band["upper"].item() > 1e6 * band["lower"].item()
    pd.testing.assert_frame_equal(*tables, rtol=1e-6)
    width = 2 * stats.norm.ppf(0.975) * 0.5 * np.sqrt(x[-1] * 0.1 * np.arange(1, 6))
    np.testing.assert_allclose(tables[0]["upper"] - tables[0]["lower"], width, rtol=0.15)


@pytest.fixture(scope="module")
def reverting():
    return tm.Trajectory(T, tm.OrnsteinUhlenbeck(1.0, 5.0, 0.5).simulate(T, 5.0, seed=0)[0])


def test_equal_models_tie_whatever_they_name_and_declare(reverting):
    def own(rate):
        parameters = {rate: tm.Positive(tm.Constant), **constants("m", "s")}
        return equation(parameters, lambda x, rate, level, _: rate * (level - x))()

    models = [own("k"), own("kappa"), tm.OrnsteinUhlenbeck(sigma=tm.Constant(), density="euler")]
    models.append(tm.Autoregression(sigma=tm.Constant()))
    assert tm.compare(reverting, models).table["probability"].tolist() == pytest.approx([0.25] * 4, abs=1e-3)


@pytest.mark.parametrize(
    ("parameters", "drift", "expected"),
    [
        (constants("a", "b", "s"), lambda x, a, b, _: a - b * x, True),
        (constants("k", "s"), lambda x, k, _: k * (5 - x), True),
        (constants("m", "s"), lambda x, m, _: m - x, False),
        (constants("r", "s"), lambda x, r, _: r * x, False),
    ],
    ids=["intercept and slope", "rate", "level", "growth"],
)
def test_the_predictions_show_whether_reversion_is_learned(reverting, parameters, drift, expected):
    model = equation(parameters, drift)()
    model.fit(reverting)
    assert learns_reversion(model, model.steps(reverting)) is expected


def test_a_users_declarations_give_what_the_built_in_model_gets(reverting):
    parameters = {
        "speed": tm.Positive(tm.Constant, role="reversion", per_time=1),
        "home": tm.Real(tm.Constant, role="level"),
        "noise": tm.Positive(tm.Constant, role="scale", per_time=0.5),
    }
    own = equation(parameters, lambda x, speed, home, _: speed * (home - x), reverts_linearly=True)
    contents = []
    for model in (own(density="euler"), tm.OrnsteinUhlenbeck(sigma=tm.Constant(), density="euler")):
        model.fit(reverting)
        contents.append(model.summary().to_dict())
    for ours, theirs in zip(*(content["parameters"].values() for content in contents), strict=True):
        assert ours.pop("unit") == theirs.pop("unit") and ours == pytest.approx(theirs, rel=1e-3)
    (half_life,) = contents[0]["facts"]
    assert half_life["estimate"] == pytest.approx(np.log(2) / contents[0]["parameters"]["speed"]["estimate"])


@pytest.mark.parametrize("density", ["matched", "euler"])
def test_a_plain_subclass_learns_the_same_varying_curve(density):
    class Mine(tm.CKLS):
        pass

    x = tm.CKLS(1.0, 2.0, lambda t: 0.1 + t / 200, 0.8).simulate(T, 2.0, seed=0)[0]
    first, second = tm.CKLS(density=density), Mine(density=density)
    for model in (first, second):
        model.fit(T, x)
    assert first.report == second.report
    pd.testing.assert_frame_equal(first.curves(), second.curves(), check_exact=True)


def test_a_subclass_keeps_only_what_its_equations_still_bear_out():
    class Same(tm.OrnsteinUhlenbeck):
        pass

    class Cubic(Same):
        def drift(self, t, x, p):
            return p.kappa * (p.mu - x) ** 3

    assert (Same().density, Same()._linear_reversion()) == ("exact", "kappa")
    assert (Cubic().density, Cubic()._linear_reversion()) == ("moments", None)


def test_declarations_are_checked():
    with pytest.raises(tm.InputError, match="role must be one of 'scale', .* not 'volatility'"):
        tm.Positive(role="volatility")
    with pytest.raises(tm.InputError, match="per_time is a power"):
        tm.Interval(0, 1, per_time="year")


@pytest.mark.parametrize("kind", [tm.OrnsteinUhlenbeck, tm.ThresholdDiffusion])
def test_a_deleted_model_is_freed(kind):
    model = kind()
    model.fit(T, tm.OrnsteinUhlenbeck(1.0, 0.0, lambda t: 1 + t / 10).simulate(T, 0.0, seed=0)[0])
    model.simulate(T[:3], 0.0), model.forecast(2, paths=10), model.summary()
    references = weakref.ref(model), weakref.ref(model.data)
    del model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_compare_leaves_a_fitted_network_alone(reverting):
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model = tm.BrownianMotion(0.0, tm.Varying(network=network))
    model.fit(reverting[:200], epochs=1)
    before = network.get_weights()
    best = tm.compare(reverting, [model]).best
    assert best.parameter_curves["sigma"].network is not network and len(best.data) == len(T)
    assert all(map(np.array_equal, before, network.get_weights()))
