"""When two names are the same."""

import re
import unicodedata


def name_key(name: str) -> str:
    """A name without case, spaces, `_`, or the `-` and `+` between words. `A+`, `A-` and `-1` keep their signs."""
    folded = re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<=[^+-])[+-]+(?=[^+-])", "", folded)
