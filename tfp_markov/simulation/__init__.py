"""Paths of any model: `simulate` checks a user's request, and `run` draws the paths."""

from ..limits import check_count
from .paths import run
from .request import covariates_of, simulate, steps_between, time_axis
