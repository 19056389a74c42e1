"""The error for input that the user can put right."""


class InputError(ValueError):
    """The message names the thing, the cause and the fix, and is shown without a traceback."""


def some(names: list[str], most: int = 5) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """`1 image`, `2 images`."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
