"""The splits that a plan names or defines."""

from collections.abc import Mapping
from typing import Any

from ..extract.errors import InputError, some
from ..extract.files.tables import name_key
from ..tasks.conditions import CONDITIONS
from ..tasks.splits import ROLES, Split, find_split, presets
from .plan_keys import with_standard_keys

EVERY_CONDITION = "field"


def read_splits(given: Any) -> list[Split]:
    """Read `splits = [NAME, ...]`, or the tables `[splits.NAME]`."""
    names = given if isinstance(given, list | dict) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError("Each entry of 'splits' must be text in quotes, and it must not be empty.")
    tables = given if isinstance(given, dict) else {name: {} for name in names}

    splits = []
    for name, table in tables.items():
        splits += _splits_of(name, table)
    return splits


def _splits_of(name: str, given: Any) -> list[Split]:
    """One name gives one split, unless it asks for every field condition."""
    if not isinstance(given, dict):
        raise InputError(f"'{name}' is not a split. Put its classes under a line such as [splits.mine].")
    table = with_standard_keys(given)
    if unknown := sorted(table.keys() - {*ROLES, "condition"}):
        raise InputError(f"The split '{name}' has no {some(unknown)}. Give {', '.join(ROLES)} and perhaps a condition.")

    condition = table.pop("condition", None)
    preset, _, ending = name.rpartition("/")
    if table:
        split = _own_split(name, table)
    elif name_key(ending) == EVERY_CONDITION:
        split = find_split(preset) if preset else Split()
        condition = EVERY_CONDITION
    else:
        split = find_split(name)

    if condition is None:
        return [split]
    if name_key(str(condition)) == EVERY_CONDITION:
        return [split.under(each) for each in CONDITIONS]
    return [split.under(str(condition))]


def _own_split(name: str, table: Mapping[str, Any]) -> Split:
    if name_key(name) in map(name_key, presets()) or "/" in name:
        raise InputError(
            f"A split of your own cannot be called '{name}'. Choose a name that is no preset's, without /."
        )
    by_role = [_classes_of_role(name, role, table.get(role, 0)) for role in ROLES]

    named: list[str] = []
    for classes in by_role:
        if not isinstance(classes, int):
            named += map(name_key, classes)
    if twice := sorted({key for key in named if named.count(key) > 1}):
        raise InputError(f"The split '{name}' has {some(twice)} more than once. Give each class one role.")
    return Split(name, counts=tuple(by_role))


def _classes_of_role(split: str, role: str, value: Any) -> int | tuple[str, ...]:
    """The number of classes that have this role, or their names."""
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(","))
    if isinstance(value, list) and all(type(part) in (str, int) for part in value):
        return tuple(map(str, value))
    if type(value) is int and value >= 0:
        return value
    raise InputError(f"In the split '{split}', {role} must be a number of classes, or a list of their names.")
