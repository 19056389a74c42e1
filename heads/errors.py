"""The error for settings or data that a method cannot work with."""


class MethodError(ValueError):
    """The message names the thing, the cause and the fix, and is shown without a traceback."""
