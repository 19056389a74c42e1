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
    """The class names that each domain keeps. None keeps all. `aliases` pairs other names with these.

    `paper` holds each paper's own settings for the benchmark. `condition` is a field condition, drawn with `draw`.
    """

    name: str | None = None
    source: tuple[str, ...] | None = None
    target: tuple[str, ...] | None = None
    aliases: tuple[tuple[str, str], ...] = ()
    paper: tuple[tuple[str, tuple[tuple[str, float], ...]], ...] = ()
    condition: str | None = None
    draw: int = 0
    counts: tuple[int | tuple[str, ...], ...] = ()  # A plan's shared, source-only and target-only, until `between`.

    def under(self, condition: str) -> "Split":
        spelt = next((name for name in CONDITIONS if name_key(name) == name_key(condition)), None)
        if spelt is None:
            raise InputError(f"There is no field condition '{condition}'. Use one of {', '.join(CONDITIONS)}.")
        return replace(self, name=f"{self.name}/{spelt}" if self.name else spelt, condition=spelt)

    def between(self, source: Collection[str], target: Collection[str]) -> "Split":
        """With counts turned into these domains' classes, which are taken in the order of their names as presets do."""
        if not self.counts:
            return self
        ours, theirs = ({name_key(name): name for name in sorted(set(labels) - {""})} for labels in (source, target))
        taken = {name_key(name) for part in self.counts if not isinstance(part, int) for name in part}
        pools = (sorted(ours.keys() & theirs.keys()), sorted(ours), sorted(theirs, reverse=True))
        parts = []
        for role, wanted, pool in zip(ROLES, self.counts, pools, strict=True):
            free = [key for key in pool if key not in taken]
            if isinstance(wanted, int):
                if wanted > len(free):
                    raise InputError(
                        f"The split '{self.name}' has {role} = {wanted}, but only {len(free)} classes are left."
                    )
                taken |= set(free[:wanted])
                wanted = tuple((theirs | ours)[key] for key in free[:wanted])
            parts.append(wanted)
        return replace(self, source=parts[0] + parts[1], target=parts[0] + parts[2], counts=())


@cache
def presets() -> dict[str, Split]:
    splits = {}
    for benchmark, entry in tomllib.loads(resources.files(__package__).joinpath("splits.toml").read_text()).items():
        classes = tuple(entry.pop("classes").split())
        aliases = tuple(entry.pop("aliases", {}).items())
        paper = tuple((name, tuple(values.items())) for name, values in entry.pop("paper", {}).items())
        for scenario, (shared, source_only, target_only) in entry.items():
            target = None if target_only == "all" else classes[:shared] + classes[len(classes) - target_only :]
            name = f"{benchmark}-{scenario}"
            splits[name] = Split(name, classes[: shared + source_only], target, aliases, paper)
    return splits


def find_split(name: str) -> Split:
    """A preset, a field condition, or both as PRESET/CONDITION."""
    base, slash, condition = name.rpartition("/")
    if slash or name_key(name) in map(name_key, CONDITIONS):
        return (find_split(base) if slash else Split()).under(condition)
    for preset, split in presets().items():
        if name_key(name) in (name_key(preset), name_key(preset.replace("2awa-recovery", "2awa"))):
            return split
    nearest = difflib.get_close_matches(name.lower(), presets(), 1, 0)[0]
    raise InputError(f"There is no split '{name}'. The nearest is '{nearest}'. All: {', '.join(presets())}.")


def choose_split(preset: str | None, source: str | Sequence[str] | None, target: str | Sequence[str] | None) -> Split:
    """A preset, or the classes that the user named for each domain."""

    def names(classes: str | Sequence[str] | None) -> tuple[str, ...] | None:
        if classes is None:
            return None
        typed = classes.split(",") if isinstance(classes, str) else classes
        listed = tuple(filter(None, (str(name).strip() for name in typed)))
        if not listed:
            raise InputError("A list of classes is empty. Name some, as in `source_classes='cat,dog'`.")
        return listed

    if preset is None:
        return Split(None, names(source), names(target))
    if source is not None or target is not None:
        raise InputError(
            "`split=` already names the classes. Leave it out, or `source_classes=` and `target_classes=`."
        )
    return find_split(preset)
