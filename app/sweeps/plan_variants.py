"""Turning a plan's variants, grid and seeds into the experiments that every task gets."""

import difflib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..extract.backbones.text import reads_text
from ..extract.errors import InputError, log, some
from ..heads.core.errors import MethodError
from ..methods.experiment import Experiment, usual_method
from ..methods.finding import find_method
from .plan_keys import with_standard_keys
from .roles import Entry

# What a variant or the grid can give besides the settings of a method.
_NOT_SETTINGS = ("method", "recipe", "end_to_end", "backbone", "latex_name")


def resolve_backbone(name: str | Path | None, data: Path) -> str | Path | None:
    """The backbone's path if `data` has one of that name, and otherwise its name. `a+b` is resolved part by part."""
    if not name:
        return name
    local = data / Path(name).expanduser()
    if local.exists():
        return local
    if isinstance(name, str) and "+" in name:
        parts = [resolve_backbone(part.strip(), data) for part in name.split("+")]
        return "+".join(map(str, parts))
    return name


@dataclass(frozen=True)
class Variants:
    """A plan's variants, with all that multiplies them or changes them."""

    tables: Mapping[str, Any]  # What each `[variants.NAME]` holds.
    grid: dict[str, list[Any]]
    seeds: list[int] | None
    mode: Mapping[str, Any]  # The `recipe` and `end_to_end` of the variants that do not give their own.
    overrides: Mapping[str, Any]  # The settings that replace those of every variant that has them.
    home: Path  # Where the module of the user's own method is looked for.

    @classmethod
    def read(
        cls, plan: Mapping[str, Any], mode: Mapping[str, Any], overrides: Mapping[str, Any], home: Path
    ) -> "Variants":
        usual = usual_method(mode.get("recipe"), mode.get("end_to_end", False))
        tables = plan.get("variants") or {usual: {}}
        seeds = None if "seed" in overrides else plan.get("seeds")
        grid = {}
        for name, values in with_standard_keys(plan.get("grid", {})).items():
            if name not in overrides:
                grid[name] = values if isinstance(values, list) else [values]
        return cls(tables, grid, seeds, mode, overrides, home)

    @property
    def runs_per_task(self) -> int:
        """The most entries that there can be, which is known without making them."""
        points = math.prod(len(values) for values in self.grid.values())
        seeds = len(self.seeds) if self.seeds else 1
        return len(self.tables) * points * seeds

    def entries(self, data: Path) -> list[Entry]:
        """Every variant at every point of the grid, with every seed. The paths of backbones start at `data`."""
        entries = []
        for variant, table in self.tables.items():
            for entry in self._entries_of(variant, table):
                entries.append(replace(entry, backbone=resolve_backbone(entry.backbone, data)))
        if "backbone" in self.grid:
            # If none is left, the missing text is reported later, with the advice that belongs to it.
            entries = [entry for entry in entries if _suits_its_backbone(entry)] or entries

        self._require_every_setting_used(entries)
        self._warn_of_replaced_settings()
        self._check_mode(entries)
        return entries

    def _entries_of(self, variant: str, table: Any) -> list[Entry]:
        if not isinstance(table, dict):
            raise InputError(f"'{variant}' is not a variant. Put its settings under a line such as [variants.mine].")
        values = with_standard_keys(table)
        if variant == "auto" and "method" not in self.grid:  # It stays auto, whatever the mode's usual method is.
            values.setdefault("method", "auto")
        self._require_nothing_given_twice(variant, values)

        distinct = {}  # Points that differ only in a setting which the variant does not take are the same run.
        for combination in itertools.product(*self.grid.values()):
            # What a variant gives itself holds at every point of the grid, so that it can switch a loss off.
            point = {name: value for name, value in zip(self.grid, combination, strict=True) if name not in values}
            try:
                entries = self._entries_at(variant, values, point)
            except MethodError as error:
                raise InputError(f"In the variant '{variant}': {error}") from None
            for entry in entries:
                distinct[repr(entry.point), entry.experiment.settings.seed] = entry
        return list(distinct.values())

    def _entries_at(self, variant: str, values: dict[str, Any], point: dict[str, Any]) -> list[Entry]:
        """An entry for each seed, at one point of the grid. `values` are those that the variant gives."""
        given = values | point
        _check_types(variant, given)
        method = given.get("method")
        recipe, end_to_end = self._mode_of(given)

        settings = {name: value for name, value in values.items() if name not in _NOT_SETTINGS}
        own_settings = frozenset(settings.keys() - self.overrides.keys() - {"seed"})

        # The grid and the overrides are for all variants, so each takes only the settings that its method has.
        known = vars(Experiment.build(method, settings, recipe, end_to_end, self.home).settings)
        for_all_variants = point | dict(self.overrides)
        settings |= {name: value for name, value in for_all_variants.items() if name in known}
        taken = {name: point.get(name) if name in known or name in _NOT_SETTINGS else None for name in self.grid}

        entries = []
        for seed in self.seeds or [settings.get("seed", 0)]:
            experiment = Experiment.build(method, settings | {"seed": seed}, recipe, end_to_end, self.home)
            entry = Entry(variant, taken, experiment, own_settings, given.get("backbone"), given.get("latex_name"))
            entries.append(entry)
        return entries

    def _mode_of(self, given: Mapping[str, Any]) -> tuple[str | None, bool]:
        """A variant's `recipe` and `end_to_end`: its own, or else the sweep's."""
        inherited = self._mode_possible_for(given.get("method"))
        recipe = given.get("recipe")
        if recipe is None:
            recipe = inherited.get("recipe")
        end_to_end = given.get("end_to_end")
        if end_to_end is None:
            end_to_end = inherited.get("end_to_end")
        return recipe, bool(end_to_end)

    def _mode_possible_for(self, method: Any) -> dict[str, Any]:
        """What a method can take of the sweep's mode. A table of trained methods often has a row for `auto` too."""
        possible = dict(self.mode)
        if method is None:
            return possible
        _, head = find_method(method, self.home)
        if head.Settings.PAPER is None and self.mode.get("recipe") == "paper":
            del possible["recipe"]
        if head.Settings.END_TO_END is None:
            possible.pop("end_to_end", None)
        return possible

    def _variants_that_give(self, setting: str) -> list[str]:
        return [variant for variant, table in self.tables.items() if setting in with_standard_keys(table)]

    def _require_nothing_given_twice(self, variant: str, values: Mapping[str, Any]) -> None:
        twice = sorted(self.mode.keys() & self.grid.keys())
        if "seed" in self.grid or (self.seeds and "seed" in values):
            twice.append("seed")
        if twice:
            raise InputError(f"{twice[0]} is given twice: by the variant '{variant}', the grid or seeds. Keep one.")

    def _require_every_setting_used(self, entries: Sequence[Entry]) -> None:
        """A setting of the grid, or an override, that reaches no run is most likely misspelt."""
        unused = [name for name in self.grid if all(entry.point[name] is None for entry in entries)]
        for name in unused:
            if variants := self._variants_that_give(name):
                raise InputError(f"{name} is given twice: by the variant '{variants[0]}' and by the grid. Keep one.")

        unused += [name for name in self.overrides if not any(name in entry.experiment.given for entry in entries)]
        if unused:
            known = {name for entry in entries for name in vars(entry.experiment.settings)}
            (nearest,) = difflib.get_close_matches(unused[0], known, n=1, cutoff=0)
            raise InputError(f"No variant has a setting '{unused[0]}'. The nearest is '{nearest}'.")

    def _warn_of_replaced_settings(self) -> None:
        for name, value in self.overrides.items():
            if variants := self._variants_that_give(name):
                log.warning("%s=%s takes the place of the plan's %s in %s.", name, value, name, some(variants))

    def _check_mode(self, entries: Sequence[Entry]) -> None:
        """Name the variants that do not run in the sweep's mode, and refuse a mode in which none runs."""
        for name, value in self.mode.items():
            exceptions = [entry.variant for entry in entries if getattr(entry.experiment, name) != value]
            if len(exceptions) == len(entries):
                raise InputError(
                    f"No variant takes `{name}={value!r}`: each gives its own, or has a method that cannot. Leave that "
                    "out, or add a variant of mlnet."
                )
            if exceptions:
                variants = list(dict.fromkeys(exceptions))
                log.warning("`%s=%r` does not hold for %s.", name, value, some(variants))


def _check_types(variant: str, given: Mapping[str, Any]) -> None:
    """Check the values that are not settings. A method checks its own settings."""
    if not all(isinstance(given.get(name), str | None) for name in ("backbone", "latex_name")):
        raise InputError(f"backbone and latex_name must be text in quotes, in the variant '{variant}'.")
    if not isinstance(given.get("end_to_end"), bool | None):
        raise InputError(f"end_to_end must be true or false, without quotes, in the variant '{variant}'.")


def _suits_its_backbone(entry: Entry) -> bool:
    """A method that needs text runs only with those of the grid's backbones that can read it."""
    return not entry.experiment.method.needs_words or reads_text(str(entry.backbone))
