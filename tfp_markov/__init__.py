"""Time-dependent parameters of Markov models, estimated from observed trajectories."""

from . import backend  # first: it stops the import before Keras loads another backend
from .callbacks import TensorBoardCurves
from .choice import compare
from .curves import STATE, Constant, Linear, Varying
from .data import Trajectory
from .errors import FitError, FitWarning, InputError
from .forecast.assessment import coverage, diebold_mariano
from .io import read_csv
from .io.parquet import read_parquet
from .many import fit_many
from .models import (
    CEV,
    CKLS,
    SDE,
    SEIR,
    SIR,
    Autoregression,
    BlackScholes,
    BrownianMotion,
    CoxIngersollRoss,
    Diffusion,
    ExponentialOrnsteinUhlenbeck,
    IntegratedOrnsteinUhlenbeck,
    Jacobi,
    LogisticGrowth,
    MarkovChain,
    MarkovModel,
    MertonJumpDiffusion,
    NegativeBinomialProcess,
    OrnsteinUhlenbeck,
    OrnsteinUhlenbeckJumps,
    Pearson,
    PoissonProcess,
    Regression,
    ThreeHalves,
    ThresholdDiffusion,
)
from .parameters import Interval, Positive, Real
from .plotting import plot_endpoints
from .report import report
from .saving import load
from .summary.endpoints import compare_endpoints
from .summary.stability import additive_stability, stability
