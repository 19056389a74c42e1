"""Which of a plan's variants are one method, and which of those are its ablations."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..methods.experiment import Experiment
from .rows import grouped

_SCHEDULE = {"steps", "epoch_steps"}  # Their 0 switches nothing off, but leaves the number to the method.


@dataclass(frozen=True)
class Entry:
    """A variant at one point of the grid, with one seed. It is run once on each task of the plan."""

    variant: str
    point: dict[str, Any]  # It has None for a setting of the grid that the variant lacks, or gives itself.
    experiment: Experiment
    own_settings: frozenset[str] = frozenset()  # The names of the settings that the variant gives.
    backbone: str | Path | None = None  # None stands for the plan's.
    latex_name: str | None = None
    full_variant: str = ""  # The variant that is the full form of this one's method.
    is_ablation: bool = False


def with_roles(entries: Sequence[Entry]) -> list[Entry]:
    """The entries with their `full_variant` and `is_ablation`.

    Variants with the same method, recipe, mode and backbone count as one method. The plainest is the full method.
    """
    full_variants = {}
    ablations = set()
    for method, method_entries in grouped(entries, _method).items():
        variants = grouped(method_entries, lambda entry: entry.variant)
        full = min(method_entries, key=_departures).variant
        full_variants[method] = full
        for name, variant in variants.items():
            if name != full and _switches_a_part(variant, variants[full]):
                ablations.add((method, name))

    with_their_roles = []
    for entry in entries:
        method = _method(entry)
        is_ablation = (method, entry.variant) in ablations
        with_their_roles.append(replace(entry, full_variant=full_variants[method], is_ablation=is_ablation))
    return with_their_roles


def _method(entry: Entry) -> tuple[Any, ...]:
    return entry.experiment.name, entry.experiment.recipe, entry.experiment.end_to_end, entry.backbone


def _departures(entry: Entry) -> tuple[int, int]:
    """How many settings the variant gives, and how many of those are 0 or false."""
    values = [getattr(entry.experiment.settings, name) for name in entry.own_settings]
    return len(values), sum(not value for value in values)


def _switches_a_part(variant: Sequence[Entry], full: Sequence[Entry]) -> bool:
    """Whether it turns something off or on, or picks another kind. Another number alone is only another setting."""
    for name in (variant[0].own_settings | full[0].own_settings) - _SCHEDULE:
        for ours, theirs in itertools.product(_values_of(name, variant), _values_of(name, full)):
            is_a_kind = isinstance(ours, str)
            one_is_off = not ours or not theirs
            if ours != theirs and (is_a_kind or one_is_off):
                return True
    return False


def _values_of(setting: str, entries: Sequence[Entry]) -> set[Any]:
    return {getattr(entry.experiment.settings, setting) for entry in entries}
