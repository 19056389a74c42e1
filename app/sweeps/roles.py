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
    """One run of every cell. `point` has None for a grid setting that the variant lacks, or gives itself."""

    variant: str
    point: dict[str, Any]
    experiment: Experiment
    own: frozenset[str] = frozenset()  # The settings that the variant gives.
    backbone: str | Path | None = None  # If it is not the plan's.
    latex_name: str | None = None
    full_variant: str = ""  # The one that stands for its method.
    is_ablation: bool = False


def with_roles(entries: Sequence[Entry]) -> list[Entry]:
    """Variants with one method, recipe, mode and backbone are that method's. The plainest is the full method."""
    roles = {}
    for method, its_entries in grouped(entries, _method).items():
        variants = grouped(its_entries, lambda entry: entry.variant)
        full = min(variants, key=lambda name: _departures(variants[name][0]))
        for name, variant in variants.items():
            roles[method, name] = full, name != full and _switches_a_part(variant, variants[full])
    with_their_roles = []
    for entry in entries:
        full, is_ablation = roles[_method(entry), entry.variant]
        with_their_roles.append(replace(entry, full_variant=full, is_ablation=is_ablation))
    return with_their_roles


def _method(entry: Entry) -> tuple[Any, ...]:
    return entry.experiment.name, entry.experiment.recipe, entry.experiment.end_to_end, entry.backbone


def _departures(entry: Entry) -> tuple[int, int]:
    """How many settings the variant gives, and how many of those are 0 or false."""
    values = [getattr(entry.experiment.settings, name) for name in entry.own]
    return len(values), sum(not value for value in values)


def _switches_a_part(variant: Sequence[Entry], full: Sequence[Entry]) -> bool:
    """Whether it turns something off or on, or picks another kind. Another number alone is only another setting."""
    for name in (variant[0].own | full[0].own) - _SCHEDULE:
        ours, theirs = ({getattr(entry.experiment.settings, name) for entry in one} for one in (variant, full))
        for first, second in itertools.product(ours, theirs):
            if first != second and (isinstance(first, str) or not first or not second):
                return True
    return False
