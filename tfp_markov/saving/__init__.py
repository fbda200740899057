"""Models in the Keras file format. docs/saving.md describes what a file holds."""

from .archive import attach, load, save, save_weights
from .config import Recipe, compile_from_config, from_config, get_compile_config, get_config
from .snapshot import get_weights, set_weights
from .state import including_data, load_own_variables, save_own_variables
