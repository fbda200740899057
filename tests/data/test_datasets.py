import numpy as np
import pytest
import tensorflow as tf

import tfp_markov as tm
from tfp_markov.data.datasets import as_data

T, X = 1.7e9 + np.arange(20.0), 1e6 + np.random.default_rng(0).standard_normal((20, 2)) / 100
slices = tf.data.Dataset.from_tensor_slices


@pytest.mark.parametrize("x", [X, X[:, 0], X[:, :1]], ids=["vector", "flat", "column"])
@pytest.mark.parametrize("t", [T, T[:, None]], ids=["flat", "column"])
def test_elements_and_shuffled_batches_give_the_same_trajectory(t, x):
    for dataset in (slices((t, x)), slices((t, x)).shuffle(20, seed=0).batch(7)):
        data = as_data(dataset)
        assert np.array_equal(data.t, T) and np.array_equal(data.x, x.squeeze())


def test_dicts_carry_ids_covariates_and_column_names():
    inputs = {"t": T, "id": ["Zürich"] * 10 + ["Bern"] * 10, "covariates": {"load": X[:, 1]}}
    for dataset in (slices(inputs | {"x": {"price": X[:, 0]}}), slices((inputs, {"price": X[:, 0]})).batch(3)):
        data = as_data(dataset)
        assert (data.ids, data.covariate_names, data.columns) == (["Zürich", "Bern"], ["load"], ["price"])


def test_a_model_takes_a_dataset_wherever_it_takes_data():
    dataset, model = slices((T, X[:, 0])).batch(8), tm.BrownianMotion(0.0, tm.Constant())
    history = model.fit(dataset, validation_data=dataset).history
    assert model.curves()["sigma", "estimate"].iloc[0] == pytest.approx(np.sqrt(np.mean(np.diff(X[:, 0]) ** 2)), 1e-4)
    assert model.evaluate(dataset) == pytest.approx(history["val_loss"][-1])
    assert np.array_equal(model.predict(dataset), X[:-1, 0])


def test_unusable_datasets_are_refused():
    pairs = slices((T, X))
    for dataset, message in ((pairs.repeat(), "never ends"), (pairs.take(0), "is empty"), (slices(X), "must yield")):
        with pytest.raises(tm.InputError, match=message):
            as_data(dataset)
