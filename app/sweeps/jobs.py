"""One run of a sweep, with all that is needed to make it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..backbones.options import ImageOptions
from ..extract.images import ImageSet
from ..extract.stores.provenance import Provenance
from ..heads.auto.head import Auto
from ..heads.recovery.head import Recovery
from ..methods.experiment import Experiment
from ..tasks.pair import DomainPair, PairingRules
from .keeping import Kept
from .plan import Plan, PlannedTask
from .published import published_row
from .roles import Entry

_REDUCED_ROW_BYTES = 512  # About what a memory bank takes for one image's reduced features and its neighbours.


@dataclass(frozen=True)
class Job:
    """One entry of the plan on one of its tasks."""

    identity: str  # A digest of all that decides the result. The result is saved under it.
    task: PlannedTask
    entry: Entry
    listed: Sequence[ImageSet]  # The sources, and last the target, before the split is applied.
    rules: PairingRules
    options: ImageOptions
    pair: DomainPair  # End to end, it has no features.
    provenance: Provenance | None
    frozen: DomainPair | None  # The same images with frozen features, where `agreement` is to be worked out.

    def __str__(self) -> str:
        parts = [self.entry.variant]
        parts += [f"{name}={value}" for name, value in self.entry.point.items() if value is not None]
        if self.task.split.name:
            parts.append(self.task.split.name)
        parts.append(f"{self.task.source} → {self.task.target}")
        parts.append(f"seed {self.experiment.settings.seed}")
        return ", ".join(parts)

    @property
    def experiment(self) -> Experiment:
        return self.entry.experiment

    @property
    def end_to_end(self) -> bool:
        return self.experiment.end_to_end

    @property
    def images(self) -> int:
        return len(self.pair.source) + len(self.pair.target)

    @property
    def bank_bytes(self) -> int:
        """About what the run's memory bank takes."""
        settings = vars(self.experiment.settings)
        images = len(self.pair.target)
        has_raw_features = settings.get("width") == 0
        has_exact_neighbourhoods = settings.get("max_neighbours") == 0

        row_bytes = 4 * self.pair.target.origin.dimension if has_raw_features else _REDUCED_ROW_BYTES
        if has_exact_neighbourhoods:
            row_bytes += images // 8  # A bit for each pair of images.
        return images * row_bytes

    def row(self, outcome: Mapping[str, Any], plan: Plan, out: Path) -> dict[str, Any]:
        """The finished run as sweep.json keeps it."""
        task = self.task
        experiment = self.experiment
        split = task.split.name or ""
        kept = Kept(out, self.identity).folder
        against_recipe = experiment.against_recipe(task.split)
        return {
            "identity": self.identity,
            "variant": self.entry.variant,
            "full_variant": self.entry.full_variant,
            "is_ablation": self.entry.is_ablation,
            "split": split,
            "source": task.source,
            "sources": list(task.sources),
            "target": task.target,
            "seed": experiment.settings.seed,
            "point": self.entry.point,
            "backbone": self.provenance.title if self.provenance else "imported features",
            "image_sizes": [part.preprocessing.size for part in self.provenance.plain_parts] if self.provenance else [],
            "end_to_end": experiment.end_to_end,
            "published": published_row(experiment, split, self.provenance),
            "quoted": plan.quoted,
            "set": {name: value for name, value in vars(experiment.settings).items() if name in plan.overrides},
            "against_recipe": {name: both for name, both in against_recipe.items() if name not in self.entry.point},
            "guided": issubclass(experiment.method, Auto | Recovery),  # `agreement` cannot judge these fairly.
            "latex_name": self.entry.latex_name,
            "selection": plan.selection.name,
            "scores": outcome["scores"],
            "predictions": outcome.get("predictions"),
            "kept": kept.relative_to(out).as_posix() if kept else None,
        }


Stack = Sequence[Job]  # Runs that train together, as one batch of models on the same task.
