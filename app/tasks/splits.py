"""Presets: which classes of a benchmark the source and the target keep."""

import difflib
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources

from ..extract.errors import InputError
from ..extract.files.tables import name_key
from .conditions import CONDITIONS

ROLES = ("shared", "source_only", "target_only")


@dataclass(frozen=True)
class Split:
    """The names of the classes that each domain keeps. None keeps all."""

    name: str | None = None
    source: tuple[str, ...] | None = None
    target: tuple[str, ...] | None = None
    aliases: tuple[tuple[str, str], ...] = ()  # Pairs of a name that a domain may use, and the split's name for it.
    paper: tuple[tuple[str, tuple[tuple[str, float], ...]], ...] = ()  # By paper, its settings for this benchmark.
    condition: str | None = None  # A field condition.
    draw: int = 0  # The seed of the condition.
    counts: tuple[int | tuple[str, ...], ...] = ()  # From a plan: for each of the ROLES, how many classes or which.

    def under(self, condition: str) -> "Split":
        spelt = _condition_called(condition)
        if spelt is None:
            raise InputError(f"There is no field condition '{condition}'. Use one of {', '.join(CONDITIONS)}.")
        name = f"{self.name}/{spelt}" if self.name else spelt
        return replace(self, name=name, condition=spelt)

    def between(self, source: Collection[str], target: Collection[str]) -> "Split":
        """Turn the `counts` into classes of two domains with these labels.

        As in the presets, classes are taken in the order of their names, and the target-only ones from the end.
        """
        if not self.counts:
            return self
        source_names = _names_by_key(source)
        target_names = _names_by_key(target)
        names = target_names | source_names
        pools = (
            sorted(source_names.keys() & target_names.keys()),
            sorted(source_names),
            sorted(target_names, reverse=True),
        )
        taken: set[str] = set()
        for wanted in self.counts:
            if not isinstance(wanted, int):
                taken.update(map(name_key, wanted))

        chosen = []
        for role, wanted, pool in zip(ROLES, self.counts, pools, strict=True):
            if not isinstance(wanted, int):
                chosen.append(wanted)
                continue
            free = [key for key in pool if key not in taken]
            if wanted > len(free):
                raise InputError(
                    f"The split '{self.name}' has {role} = {wanted}, but only {len(free)} classes are left."
                )
            taken.update(free[:wanted])
            chosen.append(tuple(names[key] for key in free[:wanted]))
        shared, source_only, target_only = chosen
        return replace(self, source=shared + source_only, target=shared + target_only, counts=())


def _names_by_key(labels: Collection[str]) -> dict[str, str]:
    return {name_key(name): name for name in sorted(set(labels) - {""})}


def _condition_called(name: str) -> str | None:
    return next((condition for condition in CONDITIONS if name_key(condition) == name_key(name)), None)


@cache
def presets() -> dict[str, Split]:
    """The splits of splits.toml, by names such as office31-opda."""
    benchmarks = tomllib.loads(resources.files(__package__).joinpath("splits.toml").read_text())
    splits = {}
    for benchmark, entry in benchmarks.items():
        classes = tuple(entry.pop("classes").split())
        aliases = tuple(entry.pop("aliases", {}).items())
        paper = tuple((name, tuple(values.items())) for name, values in entry.pop("paper", {}).items())
        for scenario, (shared, source_only, target_only) in entry.items():
            name = f"{benchmark}-{scenario}"
            source = classes[: shared + source_only]
            target = None if target_only == "all" else classes[:shared] + classes[len(classes) - target_only :]
            splits[name] = Split(name, source, target, aliases, paper)
    return splits


def find_split(name: str) -> Split:
    """The split that a name stands for: a preset, a field condition, or both as PRESET/CONDITION."""
    if "/" in name:
        preset, _, condition = name.rpartition("/")
        return find_split(preset).under(condition)
    if _condition_called(name):
        return Split().under(name)
    for preset, split in presets().items():
        short_name = preset.replace("2awa-recovery", "2awa")  # I2AwA and D2AwA have only that one split.
        if name_key(name) in (name_key(preset), name_key(short_name)):
            return split
    (nearest,) = difflib.get_close_matches(name.lower(), presets(), n=1, cutoff=0)
    raise InputError(f"There is no split '{name}'. The nearest is '{nearest}'. All: {', '.join(presets())}.")


def choose_split(preset: str | None, source: str | Sequence[str] | None, target: str | Sequence[str] | None) -> Split:
    """The split that the user asked for: a preset, or the classes of each domain."""
    if preset is None:
        return Split(source=_class_names(source), target=_class_names(target))
    if source is not None or target is not None:
        raise InputError(
            "`split=` already names the classes. Leave it out, or `source_classes=` and `target_classes=`."
        )
    return find_split(preset)


def _class_names(classes: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if classes is None:
        return None
    typed = classes.split(",") if isinstance(classes, str) else classes
    stripped = (str(name).strip() for name in typed)
    names = tuple(name for name in stripped if name)
    if not names:
        raise InputError("A list of classes is empty. Name some, as in `source_classes='cat,dog'`.")
    return names
