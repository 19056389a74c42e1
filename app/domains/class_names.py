"""Matching class names between domains, splits and attribute tables."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable

from ..extract.errors import InputError, some
from ..extract.files.tables import name_key

UNKNOWN_NAME = "unknown"
STRAYS = 0  # The group of an unknown image that belongs to none.
_WORDNET_ID = re.compile(r"(?<=.)[-_ ](n\d{8})$|^(n\d{8})[-_ ](?=.)")
_COPY = re.compile(r"([\s_-]+copy( \d+)?|\s*\(\d+\))$", re.IGNORECASE)
_SHORTEST_WITH_TYPO = 6  # Shorter names differ by a letter on purpose, as bear and beard do.


class Names:
    """A set of names to look others up in. `where` says whose they are, for messages."""

    def __init__(self, names: Iterable[str], where: str) -> None:
        self.where = where
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for name in sorted(set(names) - {""}):
            self._by_key[_key(name)].append(name)

    def find(self, name: str) -> str | None:
        """The name as it is spelt here, or None. A WordNet id beside a name only counts against another id."""
        alike = [other for other in self._by_key.get(_key(name), []) if len({_id(name), _id(other)} - {None}) < 2]
        if name in alike:
            return name
        if len(alike) > 1:
            raise InputError(f"'{name}' could be any of {some(alike)} in {self.where}. Merge or rename those.")
        return alike[0] if alike else None

    def hint(self, name: str) -> str:
        """A sentence with the nearest name, if one is near."""
        near = difflib.get_close_matches(_key(name), self._by_key, 1)
        return f" The nearest name there is '{self._by_key[near[0]][0]}'." if near else ""


def group_folder(group: int, name: str | None = None) -> str:
    return f"{UNKNOWN_NAME}-{group or 'strays'}" + (f" ({name})" if name else "")


def is_group_name(name: str) -> bool:
    """Whether this is a group's folder as it was exported, before a user has named it."""
    return bool(re.fullmatch(rf"{UNKNOWN_NAME}-(\d+( \(.*\))?|strays)", name))


def near_twins(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only by case, a plural, a copy's suffix, or one letter that is dropped or out of place."""
    by_key = defaultdict(list)
    for name in sorted(set(names)):
        if len(name) > 1:
            by_key[name_key(_COPY.sub("", name))].append(name)
    pairs = {(first, other) for first, *others in by_key.values() for other in others}
    for key, (name, *_) in by_key.items():
        forms = {key.removesuffix("s"), key.removesuffix("es"), re.sub("ies$", "y", key)} if len(key) > 3 else set()
        if len(key) >= _SHORTEST_WITH_TYPO:
            for at in range(1, len(key) - 1):
                if key[at : at + 2].isalpha():
                    forms |= {key[:at] + key[at + 1 :], key[:at] + key[at + 1] + key[at] + key[at + 2 :]}
        pairs |= {(min(name, other), max(name, other)) for form in forms - {key} for other in by_key.get(form, [])[:1]}
    return sorted(pairs)


def _key(name: str) -> str:
    return name_key(_WORDNET_ID.sub("", name))


def _id(name: str) -> str | None:
    return (match[1] or match[2]) if (match := _WORDNET_ID.search(name)) else None
