import gc
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfp_markov as tm

T = np.linspace(0, 1, 600)
SCALE = np.exp(np.sin(6 * T))
X, HELD_OUT = SCALE * np.random.default_rng(0).standard_normal((2, 600))


def new_model(optimizer=False):
    model = tm.Regression(0.0)
    if optimizer:
        model.compile(keras.optimizers.Adam(0.02), steps_per_execution=19)
    return model


def error(model):
    return np.sqrt(np.mean(np.log(model.curves()["scale", "estimate"] / SCALE) ** 2))


def events(folder):
    found = EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return {tag: [tf.make_ndarray(e.tensor_proto) for e in found.Tensors(tag)] for tag in found.Tags()["tensors"]}


@pytest.mark.parametrize("optimizer", [False, True])
def test_stock_callbacks_and_ours(optimizer, tmp_path):
    model, stock = new_model(optimizer), keras.callbacks
    callbacks = [
        stock.EarlyStopping(patience=2, restore_best_weights=True),
        stock.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        stock.ModelCheckpoint(tmp_path / "best.weights.h5", save_best_only=True, save_weights_only=True),
        stock.CSVLogger(tmp_path / "log.csv"),
        stock.TensorBoard(tmp_path),
        tm.TensorBoardCurves(tmp_path, every=100),
    ]
    history = model.fit(T, X, epochs=50, validation_data=(T, HELD_OUT), callbacks=callbacks, verbose=0).history
    assert len(history["loss"]) < 50 and error(model) < 0.15
    from_weights = new_model()
    from_weights.load_weights(tmp_path / "best.weights.h5")
    for best in (model, tm.load(tmp_path / "best.keras"), from_weights):
        assert best.evaluate(T, HELD_OUT) == pytest.approx(min(history["val_loss"]), abs=1e-4)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "log.csv")["val_loss"], history["val_loss"])
    np.testing.assert_allclose(events(tmp_path / "train")["epoch_loss"], history["loss"], rtol=1e-6)
    ours = events(tmp_path / "curves")
    assert ours["evidence"][-1] == pytest.approx(model.report.evidence)
    assert ours["effective_weights"][-1] == pytest.approx(model.report.effective_weights)
    assert ours["scale"][-1][-1].startswith(b"\x89PNG")


def test_the_default_fit_is_finished_however_early_it_is_stopped():
    whole, limited, stopped = new_model(), new_model(), new_model()
    whole.fit(T, X)
    assert limited.fit(T, X, epochs=4, initial_epoch=3, batch_size=8, shuffle=False).epoch == [3]
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(stopped, "stop_training", True))
    assert stopped.fit(T, X, callbacks=[stop]).epoch == [0]
    for model in (limited, stopped):
        np.testing.assert_allclose(model.curves(), whole.curves())


def test_the_default_fit_starts_afresh():
    once, twice = new_model(), new_model()
    twice.fit(T + 5, 9 * HELD_OUT)
    once.fit(T, X), twice.fit(T, X)
    assert twice.curves().equals(once.curves())


def test_evaluate_is_the_mean_negative_log_likelihood_and_metrics_see_the_mean():
    model = tm.Regression(1e6, 2.0)
    expected = -stats.norm.logpdf(X / 100, 0, 2).mean()
    assert model.evaluate(T, 1e6 + X / 100, verbose=0, batch_size=7) == pytest.approx(expected)
    model.compile(metrics=["mae"])
    results = model.evaluate(T, 1e6 + X / 100, return_dict=True)
    assert results == pytest.approx({"loss": expected, "mae": np.abs(X / 100).mean()})
    assert model.evaluate(T, 1e6 + X / 100) == list(results.values())


def test_validation_split_holds_out_the_end():
    model = new_model()
    history = model.fit(T, X, validation_split=0.25).history
    assert len(model.data) == 450
    assert history["val_loss"][-1] == pytest.approx(model.evaluate(T[450:], X[450:]))


@pytest.mark.parametrize("optimizer", [False, True])
def test_an_interrupted_fit_leaves_the_model_as_it_was(optimizer):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = new_model()
    model.fit(T, X)
    before = model.curves(), model.report, model.history
    if optimizer:
        model.compile("adam")
    with pytest.raises(KeyboardInterrupt):
        model.fit(T + 1, 5 * X, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=interrupt)], verbose=0)
    assert model.curves().equals(before[0]) and (model.report, model.history) == before[1:]
    assert not optimizer or model.optimizer.iterations.numpy() == 0


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"epochs": 0}, "epochs must be a whole number"),
        ({"epochs": 2, "initial_epoch": 2}, "larger than initial_epoch"),
        ({"sample_weight": T[:5]}, "takes 600 numbers"),
        ({"sample_weight": -T}, "at position 1"),
        ({"sample_weight": 0 * T}, "fewer than two steps"),
        ({"class_weight": {0: 1}}, "Use sample_weight"),
        ({"epoch": 3}, "no argument 'epoch'"),
        ({"validation_split": 1.5}, "between 0 and 1"),
        ({"callbacks": [keras.callbacks.ReduceLROnPlateau()]}, "needs a learning rate"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    model = new_model()
    with pytest.raises(tm.InputError, match=message):
        model.fit(T, X, **settings)
    assert model.data is None


@pytest.mark.parametrize("optimizer", [False, True])
@pytest.mark.parametrize("rows", [590, 600])
def test_a_backup_resumes_and_never_replaces_the_data(optimizer, rows, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 20 * optimizer:
            raise KeyboardInterrupt

    backup, stop = keras.callbacks.BackupAndRestore(tmp_path), keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        new_model(optimizer).fit(T[:rows], X[:rows], epochs=22, callbacks=[backup, stop], verbose=0)
    model = new_model(optimizer)
    history = model.fit(T, X, epochs=22, callbacks=[keras.callbacks.BackupAndRestore(tmp_path)], verbose=0)
    assert len(model.data) == model.report.steps == 600 and error(model) < 0.12
    assert not optimizer or history.epoch == [21]


@pytest.mark.parametrize("optimizer", [False, True])
def test_callbacks_see_the_validation_and_count_steps(optimizer, tmp_path):
    class Watcher(keras.callbacks.Callback):
        def on_test_begin(self, logs=None):
            seen.append("begin")

        def on_test_end(self, logs=None):
            seen.append(logs["loss"])

    seen, callbacks = [], [Watcher(), keras.callbacks.TensorBoard(tmp_path, write_steps_per_second=True)]
    history = new_model(optimizer).fit(T, X, epochs=2, validation_data=(T, HELD_OUT), callbacks=callbacks, verbose=0)
    assert seen == [event for loss in history.history["val_loss"] for event in ("begin", loss)]
    assert min(events(tmp_path / "train")["epoch_steps_per_second"]) > 0


def test_a_fitted_model_is_freed():
    model = new_model()
    model.fit(T, X)
    model = new_model()
    model.fit(T, X)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
