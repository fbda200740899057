"""Paths of any model: `request` checks what a user asks for, and `run` draws the paths."""

from .paths import run
from .request import covariates_of, simulate
