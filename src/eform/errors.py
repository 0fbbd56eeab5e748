"""Errors that a user can mend. The commands print them as one line."""


class InputError(ValueError):
    """A file, structure or setting that cannot be used; the message names the cause."""


class UnsupportedElementError(InputError):
    """A structure holds an element that the model never saw."""


class DivergedError(InputError):
    """Training reached a loss that is not finite."""


def require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)


def one_line(error: BaseException) -> str:
    """The error's message without line breaks, or its type if it has no message."""
    return " ".join(str(error).split()) or type(error).__name__
