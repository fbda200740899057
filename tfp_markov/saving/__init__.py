"""Models in the Keras file format. docs/saving.md describes what a file holds."""

from .archive import load, save, save_weights
from .config import Recipe, compile_from_config, from_config, get_compile_config, get_config
from .state import get_weights, load_own_variables, save_own_variables, set_weights

__all__ = [
    "Recipe",
    "compile_from_config",
    "from_config",
    "get_compile_config",
    "get_config",
    "get_weights",
    "load",
    "load_own_variables",
    "save",
    "save_own_variables",
    "save_weights",
    "set_weights",
]
