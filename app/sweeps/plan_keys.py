"""The keys of a plan, and the type that each must have."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..extract.errors import InputError
from ..heads.core.settings import Settings

# The type of each key's value. None stands for several types, which the reader of that key checks.
_TYPES: dict[str, type | None] = {
    "domains": str,
    "tasks": list,
    "splits": None,
    "selection": None,
    "quoted": bool,
    "refine": bool,
    "seeds": int,
    "variants": dict,
    "grid": dict,
    "backbone": str,
    "weights": str,
    "preprocessing": str,
    "precision": str,
    "root": str,
    "label_column": str,
    "attributes": str,
    "image_size": int,
    "views": int,
    "stack": int,
    "label_level": int,
}
_LISTS = ("domains", "tasks", "seeds")  # These hold a list of values of their type. A single value counts as a list.
_TYPES_IN_WORDS = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    dict: "a table",
    list: "a [source, target] pair",
}


def plan_as_given(plan: Any) -> Path | dict[str, Any]:
    """The path of a plan's file, or a dictionary in the types that a file would have given."""
    if isinstance(plan, str | os.PathLike):
        return Path(plan).expanduser()
    if not isinstance(plan, Mapping):
        raise InputError(f"A plan is a TOML file's path or a dictionary, and not a {type(plan).__name__}.")
    return _as_in_toml(plan)


def _as_in_toml(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_in_toml(entry) for key, entry in value.items() if entry is not None}
    if isinstance(value, list | tuple | range):
        return [_as_in_toml(entry) for entry in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def with_standard_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """The table with its keys spelt as in Python, such as `cc_weight` for `CC-weight`."""
    return {Settings.spelt(key): value for key, value in table.items()}


def checked_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """The top level of a plan, once every key is known and every value has its type."""
    return {key: _checked_value(key, value) for key, value in with_standard_keys(table).items()}


def _checked_value(key: str, value: Any) -> Any:
    if key not in _TYPES:
        (nearest,) = difflib.get_close_matches(key, _TYPES, n=1, cutoff=0)
        raise InputError(f"A plan has no '{key}'. The nearest is '{nearest}'.")
    wanted = _TYPES[key]
    if wanted is None:
        return value

    requirement = f"must be {_TYPES_IN_WORDS[wanted]}, and it must not be empty."
    if key not in _LISTS:
        if type(value) is not wanted:  # `isinstance` would take true for a whole number.
            raise InputError(f"'{key}' {requirement}")
        return value

    values = value if isinstance(value, list) else [value]
    if not values or any(type(entry) is not wanted for entry in values):
        raise InputError(f"Each entry of '{key}' {requirement}")
    return values
