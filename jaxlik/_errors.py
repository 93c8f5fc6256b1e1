"""The exceptions and the warning that users can catch."""


class InputError(ValueError):
    """Input that cannot be fitted. The message names the argument, the value and the remedy."""


class DataError(InputError):
    """The data cannot be read as series of numbers."""


class ModelError(InputError):
    """The function, its parameters or an option cannot be used."""


class ShapeError(ModelError):
    """The function does not give one term per observation."""


class NotComparableError(InputError):
    """Two fits cannot be tested against each other."""


class FitWarning(UserWarning):
    """A fit did not end at a regular maximum. Its `status` and `message` say why."""
