"""The errors and the warning that the package raises."""

import inspect
import warnings


class InputError(ValueError):
    """Data, a file or an argument cannot be used. The message names the cause, the place and a remedy."""


class FitError(ValueError):
    """The data do not determine the model's parameters."""


class FitWarning(UserWarning):
    """The fit is usable, but something in the data or the result needs a look."""


def warn(message: str) -> None:
    """Gives a `FitWarning` that points to the user's own line, however deep the call."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)
