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
    return printable(" ".join(str(error).split())) or type(error).__name__


def printable(text: str) -> str:
    """Text that UTF-8 can hold: a Latin-1 file name gets its bytes spelt out, as `\\xe9`."""
    if text.isascii():
        return text
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()
