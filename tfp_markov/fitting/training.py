"""Runs the default estimator as a Keras training loop, in which each of its rounds is an epoch."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from tqdm.auto import tqdm

from .estimator import Estimator
from .source import Source


def train(
    model: Any, source: Source, callbacks: Sequence[Any], validate: Callable[[], float] | None, verbose: Any
) -> keras.callbacks.History:
    """Fits `model`. Callbacks and validation see the estimates as they stand after each round."""
    estimator = Estimator(model, source)
    watched = bool(callbacks) or validate is not None
    hooks = keras.callbacks.CallbackList(
        list(callbacks), add_history=True, model=model, verbose=0, epochs=None, steps=1
    )
    model.stop_training = False
    hooks.on_train_begin()
    logs: dict[str, float] = {}
    # By default the bar shows on a terminal only, and only once the fit has taken a while.
    disable = None if verbose == "auto" else not verbose
    bar_format = "{desc}: round {n} [{elapsed}{postfix}]"
    with tqdm(
        estimator, f"Fitting {type(model).__name__}", disable=disable, delay=1, leave=False, bar_format=bar_format
    ) as bar:
        for epoch, loss in enumerate(bar):
            hooks.on_epoch_begin(epoch)
            logs = {"loss": float(loss)}
            if watched:
                model.report = estimator.publish()
            if validate:
                logs["val_loss"] = validate()
            bar.set_postfix(logs, refresh=False)
            hooks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
    if not watched:
        model.report = estimator.publish()
    hooks.on_train_end(logs)
    return model.history
