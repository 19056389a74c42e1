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

BORROWED = 0.6  # Of the difference between two views. docs/accuracy.md says how it was chosen.


class TrainingBatches:
    """`mappings` are the fixed maps from the source's features to a network's input, and the target's if it is used.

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
        drawn = [(draw.source, draw.source_views), (draw.target, draw.target_views)]
        domains = list(zip(self._batches, drawn, strict=False))
        if not self._stand_ins:
            return [batches(rows, views) for batches, (rows, views) in domains]

        by_seed: dict[int, Tensor] = {}  # Runs with one seed draw the same images.
        outputs = []
        for run, seed in enumerate(self._seeds):
            if seed not in by_seed:
                # Both domains are normalised together. Apart, the gap between them would vanish, and CMM needs it.
                together = torch.cat([batches(rows[run], views[run]) for batches, (rows, views) in domains])
                by_seed[seed] = together.to(quickest_type(together.device))
            outputs.append(self._stand_ins[run].train()(by_seed[seed]))
        features = torch.stack(outputs).to(self._dtype).chunk(len(domains), dim=1)
        return [mapping(of_a_domain) for mapping, of_a_domain in zip(self._mappings, features, strict=True)]

    def of_the_target(self, rows: Tensor) -> Tensor:
        """A lone run's (rows, dimension) inputs for some target images, between steps."""
        inputs = self._batches[1](rows[None], torch.zeros_like(rows)[None])[0]
        return self._mappings[1](self._stand_ins[0].eval()(inputs)) if self._stand_ins else inputs


def require_second_view(head: Head, task: Task) -> None:
    """Without augmentation both views would be the same, and a loss between them would do nothing."""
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
