"""A Keras callback that shows the curves in TensorBoard while they are learned."""

import io
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from . import plotting
from .curves import Learned
from .errors import InputError


class TensorBoardCurves(keras.callbacks.Callback):
    """Logs each learned parameter with its band as an image, the evidence, and the effective number of weights.

    It does so at the end of training and after `every` so many epochs; by default after 1, 2, 4, 8 and so on.
    Give it the same `log_dir` as `keras.callbacks.TensorBoard`, which logs the loss.
    """

    def __init__(self, log_dir: Any = "logs", every: int | None = None) -> None:
        super().__init__()
        if every is not None and every < 1:
            raise InputError(f"every is a number of epochs, at least 1, but it is {every}.")
        self.folder, self.every = Path(log_dir, "curves"), every

    def on_train_begin(self, logs: Any = None) -> None:
        self.epoch, self.logged = 0, None
        self.writer = tf.summary.create_file_writer(str(self.folder))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch
        if ((epoch + 1) % self.every if self.every else epoch & (epoch + 1)) == 0:
            self._log()

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.report is not self.logged:
            self._log()
        self.writer.close()

    def _log(self) -> None:
        self.logged = report = self.model.report
        with self.writer.as_default(self.epoch), tf.summary.record_if(True):
            tf.summary.scalar("evidence", report.evidence)
            tf.summary.scalar("effective_weights", report.effective_weights)
            for name, curve in self.model.parameter_curves.items():
                if isinstance(curve, Learned) and curve.labels:
                    picture = io.BytesIO()
                    plotting.plot(self.model, parameters=name).savefig(picture, format="png", dpi=80)
                    tf.summary.image(name, tf.io.decode_png(picture.getvalue())[None])
        self.writer.flush()
