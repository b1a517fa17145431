"""Errors that the user can mend. Their message is the whole story, so they need no traceback."""


class InputError(Exception):
    """A prompt, a dataset or an option cannot be used."""


class ModelError(InputError):
    """A model cannot be found, loaded or measured."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
