"""From a step's draw to its features, which carry gradients to the backbone or to its stand-in."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.errors import MethodError
from ..core.features import Batches, Features, Mapping, Task
from ..core.head import Head
from ..core.linear import quickest_type
from ..core.stand_in import StandInFeatures
from .sampling import Draw

# The share of the difference between two views that moves another image. It was chosen with the stand-in.
BORROWED = 0.6


class TrainingBatches:
    """Turns the row numbers of a `Draw` into a network's inputs.

    `mappings` are the fixed maps from the source's features to those inputs, and from the target's if it is used.
    `seeds` are those of the stack's runs. A stand-in runs in the quickest type, and its output is given in `dtype`.
    """

    def __init__(
        self,
        task: Task,
        mappings: Sequence[Mapping],
        augment: bool,
        seeds: Sequence[int],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._stand_ins = task.source.stand_ins
        self._mappings = mappings
        self._seeds = seeds
        self._dtype = dtype
        domains = zip((task.source, task.target), mappings, strict=False)
        self._batches = [_batches_of(domain, mapping, augment) for domain, mapping in domains]

    def __call__(self, draw: Draw) -> list[Tensor]:
        """Each domain's (runs, batch, dimension) inputs."""
        if not self._stand_ins:
            return self._look_up(draw)

        by_seed: dict[int, Tensor] = {}  # Runs with one seed draw the same images.
        outputs = []
        for run, seed in enumerate(self._seeds):
            if seed not in by_seed:
                # Both domains are normalised together. Apart, the gap between them would vanish, and CMM needs it.
                together = torch.cat(self._look_up(draw.of_run(run)))
                by_seed[seed] = together.to(quickest_type(together.device))
            stand_in = self._stand_ins[run].train()
            outputs.append(stand_in(by_seed[seed]))

        domains = torch.stack(outputs).to(self._dtype).chunk(len(self._mappings), dim=1)
        return [mapping(features) for mapping, features in zip(self._mappings, domains, strict=True)]

    def of_the_target(self, rows: Tensor) -> Tensor:
        """A lone run's (rows, dimension) inputs for some target images, between steps."""
        _, target_batches = self._batches
        _, target_mapping = self._mappings
        features = target_batches(rows[None], torch.zeros_like(rows)[None])[0]
        if not self._stand_ins:
            return features
        stand_in = self._stand_ins[0].eval()
        return target_mapping(stand_in(features))

    def _look_up(self, draw: Draw) -> list[Tensor]:
        """Each used domain's features. They have been through its mapping, unless a stand-in is to come first."""
        drawn = [(draw.source, draw.source_views), (draw.target, draw.target_views)]
        return [batches(rows, views) for batches, (rows, views) in zip(self._batches, drawn, strict=False)]


def require_second_view(head: Head, task: Task) -> None:
    """Refuse a head that wants two views where nothing is augmented, since a loss between them would do nothing."""
    augments = head.settings.augment and task.source.can_augment and task.target.can_augment
    if augments or not head.second_view:
        return
    if task.latest is not None:
        head.findings.warnings.append("An update has one view of each image, so the second view was the first again.")
        return
    raise MethodError(
        f"{head.name} asks for a second view of each image, and there is only one. Leave the setting augment on, and "
        "give the images' folders, or stores that were extracted with `views=4`."
    )


def _batches_of(domain: Features, mapping: Mapping, augment: bool) -> Batches:
    if not isinstance(domain, StandInFeatures):
        return domain.batches(mapping, augment)
    cached = domain.cached.batches(lambda features: features, augment)  # The mapping comes after the stand-in.

    def with_new_views(rows: Tensor, views: Tensor) -> Tensor:
        """A backbone sees a new crop at every visit, and a stand-in would learn the few cached ones by heart.

        So each image is also moved by part of the difference between two views of the image before it in the batch.
        """
        features = cached(rows, views)
        differences = cached(rows, views + 1).sub_(features)
        return features.add_(differences.roll(1, dims=-2), alpha=BORROWED)

    return with_new_views if augment and domain.views > 1 else cached
