"""Reading a sweep's plan, and checking all of it before anything runs."""

import itertools
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..backbones.options import ImageOptions
from ..extract.errors import InputError
from ..extract.files.tables import MEGABYTE, read_text
from ..extract.images import ImageSet
from ..heads.core.errors import MethodError
from ..heads.model.fitting import require_attributes
from ..tasks.splits import Split
from .criteria import AGREEMENT, Selection
from .names import SOURCES_JOINED_BY
from .plan_keys import checked_keys, with_standard_keys
from .plan_splits import read_splits
from .plan_variants import Variants, resolve_backbone
from .roles import Entry, with_roles

# Both limits are far above any real plan. They refuse a wrong file or a runaway grid before it fills the memory.
MAX_PLAN_BYTES = MEGABYTE
MAX_RUNS = 100_000
_DEFAULT_STACK = 32  # A larger stack takes more memory, and loses more work if the sweep is stopped.

_HOW_TO_GIVE_TASKS = (
    'Give at least two domains, or tasks such as [["amazon", "webcam"]]. A task with several sources is written '
    'as [[["amazon", "dslr"], "webcam"]].'
)


@dataclass(frozen=True)
class PlannedTask:
    """Sources and a target, spelt as in the plan, and the split of their classes."""

    split: Split
    sources: tuple[str, ...]
    target: str

    @property
    def source(self) -> str:
        """All of the sources as one name."""
        return SOURCES_JOINED_BY.join(self.sources)

    @property
    def domains(self) -> list[str]:
        return [*self.sources, self.target]


class Precisions(NamedTuple):
    """The precisions that every device of a sweep must use. With None, the one device chooses its own."""

    cached: str | None = None
    end_to_end: str | None = None


@dataclass(frozen=True)
class Plan:
    """A checked plan. Its runs are every one of its `entries` on every one of its `tasks`."""

    domains: dict[str, Path]  # By their names in the plan.
    tasks: list[PlannedTask]
    entries: list[Entry]
    options: ImageOptions
    attributes: Path | None
    views: int | None
    stack: int  # The most runs that train together as one batch.
    quoted: bool = False  # Whether the tables also show the MLNet paper's figures for other methods.
    overrides: Mapping[str, Any] = field(default_factory=dict)  # The settings that were given for every variant.
    selection: Selection = field(default_factory=Selection)
    keep: str | None = None  # What the user has asked to keep of each run.
    precisions: Precisions = field(default_factory=Precisions)

    def options_of(self, entry: Entry, domains: Sequence[ImageSet]) -> ImageOptions:
        """How the images of an entry's runs become features."""
        end_to_end = entry.experiment.end_to_end
        options = self.options
        if entry.backbone:
            options = replace(options, backbone=entry.backbone, weights=None)
        options = entry.experiment.image_options(options, domains)
        if end_to_end:
            options = replace(options, views=self.views)  # For the frozen stages, whose output is cached.

        takes_a_stores_precision = not end_to_end and any(images.origin.store for images in domains)
        if takes_a_stores_precision or options.precision:
            return options
        return replace(options, precision=self.precisions.end_to_end if end_to_end else self.precisions.cached)

    def frozen_options_of(self, entry: Entry, domains: Sequence[ImageSet]) -> ImageOptions | None:
        """End to end, only `agreement` needs frozen features. It takes those of any stores that it is given."""
        options = self.options_of(entry, domains)
        if not entry.experiment.end_to_end:
            return options
        if self.selection.name != AGREEMENT:
            return None
        if any(images.origin.store for images in domains):
            return ImageOptions(device=options.device)
        return replace(options, views=None, precision=self.precisions.cached or options.precision)

    def going_on_with(self, preprocessing: str) -> "Plan":
        """The plan for a sweep that was begun with this as its usual preprocessing."""
        return replace(self, options=replace(self.options, usual_preprocessing=preprocessing))

    def on(self, device: str) -> "Plan":
        return replace(self, options=replace(self.options, device=device))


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
        table = checked_keys(table)
        variants = Variants.read(table, mode, with_standard_keys(overrides or {}), home)
        return _build(table, variants, data or home, device)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{name} is not valid TOML: {error}. Put text and names with spaces in quotes, and write paths with /."
        ) from None
    except (InputError, MethodError) as error:
        message = str(error)
        raise InputError(message if message.startswith(name) else f"{name}: {message}") from None


def _build(table: Mapping[str, Any], variants: Variants, data: Path, device: str | None) -> Plan:
    tasks = _read_tasks(table, variants.runs_per_task)
    entries = variants.entries(data)
    for entry in entries:
        require_attributes(entry.experiment.method, "attributes" in table)

    stack = table.get("stack", _DEFAULT_STACK)
    if stack < 1:
        raise InputError("'stack' must be 1 or more.")

    return Plan(
        domains={name: data / Path(name).expanduser() for task in tasks for name in task.domains},
        tasks=tasks,
        entries=with_roles(entries),
        options=_image_options(table, data, device),
        attributes=_optional_path(table, "attributes", data),
        views=table.get("views"),
        stack=stack,
        quoted=table.get("quoted", False),
        overrides=variants.overrides,
        selection=Selection.read(table["selection"], variants.home) if "selection" in table else Selection(),
    )


def _image_options(table: Mapping[str, Any], data: Path, device: str | None) -> ImageOptions:
    return ImageOptions(
        backbone=resolve_backbone(table.get("backbone"), data),
        refine=table.get("refine", False),
        weights=_optional_path(table, "weights", data),
        root=_optional_path(table, "root", data),
        label_column=table.get("label_column"),
        label_level=table.get("label_level"),
        device=device,
        preprocessing=table.get("preprocessing"),
        image_size=table.get("image_size"),
        precision=table.get("precision"),
    )


def _optional_path(table: Mapping[str, Any], key: str, data: Path) -> Path | None:
    return data / Path(table[key]).expanduser() if key in table else None


def _read_tasks(table: Mapping[str, Any], runs_per_task: int) -> list[PlannedTask]:
    """Every pair of domains under every split. The runs are counted before any of them is made."""
    pairs = _read_pairs(table)
    splits = read_splits(table["splits"]) if "splits" in table else [Split()]
    runs = len(pairs) * len(splits) * runs_per_task
    if not 0 < runs <= MAX_RUNS:
        raise InputError(f"It makes {runs:,} runs, and must make 1 to {MAX_RUNS:,}. Change its grid, or split it up.")
    tasks = [PlannedTask(split, sources, target) for split in splits for sources, target in pairs]
    return list(dict.fromkeys(tasks))


def _read_pairs(table: Mapping[str, Any]) -> list[tuple[tuple[str, ...], str]]:
    """The sources and the target of each of the plan's `tasks`, or else of every ordered pair of its `domains`."""
    given = table.get("tasks")
    if not given:
        domains = dict.fromkeys(table.get("domains", []))
        every_pair = itertools.permutations(domains, 2)
        given = list(itertools.islice(every_pair, MAX_RUNS + 1))
    if not given or any(len(pair) != 2 for pair in given):
        raise InputError(_HOW_TO_GIVE_TASKS)

    pairs = []
    for source, target in given:
        sources = source if isinstance(source, list) else [source]
        if not sources or not all(isinstance(name, str) for name in (*sources, target)):
            raise InputError(_HOW_TO_GIVE_TASKS)
        if len(sources) > 1 and target in sources:
            raise InputError(f"{target} is both a source and the target of one task. Take it out of the sources.")
        distinct_sources = tuple(dict.fromkeys(sources))
        pairs.append((distinct_sources, target))
    return pairs
