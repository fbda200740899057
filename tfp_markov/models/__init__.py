"""The models, one small file per family."""

from .base import MarkovModel
from .brownian import BlackScholes, BrownianMotion
from .regression import Regression
from .reverting import OrnsteinUhlenbeck, ThresholdDiffusion
from .sde import SDE
from .square_root import CoxIngersollRoss, ThreeHalves
