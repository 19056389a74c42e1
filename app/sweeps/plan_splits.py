"""The splits that a plan names or defines."""

from collections.abc import Mapping
from typing import Any

from ..extract.errors import InputError, some
from ..extract.files.tables import name_key
from ..heads.core.settings import Settings
from ..tasks.conditions import CONDITIONS
from ..tasks.splits import ROLES, Split, find_split, presets

EVERY_CONDITION = "field"


def read_splits(given: Any) -> list[Split]:
    """From `splits = [NAME, ...]`, or from `[splits.NAME]` tables."""
    names = given if isinstance(given, list | dict) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError("Each entry of 'splits' must be text in quotes, and it must not be empty.")
    tables = given if isinstance(given, dict) else {name: {} for name in names}
    return [split for name, table in tables.items() for split in _splits(name, table)]


def _splits(name: str, given: Any) -> list[Split]:
    if not isinstance(given, dict):
        raise InputError(f"'{name}' is not a split. Put its classes under a line such as [splits.mine].")
    table = {Settings.spelt(key): value for key, value in given.items()}
    if odd := sorted(table.keys() - {*ROLES, "condition"}):
        raise InputError(f"The split '{name}' has no {some(odd)}. Give {', '.join(ROLES)} and perhaps a condition.")
    condition = table.pop("condition", None)
    (base, _, last) = name.rpartition("/")
    if table:
        split = _defined(name, table)
    elif name_key(last) == EVERY_CONDITION:
        split = find_split(base) if base else Split()
        condition = EVERY_CONDITION
    else:
        split = find_split(name)
    if condition is None:
        return [split]
    return list(map(split.under, CONDITIONS if name_key(str(condition)) == EVERY_CONDITION else [str(condition)]))


def _defined(name: str, table: Mapping[str, Any]) -> Split:
    if name_key(name) in map(name_key, presets()) or "/" in name:
        raise InputError(
            f"A split of your own cannot be called '{name}'. Choose a name that is no preset's, without /."
        )
    parts: list[int | tuple[str, ...]] = []
    for role in ROLES:
        value = table.get(role, 0)
        value = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
        if isinstance(value, list) and all(type(part) in (str, int) for part in value):
            parts.append(tuple(map(str, value)))
        elif type(value) is int and value >= 0:
            parts.append(value)
        else:
            raise InputError(f"In the split '{name}', {role} must be a number of classes, or a list of their names.")
    named = [name_key(label) for part in parts if not isinstance(part, int) for label in part]
    if twice := sorted({key for key in named if named.count(key) > 1}):
        raise InputError(f"The split '{name}' has {some(twice)} more than once. Give each class one role.")
    return Split(name, counts=tuple(parts))
