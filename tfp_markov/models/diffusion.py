"""A diffusion whose drift and noise are learned as functions of the state."""

from ..curves import STATE, Varying
from ..parameters import Positive, Real
from .brownian import BrownianMotion


class Diffusion(BrownianMotion, built_in=True):
    """dX = mu(t, X) dt + sigma(t, X) dW."""

    parameters = {
        "mu": Real(Varying(inputs=[STATE]), "vector", role="drift", per_time=1),
        "sigma": Positive(Varying(inputs=[STATE], feedback=False), "vector", role="scale", per_time=0.5),
    }
