"""Fits a few models and prints their results. The tests run this under a strategy, in a process of its own."""

import json
import sys

import keras
import numpy as np
import tensorflow as tf


def results():
    import tfp_markov as tm

    keras.utils.set_random_seed(0)  # the order of batches depends on it
    random, found = np.random.default_rng(0), []
    # Fewer chunks than replicas, with a known function; more chunks, with a cycle and a bad tick; one whole chunk.
    for n, model in (
        (600, tm.BrownianMotion(lambda t: t)),
        (70_000, tm.BrownianMotion(0.0, tm.Varying(period=0.01))),
        (200, tm.BrownianMotion(0.0, tm.Constant(), observation_noise=0.01)),
    ):
        t = np.linspace(0, 1, n)
        x = np.cumsum(np.exp(t + 0.2 * np.sin(200 * np.pi * t)) * random.normal(size=n)) / np.sqrt(n)
        x[n // 2] += n > 1000
        model.fit(t, x)
        found += [*model.curves(np.linspace(0, 1, 7))["sigma"].to_numpy().ravel(), len(model.report.outliers)]
    # An optimizer, with batches that cannot be split evenly, a network, a metric and validation.
    t, x = np.linspace(0, 1, 100), np.cumsum(random.normal(size=100)) / 10
    network = keras.layers.Dense(1, kernel_initializer="zeros")
    model = tm.BrownianMotion(tm.Varying(), tm.Varying(network=network))
    model.compile(keras.optimizers.SGD(0.01), metrics=["mae"])
    history = model.fit(t, x, epochs=2, batch_size=49, validation_data=(t, -x), verbose=0).history
    return [*found, *model.curves(t[::33]).to_numpy().ravel(), *(logs[-1] for logs in history.values())]


if __name__ == "__main__":
    if sys.argv[1] == "devices":
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    else:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    from tfp_markov.fitting.likelihood.data_pass import DataPass

    rows, outputs = {}, DataPass._evaluate

    def counted(self, point, chunk, shared):
        result = outputs(self, point, chunk, shared)
        if self.source.size == 599:
            rows.setdefault(result[0]["score"].device, []).append(chunk.steps.size)
        return result

    DataPass._evaluate = counted
    with strategy.scope():
        found = results()
    print(json.dumps({"results": found, "rows": {device: float(np.median(own)) for device, own in rows.items()}}))
