"""A training loop of one's own: a volatility learned by Adam from shuffled batches of steps."""

import keras
import numpy as np
import tensorflow as tf

import tfp_markov as tm

t = np.linspace(0, 2, 5001)
truth = tm.BrownianMotion(0.0, lambda t: 1.5 + np.sin(4 * t))
x = truth.simulate(t, x0=0.0, seed=0)[0]

model = tm.BrownianMotion(mu=0.0)
model.adapt(t, x)  # creates the weights, at the constant fit
steps = model.steps((t, x))
rows = tf.data.Dataset.from_tensor_slices(({"t": steps.t, "dt": steps.dt, "x": steps.x}, steps.y))
optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.03, 400))


@tf.function
def train(inputs, outcomes):
    with tf.GradientTape() as tape:
        priors = tf.cast(sum(model.losses), tf.float64)
        loss = priors - tf.reduce_mean(model(inputs).log_prob(outcomes))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


for inputs, outcomes in rows.shuffle(5000, seed=0).batch(250).repeat(20):
    train(inputs, outcomes)

error = model.curves()["sigma", "estimate"] - truth.curves(t)["sigma", "estimate"].to_numpy()
print(f"RMSE of sigma: {np.sqrt(np.mean(error**2)):.3f}")
model.plot("own_loop.png", truth=truth)
