"""Reading a sweep plan, and checking all of it before anything runs."""

import difflib
import itertools
import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..backbones.options import ImageOptions
from ..extract.backbones.text import reads_text
from ..extract.errors import InputError, log, some
from ..extract.files.tables import MEGABYTE, read_text
from ..extract.images import ImageSet
from ..heads.core.errors import MethodError
from ..heads.core.settings import Settings
from ..heads.model.fitting import require_attributes
from ..methods.experiment import Experiment, usual_method
from ..methods.finding import find_method
from ..tasks.splits import Split
from .criteria import Selection
from .plan_splits import read_splits
from .roles import Entry, with_roles
from .rows import SOURCES_JOINED_BY

MAX_PLAN_BYTES = MEGABYTE
MAX_RUNS = 100_000
_KEYS: dict[str, Any] = {
    "domains": [str],
    "tasks": [list],
    "splits": None,
    "selection": None,
    "quoted": bool,
    "refine": bool,
    "seeds": [int],
    "variants": dict,
    "grid": dict,
}
_KEYS |= dict.fromkeys(("backbone", "weights", "preprocessing", "precision", "root", "label_column", "attributes"), str)
_KEYS |= dict.fromkeys(("image_size", "views", "stack", "label_level"), int)
_NOT_SETTINGS = ("method", "recipe", "end_to_end", "backbone", "latex_name")


@dataclass(frozen=True)
class Cell:
    """A task under a split. Its domains are spelt as in the plan."""

    split: Split
    sources: tuple[str, ...]
    target: str

    @property
    def source(self) -> str:
        return SOURCES_JOINED_BY.join(self.sources)

    @property
    def domains(self) -> list[str]:
        return [*self.sources, self.target]


@dataclass(frozen=True)
class Plan:
    domains: dict[str, Path]
    cells: list[Cell]
    entries: list[Entry]
    options: ImageOptions
    attributes: Path | None
    views: int | None
    stack: int
    quoted: bool = False
    overrides: Mapping[str, Any] = field(default_factory=dict)  # The settings that were given for every variant.
    selection: Selection = field(default_factory=Selection)
    keep: str | None = None  # What the user has asked to keep of each run.
    precisions: tuple[str | None, str | None] = (None, None)  # For cached and end-to-end runs, where all must agree.

    def options_of(self, entry: Entry, domains: Sequence[ImageSet]) -> ImageOptions:
        options = replace(self.options, backbone=entry.backbone, weights=None) if entry.backbone else self.options
        options = entry.experiment.image_options(options, domains)
        live = entry.experiment.end_to_end
        options = replace(options, views=self.views) if live else options  # Those of a cached trunk.
        inherits = not live and any(images.origin.store for images in domains)
        if inherits or options.precision:
            return options
        for_cached, for_live = self.precisions
        return replace(options, precision=for_live if live else for_cached)

    def on(self, device: str) -> "Plan":
        return replace(self, options=replace(self.options, device=device))


def plan_as_given(plan: Any) -> Path | dict[str, Any]:
    """A plan's file, or a dictionary in the types that a file would have given."""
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
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def read_plan(
    given: Path | dict[str, Any],
    data: Path | None,
    mode: Mapping[str, Any],
    device: str | None,
    overrides: Mapping[str, Any] | None = None,
) -> Plan:
    """Paths start at `data`, or else at the plan's folder, which for a dictionary is the current one.

    `mode` is the recipe and end_to_end of the variants that do not give their own. `overrides` take the place of the
    settings of every variant that has them.
    """
    name = str(given) if isinstance(given, Path) else "The plan"
    home = given.parent if isinstance(given, Path) else Path()
    try:
        table = tomllib.loads(read_text(given, MAX_PLAN_BYTES)) if isinstance(given, Path) else given
        return _build(_checked(table), home, data or home, mode, _lowered(overrides or {}), device)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{name} is not valid TOML: {error}. Put text and names with spaces in quotes, and write paths with /."
        ) from None
    except (InputError, MethodError) as error:
        raise InputError(str(error) if str(error).startswith(name) else f"{name}: {error}") from None


def _checked(table: dict[str, Any]) -> dict[str, Any]:
    plan = {}
    for key, value in _lowered(table).items():
        if key not in _KEYS:
            raise InputError(
                f"A plan has no '{key}'. The nearest is '{difflib.get_close_matches(key, _KEYS, 1, 0)[0]}'."
            )
        if (kind := _KEYS[key]) is None:
            plan[key] = value
            continue
        many = isinstance(kind, list)
        values = value if many and isinstance(value, list) else [value]
        kind = kind[0] if many else kind
        if not values or any(type(entry) is not kind for entry in values):
            wanted = {str: "text in quotes", int: "a whole number", dict: "a table", list: "a [source, target] pair"}
            wanted[bool] = "true or false"
            subject = f"Each entry of '{key}'" if many else f"'{key}'"
            raise InputError(f"{subject} must be {wanted[kind]}, and it must not be empty.")
        plan[key] = values if many else value
    return plan


def _lowered(table: Mapping[str, Any]) -> dict[str, Any]:
    return {Settings.spelt(key): value for key, value in table.items()}


def _build(
    plan: dict[str, Any], home: Path, base: Path, mode: Mapping[str, Any], overrides: dict[str, Any], device: str | None
) -> Plan:
    def place(key: str) -> Path | None:
        return base / Path(plan[key]).expanduser() if key in plan else None

    def backbone(name: str | Path | None) -> str | Path | None:
        if name and (local := base / Path(name).expanduser()).exists():
            return local
        if isinstance(name, str) and "+" in name:
            return "+".join(str(backbone(part.strip())) for part in name.split("+"))
        return name

    tasks = _tasks(plan)
    splits = read_splits(plan["splits"]) if "splits" in plan else [Split()]
    usual = usual_method(mode.get("recipe"), mode.get("end_to_end", False))
    variants = plan.get("variants") or {usual: {}}
    seeds = plan.get("seeds")
    grid = {name: values for name, values in _lowered(plan.get("grid", {})).items() if name not in overrides}
    seeds = None if "seed" in overrides else seeds
    grid = {name: values if isinstance(values, list) else [values] for name, values in grid.items()}
    count = math.prod(map(len, [tasks, splits, variants, seeds or [0], *grid.values()]))
    if not 0 < count <= MAX_RUNS:
        raise InputError(f"It makes {count:,} runs, and must make 1 to {MAX_RUNS:,}. Change its grid, or split it up.")
    entries = [
        replace(entry, backbone=backbone(entry.backbone))
        for name, values in variants.items()
        for entry in _entries(name, values, grid, seeds, mode, overrides, home)
    ]
    if "backbone" in grid:  # A method that reads text runs only with those of the grid's backbones that can.
        possible = [one for one in entries if not one.experiment.method.needs_words or reads_text(str(one.backbone))]
        entries = possible or entries
    unused = [name for name in grid if all(entry.point[name] is None for entry in entries)]
    for name, (variant, values) in itertools.product(unused, variants.items()):
        if name in _lowered(values):
            raise InputError(f"{name} is given twice: by the variant '{variant}' and by the grid. Keep one.")
    unused += [name for name in overrides if not any(name in entry.experiment.given for entry in entries)]
    if unused:
        known = {name for entry in entries for name in vars(entry.experiment.settings)}
        nearest = difflib.get_close_matches(unused[0], known, 1, 0)[0]
        raise InputError(f"No variant has a setting '{unused[0]}'. The nearest is '{nearest}'.")
    for name in overrides:
        if own := [variant for variant, values in variants.items() if name in _lowered(values)]:
            log.warning("%s=%s takes the place of the plan's %s in %s.", name, overrides[name], name, some(own))
    _check_mode(mode, entries)
    for entry in entries:
        require_attributes(entry.experiment.method, "attributes" in plan)
    options = ImageOptions(
        backbone=backbone(plan.get("backbone")),
        refine=plan.get("refine", False),
        weights=place("weights"),
        root=place("root"),
        label_column=plan.get("label_column"),
        label_level=plan.get("label_level"),
        device=device,
        preprocessing=plan.get("preprocessing"),
        image_size=plan.get("image_size"),
        precision=plan.get("precision"),
    )
    if plan.get("stack", 1) < 1:
        raise InputError("'stack' must be 1 or more.")
    cells = list(dict.fromkeys(Cell(split, *task) for split in splits for task in tasks))
    return Plan(
        domains={name: base / Path(name).expanduser() for cell in cells for name in cell.domains},
        cells=cells,
        entries=with_roles(entries),
        options=options,
        attributes=place("attributes"),
        views=plan.get("views"),
        stack=plan.get("stack", 32),
        quoted=plan.get("quoted", False),
        overrides=overrides,
        selection=Selection.read(plan["selection"], home) if "selection" in plan else Selection(),
    )


def _tasks(plan: Mapping[str, Any]) -> list[tuple[tuple[str, ...], str]]:
    """The sources and the target of each."""
    every_pair = itertools.permutations(dict.fromkeys(plan.get("domains", [])), 2)
    given = plan.get("tasks") or list(itertools.islice(every_pair, MAX_RUNS + 1))
    advice = (
        'Give at least two domains, or tasks such as [["amazon", "webcam"]]. A task with several sources is written '
        'as [[["amazon", "dslr"], "webcam"]].'
    )
    if not given or any(len(task) != 2 for task in given):
        raise InputError(advice)
    tasks = []
    for source, target in given:
        sources = source if isinstance(source, list) else [source]
        if not sources or not all(isinstance(name, str) for name in (*sources, target)):
            raise InputError(advice)
        if len(sources) > 1 and target in sources:
            raise InputError(f"{target} is both a source and the target of one task. Take it out of the sources.")
        tasks.append((tuple(dict.fromkeys(sources)), target))
    return tasks


def _entries(
    variant: str,
    table: Any,
    grid: dict[str, list],
    seeds: list[int] | None,
    mode: Mapping[str, Any],
    overrides: Mapping[str, Any],
    home: Path,
) -> list[Entry]:
    if not isinstance(table, dict):
        raise InputError(f"'{variant}' is not a variant. Put its settings under a line such as [variants.mine].")
    values = _lowered(table)
    if variant == "auto" and "method" not in grid:  # Whatever the mode's usual method is.
        values.setdefault("method", "auto")
    both = sorted(mode.keys() & grid.keys())
    if "seed" in grid or (seeds and "seed" in values):
        both.append("seed")
    if both:
        raise InputError(f"{both[0]} is given twice: by the variant '{variant}', the grid or seeds. Keep one.")
    entries = {}
    for combination in itertools.product(*grid.values()):
        # What a variant gives itself holds at every point of the grid, so that it can switch a loss off.
        point = {name: value for name, value in zip(grid, combination, strict=True) if name not in values}
        method, recipe, end_to_end, backbone, latex_name = ((values | point).get(key) for key in _NOT_SETTINGS)
        if not isinstance(backbone, str | None) or not isinstance(latex_name, str | None):
            raise InputError(f"backbone and latex_name must be text in quotes, in the variant '{variant}'.")
        if not isinstance(end_to_end, bool | None):
            raise InputError(f"end_to_end must be true or false, without quotes, in the variant '{variant}'.")
        try:
            theirs = _as_far_as_possible(mode, method, home)
            recipe = theirs.get("recipe") if recipe is None else recipe
            end_to_end = theirs.get("end_to_end") if end_to_end is None else end_to_end
            settings = {name: value for name, value in values.items() if name not in _NOT_SETTINGS}
            own = frozenset(settings.keys() - overrides.keys() - {"seed"})
            takes = vars(Experiment.build(method, settings, recipe, bool(end_to_end), home).settings)
            settings |= {name: value for name, value in (point | dict(overrides)).items() if name in takes}
            point = {name: point.get(name) if name in takes or name in _NOT_SETTINGS else None for name in grid}
            for seed in seeds or [settings.get("seed", 0)]:
                experiment = Experiment.build(method, settings | {"seed": seed}, recipe, bool(end_to_end), home)
                entries[repr(point), seed] = Entry(variant, point, experiment, own, backbone, latex_name)
        except MethodError as error:
            raise InputError(f"In the variant '{variant}': {error}") from None
    return list(entries.values())


def _as_far_as_possible(mode: Mapping[str, Any], method: Any, home: Path) -> dict[str, Any]:
    """What a method can take of the sweep's mode. A table of trained methods often has a row for `auto` too."""
    possible = dict(mode)
    if method is None:
        return possible
    settings = find_method(method, home)[1].Settings
    if settings.PAPER is None and mode.get("recipe") == "paper":
        del possible["recipe"]
    if settings.END_TO_END is None:
        possible.pop("end_to_end", None)
    return possible


def _check_mode(mode: Mapping[str, Any], entries: Sequence[Entry]) -> None:
    """Name the variants that do not run in the sweep's mode."""
    for name, value in mode.items():
        others = [entry.variant for entry in entries if getattr(entry.experiment, name) != value]
        if len(others) == len(entries):
            raise InputError(
                f"No variant takes `{name}={value!r}`: each gives its own, or has a method that cannot. Leave that "
                "out, or add a variant of mlnet."
            )
        if others:
            log.warning("`%s=%r` does not hold for %s.", name, value, some(list(dict.fromkeys(others))))
