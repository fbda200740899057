"""The published recipe: a multilayer perceptron for sigma(t), trained by Adam in minibatches."""

import keras
import numpy as np

import tfp_markov as tm

keras.utils.set_random_seed(0)
t = np.linspace(0, 2, 10_001)
truth = tm.OrnsteinUhlenbeck(kappa=2.0, mu=0.5, sigma=lambda t: 2 * t + 0.4 + 1.5 * np.sin(4 * t))
x = truth.simulate(t, x0=1.0, seed=0)[0]

hidden = [keras.layers.Dense(width, "sigmoid") for width in (20, 50, 30)]
network = keras.Sequential([*hidden, keras.layers.Dense(1)])  # sigma is positive, so the model applies exp
model = tm.OrnsteinUhlenbeck(kappa=2.0, mu=0.5, sigma=tm.Varying(network=network), density="euler")
model.compile(keras.optimizers.Adam(0.005), loss=lambda y, d: -d.log_prob(y), steps_per_execution=157)
model.fit(t, x, batch_size=64, epochs=60, verbose=0)  # the publication trains for 1000 epochs

error = model.curves()["sigma", "estimate"] - truth.curves(t)["sigma", "estimate"].to_numpy()
print(f"RMSE of sigma: {np.sqrt(np.mean(error**2)):.3f}")
model.plot("published_recipe.png", truth=truth)
