"""The fixed map from a backbone's features to a network's input.

Features are reduced to principal directions of unit length, so that steps are cheap and the scale suits any backbone.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Task
from ..core.linear import balanced_weights, class_means, principal_directions, shrinking
from ..core.state import as_one_state, under
from ..core.training import Monitor
from .settings import GradientSettings

_SAMPLE = 2048  # Rows of each domain behind the directions. More would be slower, and fewer noisier.
_VIEWS = 4  # Views of each of those rows, which is as many as are extracted for MLNet.
_EMPHASIS = 0.25  # Each direction is multiplied by its singular value to this power.
_VIEW_WEIGHT = 10  # Views of one image differ far less than images of one class do.
_USUAL_SIGNAL = 0.6 / 20  # The squared length of a class's mean, over the number of classes, that the rates suit.
_LEAST_SQUARED_LENGTH = 0.1  # Of a class's mean. It bounds the heads' rate where the classes are hardly separate.


class Projection:
    """Maps features to a narrow input whose scale does not depend on the backbone. With no state it changes nothing.

    `head_rate` is the factor on the heads' learning rate that makes up for many or diffuse classes.
    """

    def __init__(self, state: dict[str, Tensor], head_rate: float = 1.0) -> None:
        self.state = state
        self.head_rate = head_rate

    @classmethod
    def fit(cls, task: Task, settings: GradientSettings) -> "Projection":
        if not settings.width:
            return cls({})

        # Both samples are (rows, views, dimension).
        views = _VIEWS if settings.augment else 1
        source_rows = task.source.spread(_SAMPLE)
        target_rows = task.target.spread(_SAMPLE)
        source = normalize(task.source.take_views(source_rows, views), dim=-1)
        target = normalize(task.target.take_views(target_rows, views), dim=-1)
        labels = task.labels[source_rows]

        source_centre, target_centre = _centres(source, labels, target, settings.own_centres)
        source = source - source_centre
        target = target - target_centre

        directions = _shared_directions(source, target, settings.directions(task.classes))
        source = normalize(source @ directions, dim=-1)
        target = normalize(target @ directions, dim=-1)

        compaction = shrinking(_nuisance_scatter(source, labels, task.classes, target), settings.compaction)
        source = normalize(source @ compaction, dim=-1)

        offset = settings.input_scale * settings.input_offset
        state = {
            "centre": target_centre,
            "source_centre": source_centre,
            "directions": directions @ compaction,
            "lengths": target_centre.new_tensor([settings.input_scale, offset]),
        }
        return cls(state, _head_rate(source, labels, task.classes))

    def kept_by(self, monitor: Monitor) -> "Projection":
        """This projection, or on resuming the one that training began with. Another GPU would fit it differently."""
        head_rate = torch.tensor(self.head_rate, dtype=torch.float64)
        state = monitor.fitted(as_one_state(projection=self.state) | {"head_rate": head_rate})
        return Projection(under("projection", state), float(state["head_rate"]))

    def dimension(self, of_features: int) -> int:
        """The width of the inputs, of which the last is the constant one."""
        if not self.state:
            return of_features
        return self.state["directions"].shape[1] + 1

    def of_source(self, features: Tensor) -> Tensor:
        return self._project(features, "source_centre")

    def __call__(self, features: Tensor) -> Tensor:
        """Map (..., dimension) features of the target."""
        return self._project(features, "centre")

    def _project(self, features: Tensor, centre: str) -> Tensor:
        if not self.state:
            return features
        scale, offset = self.state["lengths"]
        centred = normalize(features, dim=-1) - self.state[centre]
        reduced = normalize(centred @ self.state["directions"], dim=-1)
        constant = offset.expand_as(reduced[..., :1])
        return torch.cat([reduced * scale, constant], dim=-1)


def _centres(source: Tensor, labels: Tensor, target: Tensor, own_centres: bool) -> tuple[Tensor, Tensor]:
    """The source's centre, in which its classes weigh equally, and the target's. Or else, for both, their midpoint."""
    weights = normalize(balanced_weights(labels), p=1, dim=0)
    source_centre = weights @ source.mean(1)
    target_centre = target.mean((0, 1))
    if own_centres:
        return source_centre, target_centre
    midpoint = (source_centre + target_centre) / 2
    return midpoint, midpoint


def _shared_directions(source: Tensor, target: Tensor, count: int) -> Tensor:
    """The (dimension, at most `count`) principal directions of the plain views, in which the domains weigh equally."""
    plain_views = torch.cat([domain[:, 0] / len(domain) ** 0.5 for domain in (source, target)])
    directions, singular_values = principal_directions(plain_views, count)
    return directions * singular_values**_EMPHASIS


def _nuisance_scatter(source: Tensor, labels: Tensor, classes: int, target: Tensor) -> Tensor:
    """The (dimension, dimension) scatter within the source's classes, plus that between a target image's views."""
    means = class_means(source.mean(1), labels, classes)
    in_class = (source - means[labels, None]).flatten(0, 1)
    in_image = (target - target.mean(1, keepdim=True)).flatten(0, 1)
    class_scatter = in_class.T @ in_class / len(in_class)
    view_scatter = _VIEW_WEIGHT * in_image.T @ in_image / len(in_image)
    return class_scatter + view_scatter


def _head_rate(source: Tensor, labels: Tensor, classes: int) -> float:
    """A class's weights learn more slowly the more classes share a batch, and the shorter its mean is."""
    means = class_means(source.mean(1), labels, classes)
    squared_length = float(means[labels].square().sum(1).mean())
    signal = max(_LEAST_SQUARED_LENGTH, squared_length) / classes
    return max(1.0, _USUAL_SIGNAL / signal)
