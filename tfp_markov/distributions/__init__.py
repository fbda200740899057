"""TFP distributions that the models return, and what the estimator needs to know about them."""

import tensorflow_probability as tfp

tfd = tfp.distributions
tfb = tfp.bijectors
