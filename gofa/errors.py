"""The exception for invalid user input."""


class GofaError(ValueError):
    """An invalid file, setting or argument. Commands print its message as one line, without a traceback."""
