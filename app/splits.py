"""Presets: which classes of a benchmark the source and the target keep."""

import difflib
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources

from .extract.errors import InputError
from .names import name_key


@dataclass(frozen=True)
class Split:
    """The class names that each domain keeps. None keeps all."""

    name: str | None = None
    source: tuple[str, ...] | None = None
    target: tuple[str, ...] | None = None


@cache
def presets() -> dict[str, Split]:
    found = {}
    for benchmark, entry in tomllib.loads(resources.files("unida").joinpath("splits.toml").read_text()).items():
        classes = tuple(entry.pop("classes").split())
        for setting, (shared, source_only, target_only) in entry.items():
            target = None if target_only == "all" else classes[:shared] + classes[len(classes) - target_only :]
            name = f"{benchmark}-{setting}"
            found[name] = Split(name, classes[: shared + source_only], target)
    return found


def find_split(name: str) -> Split:
    for preset, split in presets().items():
        if name_key(name) in (name_key(preset), name_key(preset.replace("2awa-recovery", "2awa"))):
            return split
    nearest = difflib.get_close_matches(name.lower(), presets(), 1, 0)[0]
    raise InputError(f"There is no split '{name}'. The nearest is '{nearest}'. All: {', '.join(presets())}.")
