"""The models, one small file per family."""

from .autoregression import Autoregression
from .base import MarkovModel
from .brownian import BlackScholes, BrownianMotion
from .chain import MarkovChain
from .counts import NegativeBinomialProcess, PoissonProcess
from .diffusion import Diffusion
from .elastic import CEV, CKLS
from .growth import ExponentialOrnsteinUhlenbeck, LogisticGrowth
from .integrated import IntegratedOrnsteinUhlenbeck
from .jumps import MertonJumpDiffusion, OrnsteinUhlenbeckJumps
from .outbreaks import SEIR, SIR
from .pearson import Jacobi, Pearson
from .regression import Regression
from .reverting import OrnsteinUhlenbeck, ThresholdDiffusion
from .sde import SDE
from .square_root import CoxIngersollRoss, ThreeHalves
