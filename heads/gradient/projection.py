"""The fixed map from a backbone's features to a network's input. docs/methods.md gives the reasons."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Task
from ..core.linear import balanced_weights, class_means, principal_directions, shrinking
from ..core.training import Monitor, as_one_state, under
from .settings import GradientSettings

_SAMPLE, _VIEWS = 2048, 4  # Rows of each domain behind the directions, and views of each row.
_EMPHASIS = 0.25  # Each direction is multiplied by its singular value to this power.
_VIEW_WEIGHT = 10  # Views of one image differ far less than images of one class do.
_USUAL_SIGNAL = 0.6 / 20  # The squared length of a class's mean, over the number of classes, that the rates suit.


class Projection:
    """Features to a narrow input whose scale does not depend on the backbone. With no state it changes nothing.

    `head_rate` is the factor on the heads' learning rate that makes up for many or diffuse classes.
    """

    def __init__(self, state: dict[str, Tensor], head_rate: float = 1.0) -> None:
        self.state = state
        self.head_rate = head_rate

    @classmethod
    def fit(cls, task: Task, settings: GradientSettings) -> "Projection":
        if not settings.width:
            return cls({})
        rows = task.source.spread(_SAMPLE)
        views = _VIEWS if settings.augment else 1
        source = normalize(task.source.take_views(rows, views), dim=-1)
        target = normalize(task.target.take_views(task.target.spread(_SAMPLE), views), dim=-1)
        labels = task.labels[rows]
        source_centre = normalize(balanced_weights(labels), p=1, dim=0) @ source.mean(1)
        centre = target.mean((0, 1))
        if not settings.own_centres:
            source_centre = centre = (source_centre + centre) / 2
        source = source - source_centre
        target = target - centre
        plain = torch.cat([domain[:, 0] / len(domain) ** 0.5 for domain in (source, target)])
        directions, values = principal_directions(plain, settings.directions(task.classes))
        directions = directions * values**_EMPHASIS
        source, target = (normalize(domain @ directions, dim=-1) for domain in (source, target))
        in_class = (source - class_means(source.mean(1), labels, task.classes)[labels, None]).flatten(0, 1)
        in_image = (target - target.mean(1, keepdim=True)).flatten(0, 1)
        scatter = in_class.T @ in_class / len(in_class) + _VIEW_WEIGHT * in_image.T @ in_image / len(in_image)
        shrink = shrinking(scatter, settings.compaction)
        means = class_means(normalize(source @ shrink, dim=-1).mean(1), labels, task.classes)[labels]
        signal = max(0.1, float(means.square().sum(1).mean())) / task.classes
        lengths = centre.new_tensor([settings.input_scale, settings.input_scale * settings.input_offset])
        directions = directions @ shrink
        state = {"centre": centre, "source_centre": source_centre, "directions": directions, "lengths": lengths}
        return cls(state, max(1.0, _USUAL_SIGNAL / signal))

    def kept_by(self, monitor: Monitor) -> "Projection":
        """This one, or on resuming the one that training began with: another card would fit a slightly other one."""
        head_rate = torch.tensor(self.head_rate, dtype=torch.float64)
        state = monitor.fitted(as_one_state(projection=self.state) | {"head_rate": head_rate})
        return Projection(under("projection", state), float(state["head_rate"]))

    def dimension(self, of_features: int) -> int:
        return self.state["directions"].shape[1] + 1 if self.state else of_features

    def of_source(self, features: Tensor) -> Tensor:
        return self(features, "source_centre")

    def __call__(self, features: Tensor, centre: str = "centre") -> Tensor:
        if not self.state:
            return features
        scale, offset = self.state["lengths"]
        reduced = normalize((normalize(features, dim=-1) - self.state[centre]) @ self.state["directions"], dim=-1)
        return torch.cat([reduced * scale, offset.expand_as(reduced[..., :1])], dim=-1)
