"""Paths of any model: `simulate` checks a user's request, and `run` draws the paths."""

from .paths import run
from .request import covariates_of, simulate
