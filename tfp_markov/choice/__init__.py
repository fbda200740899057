"""The comparison of models by evidence, and the search for the one that suits some data."""

from .comparison import Comparison
from .designs import MODELS, command_name
from .search import candidates, compare, search

__all__ = ["MODELS", "Comparison", "candidates", "command_name", "compare", "search"]
