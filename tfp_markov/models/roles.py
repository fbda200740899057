"""The kinds of parameter that several models share."""

from ..curves import Constant
from ..parameters import Positive, Real

REVERSION = Positive(Constant, role="reversion", per_time=1)
LEVEL = Real(Constant, role="level")
POSITIVE_LEVEL = Positive(Constant, role="level")
# The factor of dW, and the factor of X dW.
DIFFUSION = Positive(role="scale", per_time=0.5)
VOLATILITY = Positive(role="scale", per_time=0.5, relative=True)
# The factor of X dt.
GROWTH = Real(Constant, role="drift", per_time=1, relative=True)
EXPONENT = Real(Constant, role="exponent")
