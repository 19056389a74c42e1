"""What speaks for and against an image's belonging to its closest class. All of it is free of the features' scale."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from ...core.linear import best_two, class_directions, place_in_class, thinned
from ..neighbour_graph import Placed
from ..refinement import best_rows, core_size, refine_in_target
from ..settings import AutoSettings

OF_THE_IMAGE = (
    "near_score",  # Its score for the class after a little smoothing,
    "wide_score",  # and after much.
    "own_score",  # Its unsmoothed score, relative to the best that the class finds.
    "lead",  # Over the runner-up.
    "source_cosine",  # To the class's nearest source images.
    "core_cosine",  # To the class's best matches in the target.
    "cohesion",  # How much of its length survives smoothing, which is little between clusters.
    "density",  # The mean cosine to its nearest neighbours.
    "agreement",  # Its cosine to its own wide smoothing.
    "near_cohesion",
    "refined_lead",
    "own_source_cosine",  # Unsmoothed, to the class's nearest source image.
)
OF_THE_TASK = (
    "log_images",
    "inverse_classes",
    "inverse_shots",
    "chance_spread",  # Of all unsmoothed scores, most of which are for wrong classes.
    "low_score",  # What the worst-matching tenth of the target stays under.
    "runner_up_score",  # What a wrong class reaches.
    "presence",  # How near the classes' best matches come, on average, to those of the best classes.
)
_EXEMPLARS, _NEAREST = 32, 3  # Source images kept of each class, and how many of them an image is compared with.
_BEST_FEW, _IMAGES_PER_BEST = 3, 300  # A class's best matches are a few, and more in a large target.
_IMAGES = 40, 500  # Beyond these sizes, a target's size tells nothing more.
_SAMPLE = 8192
_LEAST_LEVEL = 0.1  # No score is taken relative to less than this, which is chance.


@dataclass(frozen=True)
class Classes:
    """The source's classes as the target sees them. Weights are (dimension, classes)."""

    plain: Tensor
    refined: Tensor
    cores: Tensor  # (classes, dimension)
    levels: Tensor  # Each class's best unsmoothed scores in the target.
    exemplars: Tensor  # (classes, images, dimension), with zeros where a class has fewer.
    task: Tensor  # The values of OF_THE_TASK.

    @classmethod
    def fit(cls, source: Tensor, labels: Tensor, target: Placed, settings: AutoSettings) -> "Classes":
        plain, wide = class_directions(source, labels, settings.penalty), normalize(target.wide, dim=1)
        images, classes = len(wide), plain.shape[1]
        refined = refine_in_target(plain, wide) if settings.anchoring else plain
        cores = normalize(embedding_bag(best_rows(plain, wide, core_size(images, classes))[1], wide), dim=1)
        few = min(images, max(_BEST_FEW, images // _IMAGES_PER_BEST))
        levels, found = (best_rows(plain, rows, few)[0] for rows in (target.own, wide))
        clearest = found.topk(min(_BEST_FEW, classes)).values.mean().clamp_min(_LEAST_LEVEL)
        best, second, _ = best_two(wide, refined)
        task: dict[str, float | Tensor] = {
            "log_images": math.log(min(max(images, _IMAGES[0]), _IMAGES[1])),
            "inverse_classes": 1 / classes,
            "inverse_shots": min(1 / _NEAREST, classes / len(labels)),
            "chance_spread": (thinned(target.own, _SAMPLE) @ plain).std(),
            "low_score": best.quantile(0.1),
            "runner_up_score": second.quantile(0.7),
            "presence": (found / clearest).clamp(0, 1).mean(),
        }
        values = source.new_tensor([float(task[name]) for name in OF_THE_TASK])
        return cls(plain, refined, cores, levels.clamp_min(_LEAST_LEVEL), _exemplars(source, labels, classes), values)

    def evidence(self, images: Placed) -> tuple[Tensor, Tensor]:
        """Each image's (images, classes) scores, and its values of OF_THE_IMAGE and OF_THE_TASK for the best class."""
        near, wide = normalize(images.near, dim=1), normalize(images.wide, dim=1)
        fits = (near + wide) @ self.refined / 2
        closest, plain = fits.argmax(1), wide @ self.plain
        weights, exemplars = self.refined.T[closest], self.exemplars.index_select(0, closest)
        cosines, own_cosines = (torch.stack([near, images.own], 1) @ exemplars.mT).unbind(1)
        cosines = cosines.masked_fill(~self.exemplars.any(2)[closest], -torch.inf)
        nearest = cosines.topk(min(_NEAREST, cosines.shape[1])).values
        values = {
            "near_score": (near * weights).sum(1),
            "wide_score": (wide * weights).sum(1),
            "own_score": (images.own * self.plain.T[closest]).sum(1) / self.levels[closest],
            "lead": plain.gather(1, closest[:, None])[:, 0] - plain.scatter(1, closest[:, None], -1).amax(1),
            "source_cosine": nearest.masked_fill(nearest.isinf(), torch.nan).nanmean(1).nan_to_num(),
            "core_cosine": (wide * self.cores[closest]).sum(1),
            "cohesion": torch.linalg.vector_norm(images.wide, dim=1),
            "density": images.density[:, 0],
            "agreement": (images.own * wide).sum(1),
            "near_cohesion": torch.linalg.vector_norm(images.near, dim=1),
            "refined_lead": fits.topk(2).values.diff()[:, 0].abs(),
            "own_source_cosine": own_cosines.amax(1),
        }
        own = torch.stack([values[name] for name in OF_THE_IMAGE], 1)
        return fits, torch.cat([own, self.task.expand(len(own), -1)], 1)


def _exemplars(source: Tensor, labels: Tensor, classes: int) -> Tensor:
    place = place_in_class(labels)
    kept = place < _EXEMPLARS
    exemplars = source.new_zeros(classes, int(place[kept].max()) + 1, source.shape[1])
    exemplars[labels[kept], place[kept]] = source[kept]
    return exemplars
