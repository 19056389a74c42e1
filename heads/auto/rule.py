"""The default rule: an image is known if it matches a class nearly as well as the target's good matches do."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import MappedFeatures, Task
from ..core.linear import balanced_weights, best_two, class_directions
from ..core.scores import Scores
from ..core.training import Monitor, under
from ..core.words import SAMPLE
from . import warnings as doubts
from .anchored import AnchoredRule
from .expectation import expected_threshold
from .gates import Gates
from .inputs import Inputs
from .matches import Matches
from .neighbour_graph import LEAST_NEIGHBOURS, Placed, Surroundings
from .reading import Reading, fitted_slopes
from .settings import AutoSettings
from .space import Sample, Space

_VOTERS = 5  # The nearest neighbours whose class is compared with an image's own.
_AGREEING = 0.4  # Where neighbours agree less than this, above chance, they are of other classes and smooth less.
_SPARSE = 0.3  # The quantile of the density below which an image is drawn less to its neighbours.


class RelativeRule(AnchoredRule):
    """`task_values` are the domains' gap, one over the number of classes, the smoothing, and a usual density."""

    reading: Reading | None

    def __init__(self, settings: AutoSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.gates, self.slopes = Gates.fitted(device), fitted_slopes()

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        scores = self.score_target(self.survey(task))
        unknown, expected = scores.unknown_score, self.settings.expect_unknown
        self.threshold, as_expected = expected_threshold(unknown, self.threshold, expected)
        rejected, unclear = (
            float((unknown > self.threshold).float().mean()),
            self.matches.clear_level < float(self.gates.far),
        )
        self.findings.unknown_range = doubts.unknown_range(unknown, *doubts.SURELY)
        self.findings.warnings = doubts.warnings_for(unclear, rejected, len(self.surroundings.anchors.own))
        if not as_expected:
            self.findings.warnings.append(doubts.against_expectation(expected, rejected))
        return scores

    def survey(self, task: Task) -> Tensor:
        """Fit all that the evidence needs, and return each target image's anchor."""
        settings, sample = self.settings, Sample.of(task)
        parts = task.source.parts or [(task.source.dimension - task.source.middle, task.source.middle)]
        self.inputs = Inputs.fit(sample, parts, settings.middle)
        sample = replace(sample, source=self.inputs(sample.source), target=self.inputs(sample.target))
        gap, (source, target) = _gap(sample), (MappedFeatures(part, self.inputs) for part in (task.source, task.target))
        self.space, rows, anchors, anchor_of = Space.fit(
            replace(task, source=source, target=target), sample, settings, self.search, _centres, LEAST_NEIGHBOURS
        )
        plain = class_directions(rows, task.labels, settings.penalty)
        cosines, found = self.search.graph(anchors, settings.neighbours)
        agreement = _agreement(best_two(anchors, plain)[2], found[:, :_VOTERS])
        smoothing = settings.smoothing * min(1, max(0, agreement / _AGREEING))
        self.surroundings = Surroundings.fit(anchors, cosines, found, settings, smoothing)
        usual = max(0.01, float(self.surroundings.anchors.density.quantile(_SPARSE)))
        self.task_values = plain.new_tensor([gap, 1 / task.classes, smoothing, usual])
        self.matches = Matches.fit(plain, self.embedding(self.surroundings.anchors), settings)
        self.reading = None
        if task.words and settings.text:
            some = task.target.spread(SAMPLE)
            placed = self.embedding(self.surroundings.anchors[anchor_of[some]])
            self.reading = Reading.fit(task, some, placed, self.slopes)
        return anchor_of

    @property
    def smoothing(self) -> float:
        return float(self.task_values[2])

    def project(self, features: Tensor, of_source: bool = False) -> Tensor:
        return super().project(self.inputs(features), of_source)

    def evidence(self, images: Placed) -> tuple[Tensor, Tensor, Tensor]:
        """Each image's (images, classes) scores, its values of the gates' EVIDENCE, and text's evidence."""
        rows = self.embedding(images)
        if self.reading:
            cosines = self.reading.cosines(rows)
            fits, measured = self.matches.measure(rows, self.reading.for_classes(cosines))
            read = self.reading.evidence(cosines, fits.argmax(1))
        else:
            (fits, measured), read = self.matches.measure(rows), rows.new_zeros(len(rows), 2)
        return fits, torch.cat([measured, self.task_values[:2].expand(len(fits), -1)], 1), read

    def embedding(self, images: Placed) -> Tensor:
        """The smoothed images. One that is far from its neighbours keeps to itself, or a rare unknown would be lost."""
        belonging = (images.density / self.task_values[3]).clamp(0, 1).square()
        return normalize(images.own.lerp(images.blend, belonging), dim=1)

    def judge(self, images: Placed) -> tuple[Tensor, Tensor]:
        fits, evidence, read = self.evidence(images)
        return fits, self.gates(evidence) + ((read * self.reading.slopes).sum(1) if self.reading else 0)

    def state(self) -> dict[str, Tensor]:
        """With the gates, so that a stored run keeps its predictions when a release fits them again."""
        state = self.state_with(inputs=self.inputs, matches=self.matches, gates=self.gates, reading=self.reading)
        return state | {"task_values": self.task_values}

    def load_state(self, state: dict[str, Tensor]) -> None:
        super().load_state(state)
        self.inputs, self.matches = Inputs(**under("inputs", state)), Matches(**under("matches", state))
        self.gates, self.task_values = Gates(**under("gates", state)), state["task_values"]
        self.reading = Reading(**saved) if (saved := under("reading", state)) else None


def _centres(source: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return normalize(balanced_weights(labels), p=1, dim=0) @ source, target.mean(0)


def _gap(sample: Sample) -> float:
    """The distance between the domains' centres, in units of their spread, and at most 1."""
    ours, theirs = _centres(sample.source, sample.labels, sample.target)
    spread = sum(
        (rows - centre).square().sum(1).mean() for rows, centre in ((sample.source, ours), (sample.target, theirs))
    )
    return min(1.0, (float((ours - theirs).square().sum()) / max(float(spread), 1e-12)) ** 0.5)


def _agreement(closest: Tensor, neighbours: Tensor) -> float:
    """Cohen's kappa between each image's closest class and its neighbours'."""
    chance = float((torch.bincount(closest) / len(closest)).square().sum())
    if chance > 1 - 1e-6:
        return 1.0
    return (float((closest[neighbours] == closest[:, None]).float().mean()) - chance) / (1 - chance)
