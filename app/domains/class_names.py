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
_SHORTEST_PLURAL = 4  # So that bus is no plural of bu.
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
        alike = [other for other in self._by_key.get(_key(name), []) if not _have_other_ids(name, other)]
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
    """Such as "unknown-2 (lamp)" or "unknown-strays"."""
    folder = f"{UNKNOWN_NAME}-{group or 'strays'}"
    return f"{folder} ({name})" if name else folder


def is_group_name(name: str) -> bool:
    """Whether this is a group's folder as it was exported, before a user has named it."""
    return bool(re.fullmatch(rf"{UNKNOWN_NAME}-(\d+( \(.*\))?|strays)", name))


def near_twins(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only by case, a plural, a copy's suffix, or one letter that is dropped or out of place."""
    by_key = defaultdict(list)
    for name in sorted(set(names)):
        if len(name) > 1:
            by_key[name_key(_COPY.sub("", name))].append(name)
    pairs = set()
    for key, (name, *spelt_otherwise) in by_key.items():
        pairs |= {(name, other) for other in spelt_otherwise}
        for near_key in (_singulars(key) | _typos(key)) - {key}:
            if near_key in by_key:
                other = by_key[near_key][0]
                pairs.add((min(name, other), max(name, other)))
    return sorted(pairs)


def _singulars(key: str) -> set[str]:
    if len(key) < _SHORTEST_PLURAL:
        return set()
    return {key.removesuffix("s"), key.removesuffix("es"), re.sub("ies$", "y", key)}


def _typos(key: str) -> set[str]:
    """The key with one inner letter dropped, or swapped with the next."""
    typos: set[str] = set()
    if len(key) < _SHORTEST_WITH_TYPO:
        return typos
    for at in range(1, len(key) - 1):
        before, letters, after = key[:at], key[at : at + 2], key[at + 2 :]
        if letters.isalpha():
            typos.add(before + letters[1] + after)
            typos.add(before + letters[::-1] + after)
    return typos


def _key(name: str) -> str:
    return name_key(_WORDNET_ID.sub("", name))


def _id(name: str) -> str | None:
    match = _WORDNET_ID.search(name)
    return (match[1] or match[2]) if match else None


def _have_other_ids(name: str, other: str) -> bool:
    ids = {_id(name), _id(other)}
    return None not in ids and len(ids) == 2
