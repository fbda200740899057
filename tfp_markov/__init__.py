"""Time-dependent parameters of Markov models, estimated from observed trajectories."""

from .analysis.backtesting import coverage
from .analysis.endpoints import compare_endpoints
from .analysis.stability import additive_stability, stability
from .callbacks import TensorBoardCurves
from .choice import compare
from .curves import Constant, Linear, Varying
from .data import Trajectory, read_csv
from .data.parquet import read_parquet
from .errors import FitError, FitWarning, InputError
from .many import fit_many
from .models import (
    CEV,
    CKLS,
    SDE,
    Autoregression,
    BlackScholes,
    BrownianMotion,
    CoxIngersollRoss,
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
