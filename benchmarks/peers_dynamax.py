"""Fits the neuron of hidden.py with cd-dynamax's extended filter and L-BFGS. Run by speed_hidden.py.

It reads the times, values, starting parameters and our estimate as JSON. It stops once its own log-likelihood is within
`CLOSE` of that at our estimate, and prints the seconds that compiling and this search took.
"""

import json
import sys
import time
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from cd_dynamax import EKFHyperParams, ParamsCDNLGSSM, cdnlgssm_filter
from cd_dynamax.src.continuous_discrete_nonlinear_gaussian_ssm import cdnlgssm_utils as parts
from scipy.optimize import minimize

CLOSE = 0.5


class Drift(NamedTuple):
    params: jax.Array

    def f(self, x, u=None, t=None):
        (v, w), (current, rate, leak) = x, self.params
        return jnp.array([v - v**3 / 3 - w + current, rate * (v + 0.7 - leak * w)])


def loss(free, t, y, settings):
    """Per row. All parameters but the first are logarithms."""
    rate, leak, sigma, noise = jnp.exp(free[1:])
    vector, matrix = parts.LearnableVector, parts.LearnableMatrix
    model = ParamsCDNLGSSM(
        parts.ParamsLGSSMInitial(vector(jnp.zeros(2)), matrix(jnp.diag(jnp.array([1.5, 1.0]) ** 2))),
        parts.ParamsCDNLGSSMDynamics(
            Drift(jnp.array([free[0], rate, leak])), matrix(sigma * jnp.eye(2, 1)), matrix(jnp.eye(1)), 1.0
        ),
        parts.ParamsCDNLGSSMEmissions(
            parts.LearnableLinear(jnp.eye(1, 2), jnp.zeros(1)), matrix(noise**2 * jnp.eye(1))
        ),
    )
    filtered = cdnlgssm_filter(model, y[:, None], t[:, None], settings, output_fields=[], warn=False)
    return -filtered.marginal_loglik / len(y)


def fit(t, y, start, ours):
    # Far quicker than the default settings. With one step of the solver for each row, the start has no likelihood.
    solver = {"dt0": (t[1] - t[0]) / 2, "max_steps": 3, "adjoint": diffrax.ForwardMode()}
    settings = EKFHyperParams(diffeqsolve_settings=solver)
    both = jax.jit(jax.jacfwd(lambda *inputs: (loss(*inputs, settings),) * 2, has_aux=True))

    def evaluate(free):
        gradient, value = map(np.asarray, both(free, t, y))
        return value, gradient

    def check(intermediate_result):
        if (intermediate_result.fun - goal) * len(y) < CLOSE:
            raise StopIteration

    start, ours = (np.append(values[0], np.log(values[1:])) for values in (start, ours))
    begun = time.perf_counter()
    both = both.lower(start, t, y).compile()
    compiling, goal = time.perf_counter() - begun, evaluate(ours)[0]
    begun = time.perf_counter()
    found = minimize(evaluate, start, jac=True, method="L-BFGS-B", callback=check, options={"ftol": 0, "gtol": 0})
    if not (found.fun - goal) * len(y) < CLOSE:
        raise RuntimeError(f"cd-dynamax did not reach our likelihood: {found.message}")
    return compiling, time.perf_counter() - begun


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(json.dumps(fit(*map(np.array, json.load(sys.stdin)))))
