"""Matching class names between domains, splits and attribute tables."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from ..extract.errors import InputError, some

UNKNOWN_NAME = "unknown"


def name_key(name: str) -> str:
    """A name without case, spaces, `_`, or the `-` and `+` between words. `A+`, `A-` and `-1` keep their signs."""
    folded = re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<=[^+-])[+-]+(?=[^+-])", "", folded)


class Names:
    """A set of names to look others up in. `where` says whose they are, for messages."""

    def __init__(self, names: Iterable[str], where: str) -> None:
        self.where = where
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for name in sorted(set(names) - {""}):
            self._by_key[name_key(name)].append(name)

    def find(self, name: str) -> str | None:
        """The name as it is spelt here, or None."""
        alike = self._by_key.get(name_key(name), [])
        if name in alike:
            return name
        if len(alike) > 1:
            raise InputError(f"'{name}' could be any of {some(alike)} in {self.where}. Merge or rename those.")
        return alike[0] if alike else None

    def hint(self, name: str) -> str:
        """A sentence with the nearest name, if one is near."""
        near = difflib.get_close_matches(name_key(name), self._by_key, 1)
        return f" The nearest name there is '{self._by_key[near[0]][0]}'." if near else ""
