"""The errors and the warning that the package raises."""


class InputError(ValueError):
    """Data, a file or an argument cannot be used. The message names the cause, the place and a remedy."""


class FitError(ValueError):
    """The data do not determine the model's parameters."""


class FitWarning(UserWarning):
    """The fit is usable, but something in the data or the result needs a look."""
