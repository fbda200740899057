"""The default estimator as a Keras training loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace
from typing import Any

import keras

from ...curves.component import ComponentFit
from ...data.steps import Steps
from ...errors import InputError
from ...progress import progress
from ..likelihood.source import Source
from ..scoring import estimator
from . import objective
from .evaluation import evaluate
from .state import KerasModel, describe, frozen, holding, install


def train(
    model: KerasModel, source: Source, validation: Steps | None, callbacks: list[Any], settings: dict[str, Any]
) -> keras.callbacks.History:
    """An epoch is a round that ends in a usable fit, so the rough first rounds all belong to the first.

    The fit is always finished: `epochs`, or a callback that stops the training, only ends the reports.
    """
    for callback in callbacks:
        if isinstance(callback, keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler):
            raise InputError(f"{type(callback).__name__} needs a learning rate. Call compile(optimizer=...) first.")
    limit, frequency = settings.get("epochs"), settings.get("validation_freq", 1)
    hooks = keras.callbacks.CallbackList(callbacks, add_history=True, model=model, verbose=0, epochs=limit, steps=1)
    watched = bool(callbacks) or validation is not None or objective.has_metrics(model)
    title, bar_format = f"Fitting {type(model).__name__}", "{desc}: round {n} [{elapsed}{postfix}]"
    every_round = estimator.rounds(holding(model, frozen(model)), source)
    model.stop_training, model._state.laplace, logs = False, None, {}
    with _counting(model), progress(title, every_round, settings["verbose"], bar_format=bar_format) as bar:
        hooks.on_train_begin()
        rounds = (one for one in bar if one.posterior)
        for epoch, last in zip(count(settings.get("initial_epoch", 0)), rounds):
            hooks.on_epoch_begin(epoch)
            hooks.on_train_batch_begin(0)
            last = [last, *rounds][-1] if epoch + 1 == limit else last
            logs = {"loss": float(last.loss) * source.size / source.weight}
            model.optimizer.iterations += 1
            if watched:
                _install(model, last, source)
            if objective.has_metrics(model):
                logs = objective.measure(model, source) | logs
            hooks.on_train_batch_end(0, logs)
            due = (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency
            if validation is not None and due:
                results = evaluate(model, validation, return_dict=True, callbacks=hooks)
                logs |= {f"val_{name}": value for name, value in results.items()}
            bar.set_postfix(logs, refresh=False)
            hooks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        if (rest := list(rounds)) or not watched:
            _install(model, [last, *rest][-1], source)
        hooks.on_train_end(logs)
    return model.history


@contextmanager
def _counting(model: KerasModel) -> Iterator[None]:
    """Keras's callbacks count steps on the optimizer, so the model is lent something that does only that."""
    model.optimizer = SimpleNamespace(iterations=0, built=True, variables=[])
    try:
        yield
    finally:
        model.optimizer = None


def _install(model: KerasModel, last: estimator.Round, source: Source) -> None:
    assert last.posterior and model.fitted is not None
    posterior, t = last.posterior(), model.fitted.overview.t
    span, bounded = (t.min(), t.max()), {n: c.constraint.bounded for n, c in model.parameter_curves.items()}
    fits = {
        name: [ComponentFit.at_mode(estimate, span, source.weight, bounded[name]) for estimate in estimates]
        for name, estimates in posterior.estimates.items()
    }
    install(model, fits)
    describe(model, posterior.report)
