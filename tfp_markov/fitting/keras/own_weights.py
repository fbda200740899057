"""The effective number of the weights in a user's own equations, such as those of a network inside a drift."""

import keras
import numpy as np
import tensorflow as tf

from ... import transitions
from ..likelihood.data_pass import DataPass
from .state import KerasModel, learned, users_weights

# The information is measured on about so many steps, along so many random combinations of them at a time and in all.
_STEPS, _PROBES, _MOST_PROBES = 1024, 32, 256


def of_equations(model: KerasModel) -> list[keras.Variable]:
    """The trainable weights that belong to no curve."""
    networks = (curve.network for curve in learned(model).values() if curve.network is not None)
    of_curves = {id(weight) for network in networks for weight in network.weights}
    return [weight for weight in users_weights(model) if weight.trainable and id(weight) not in of_curves]


def effective_number(model: KerasModel, data: DataPass) -> float:
    """MacKay's number of well-determined weights: the sum of λ / (λ + α) over the eigenvalues of their information.

    No penalty holds them, so the prior is wide: 1 / α is 1, or their mean square if that is larger.
    Scores summed with random signs have the information as their covariance, so a few backward passes show its
    leading eigenvalues, however many weights there are.
    """
    if not (own := of_equations(model)):
        return 0.0
    # Tensors stand in for the variables, which under a strategy have no gradient outside a replica.
    steps, values = next(iter(data.on_sample(_STEPS).source)), [tf.constant(weight.numpy()) for weight in own]
    with tf.GradientTape(persistent=True) as tape, keras.StatelessScope(list(zip(own, values))):
        tape.watch(values)
        log_probs = transitions.log_prob(transitions.forward(model, steps), tf.constant(steps.y))

    def flat(parts: list[tf.Tensor]) -> np.ndarray:
        return np.concatenate([np.ravel(tf.convert_to_tensor(part)) for part in parts]).astype(float)

    random, probes, number = np.random.default_rng(0), list[np.ndarray](), np.inf
    scale = max(np.mean(flat(values) ** 2), 1.0) * data.source.weight / steps.size
    # The count cannot exceed that of the probes, and falls short if it comes near.
    while number > len(probes) / 4 and len(probes) < _MOST_PROBES:
        for signs in random.choice([-1.0, 1.0], (_PROBES, *log_probs.shape)):
            probes.append(flat(tape.gradient(log_probs, values, tf.constant(signs), unconnected_gradients="zero")))
        ratios = scale * np.linalg.svd(np.nan_to_num(probes), compute_uv=False) ** 2 / len(probes)
        number = float(np.sum(ratios / (1 + ratios)))
    return number
