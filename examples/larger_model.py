"""A model inside a larger one: a network predicts a load from the weather, and a curve sizes its errors."""

import keras
import numpy as np
import tensorflow as tf

import tfp_markov as tm

keras.utils.set_random_seed(0)
random, t = np.random.default_rng(0), np.arange(4000.0)
weather, scale = random.standard_normal((4000, 2)), 0.3 * np.exp(0.7 * np.sin(t / 500))
load = np.abs(weather[:, 0]) + 0.5 * weather[:, 1] + scale * random.standard_normal(4000)


class Load(keras.Model):
    def __init__(self, errors):
        super().__init__(dtype="float64")  # in float32, Keras would round the times before they arrive
        self.errors = errors
        self.network = keras.Sequential([keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])

    def call(self, inputs):
        expected = tf.cast(self.network(inputs["weather"])[:, 0], tf.float64)
        law = self.errors({"t": inputs["t"]})
        self.add_loss(tf.cast(-tf.reduce_mean(law.log_prob(inputs["load"] - expected)), tf.float32))
        return expected


errors = tm.Regression(mean=0.0)
errors.adapt(t, np.diff(load, prepend=0) / np.sqrt(2))  # rough errors give the times and the first scale
model = Load(errors)
model.compile(keras.optimizers.Adam(0.01), steps_per_execution=16, jit_compile=False)
rows = tf.data.Dataset.from_tensor_slices({"t": t, "weather": weather, "load": load})
model.fit(rows.shuffle(4000, seed=0).batch(250), epochs=40, shuffle=False, verbose=0)

# The errors have changed in training. A fit to them as they now are gives the scale its band.
print(f"RMSE of the scale: {np.sqrt(np.mean((errors({'t': t}).stddev() - scale) ** 2)):.3f}")
errors.fit(t, load - model({"t": t, "weather": weather, "load": load}).numpy())
errors.plot("larger_model.png", truth={"scale": lambda times: np.interp(times, t, scale)})
