"""Presets: which classes of a benchmark the source and the target keep."""

import difflib
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

from ..extract.errors import InputError
from ..extract.spelling import name_key


@dataclass(frozen=True)
class Split:
    """The class names that each domain keeps. None keeps all. `aliases` pairs other names with these."""

    name: str | None = None
    source: tuple[str, ...] | None = None
    target: tuple[str, ...] | None = None
    aliases: tuple[tuple[str, str], ...] = ()


@cache
def presets() -> dict[str, Split]:
    found = {}
    for benchmark, entry in tomllib.loads(resources.files(__package__).joinpath("splits.toml").read_text()).items():
        classes = tuple(entry.pop("classes").split())
        aliases = tuple(entry.pop("aliases", {}).items())
        for scenario, (shared, source_only, target_only) in entry.items():
            target = None if target_only == "all" else classes[:shared] + classes[len(classes) - target_only :]
            name = f"{benchmark}-{scenario}"
            found[name] = Split(name, classes[: shared + source_only], target, aliases)
    return found


def find_split(name: str) -> Split:
    for preset, split in presets().items():
        if name_key(name) in (name_key(preset), name_key(preset.replace("2awa-recovery", "2awa"))):
            return split
    nearest = difflib.get_close_matches(name.lower(), presets(), 1, 0)[0]
    raise InputError(f"There is no split '{name}'. The nearest is '{nearest}'. All: {', '.join(presets())}.")


def choose_split(preset: str | None, source: str | Sequence[str] | None, target: str | Sequence[str] | None) -> Split:
    """A preset, or the classes that the user named for each domain."""

    def names(given: str | Sequence[str] | None) -> tuple[str, ...] | None:
        if given is None:
            return None
        listed = tuple(
            filter(None, (str(name).strip() for name in (given.split(",") if isinstance(given, str) else given)))
        )
        if not listed:
            raise InputError("A list of classes is empty. Name some, as in --source-classes cat,dog.")
        return listed

    if preset is None:
        return Split(None, names(source), names(target))
    if source is not None or target is not None:
        raise InputError("--split already names the classes. Leave it out, or --source-classes and --target-classes.")
    return find_split(preset)
