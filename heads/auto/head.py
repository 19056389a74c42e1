"""The default method: an image is known if it matches a class nearly as well as the target's good matches do.

It takes no gradient steps, and need not be told whether the target has unknowns.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Features, MappedFeatures, Task
from ..core.head import SCORED_TOGETHER, Head, in_one_shape, small_blocks
from ..core.linear import balanced_weights, best_two, class_directions
from ..core.scores import Scores, runner_up
from ..core.training import Monitor, as_one_state, under
from ..core.words import SAMPLE
from .expectation import expected_threshold
from .gates import Gates
from .matches import Matches
from .neighbour_graph import LEAST_NEIGHBOURS, NeighbourGraph, Smoothed
from .settings import AutoSettings
from .space import Inputs, Sample, Space
from .text import TextEvidence, fitted_slopes
from .warnings import against_expectation, unknown_range, warnings_for

TEMPERATURE = 0.1  # Of the softmax behind `confidence`. Scores are cosines, and classes differ by a few tenths.
_VOTERS = 5  # The nearest neighbours whose class is compared with an image's own.
_AGREEING = 0.4  # Where neighbours agree less than this, above chance, they are of other classes and smooth less.
_SPARSE = 0.3  # The quantile of the density below which an image is drawn less to its neighbours.
_STEEPNESS = 3  # A strictness of 0.6 in place of 0.5 asks for about three times the odds.
_BLOCK = 2048
_SEARCHED_TOGETHER = 256  # Small blocks.


class Auto(Head[AutoSettings]):
    """`task_values` are the domains' gap, one over the number of classes, the smoothing, and a usual density."""

    name = "auto"
    version = 3
    Settings = AutoSettings
    reads_words = True
    text: TextEvidence | None

    def __init__(self, settings: AutoSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.gates = Gates.fitted(device)
        self.slopes = fitted_slopes()

    @classmethod
    def reads_middle(cls, settings: AutoSettings) -> bool:
        return settings.middle > 0

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        anchor_of = self.fit_evidence(task)
        anchors = self.graph.anchors
        blocks = torch.arange(len(anchor_of), device=self.device).split(_BLOCK)
        scores = Scores.gather(((rows, self._scores(anchors[anchor_of[rows]])) for rows in blocks), len(anchor_of))

        lenient = (1 - self.settings.strictness) ** _STEEPNESS
        threshold = lenient / (lenient + self.settings.strictness**_STEEPNESS)
        expected = self.settings.expect_unknown
        self.threshold, as_expected = expected_threshold(scores.unknown_score, threshold, expected)

        rejected = float((scores.unknown_score > self.threshold).float().mean())
        far_apart = self.matches.clear_level < float(self.gates.far)
        self.findings.unknown_range = unknown_range(scores.unknown_score)
        self.findings.warnings = warnings_for(far_apart, rejected, len(anchors.plain))
        if not as_expected:
            self.findings.warnings.append(against_expectation(expected, rejected))
        return scores

    def fit_evidence(self, task: Task) -> Tensor:
        """Fit all that `evidence` needs, and return each target image's anchor."""
        settings = self.settings
        sample = Sample.of(task)
        parts = task.source.parts or [(task.source.dimension - task.source.middle, task.source.middle)]
        self.inputs = Inputs.fit(sample, parts, settings.middle)
        sample = replace(sample, source=self.inputs(sample.source), target=self.inputs(sample.target))
        scaled = replace(task, source=MappedFeatures(task.source, self.inputs))
        scaled = replace(scaled, target=MappedFeatures(task.target, self.inputs))
        self.space, source, anchors, anchor_of = Space.fit(
            scaled, sample, settings, self.search, domain_centres, LEAST_NEIGHBOURS
        )

        classifier = class_directions(source, task.labels, settings.penalty)
        cosines, nearest = self.search.graph(anchors, settings.neighbours)
        agreement = _agreement(best_two(anchors, classifier)[2], nearest[:, :_VOTERS])
        smoothing = settings.smoothing * min(1, max(0, agreement / _AGREEING))
        self.graph = NeighbourGraph.fit(anchors, cosines, nearest, settings, smoothing)
        usual_density = max(0.01, float(self.graph.anchors.density.quantile(_SPARSE)))
        self.task_values = classifier.new_tensor([_gap(sample), 1 / task.classes, smoothing, usual_density])
        self.matches = Matches.fit(classifier, self.embedding(self.graph.anchors), settings)

        self.text = None
        if task.words and settings.text:
            rows = task.target.spread(SAMPLE)
            self.text = TextEvidence.fit(task, rows, self.embedding(self.graph.anchors[anchor_of[rows]]), self.slopes)
        return anchor_of

    @property
    def smoothing(self) -> float:
        return float(self.task_values[2])

    def project(self, features: Tensor, of_source: bool = False) -> Tensor:
        return self.space.project(self.inputs(features), of_source)

    def embed_source(self, features: Tensor) -> Tensor:
        return self.project(features, of_source=True)

    def embedding(self, images: Smoothed) -> Tensor:
        """The smoothed images. One that is far from its neighbours keeps to itself, or a rare unknown would be lost."""
        belonging = (images.density / self.task_values[3]).clamp(0, 1).square()
        return normalize(images.plain.lerp(images.blend, belonging), dim=1)

    def evidence(self, images: Smoothed) -> tuple[Tensor, Tensor, Tensor]:
        """Each image's (images, classes) scores, its values of the gates' EVIDENCE, and text's evidence."""
        rows = self.embedding(images)
        if self.text:
            cosines = self.text.cosines(rows)
            fits, measured = self.matches.measure(rows, self.text.for_classes(cosines))
            from_text = self.text.evidence(cosines, fits.argmax(1))
        else:
            fits, measured = self.matches.measure(rows)
            from_text = rows.new_zeros(len(rows), 2)
        return fits, torch.cat([measured, self.task_values[:2].expand(len(fits), -1)], 1), from_text

    def judge(self, images: Smoothed) -> tuple[Tensor, Tensor]:
        """Each image's (images, classes) scores, and the log-odds that it is of its best class and not unknown."""
        fits, evidence, from_text = self.evidence(images)
        return fits, self.gates(evidence) + ((from_text * self.text.slopes).sum(1) if self.text else 0)

    def score(self, features: Tensor) -> Scores:
        rows = self.project(features)
        return self._score_among(rows, *self._nearest_anchors(rows))

    def score_parts(self, features: Features) -> Iterator[tuple[Tensor, Scores]]:
        """As `score` block by block, but many images are searched at once, which an index does far more quickly."""
        if type(self).score is not Auto.score:  # A subclass's `score` must not be gone round.
            yield from super().score_parts(features)
            return
        blocks = small_blocks(features)
        # One buffer, since small results that were kept apart would fragment the heap.
        size = min(features.rows, _SEARCHED_TOGETHER * SCORED_TOGETHER)
        buffer = torch.empty(size, self.space.compaction.shape[1], device=self.device)
        while True:
            numbers, count = list[Tensor](), 0
            for rows, block in islice(blocks, _SEARCHED_TOGETHER):
                buffer[count : count + len(rows)] = in_one_shape(self.project, block)
                numbers.append(rows)
                count += len(rows)
            if not count:
                return
            tables = buffer[:count], *self._nearest_anchors(buffer[:count], features.rows)
            sizes = list(map(len, numbers))
            for rows, *parts in zip(numbers, *(table.split(sizes) for table in tables), strict=True):
                yield rows, in_one_shape(self._score_among, *parts)

    def _nearest_anchors(self, rows: Tensor, in_all: int = 0) -> tuple[Tensor, Tensor]:
        anchors = self.graph.anchors.plain
        nearest = self.search.among(rows, anchors, self.settings.neighbours, in_all)[1]
        # Worked out again row by row, because a search rounds differently with the number of its queries.
        blocks = zip(rows.split(_BLOCK), nearest.split(_BLOCK), strict=True)
        return torch.cat([(anchors[places] * block[:, None]).sum(2) for block, places in blocks]), nearest

    def _score_among(self, rows: Tensor, cosines: Tensor, nearest: Tensor) -> Scores:
        return self._scores(self.graph.smooth(rows, cosines, nearest, self.settings, self.smoothing))

    def _scores(self, images: Smoothed) -> Scores:
        fits, odds = self.judge(images)
        closest = fits.argmax(1)
        return Scores(
            closest=closest,
            unknown_score=(-odds).sigmoid(),
            confidence=(fits / TEMPERATURE).softmax(1).amax(1),
            embedding=self.embedding(images),
            runner_up=runner_up(fits, closest),
            unsmoothed=images.plain.half(),  # To save memory.
        )

    def state(self) -> dict[str, Tensor]:
        """With the gates, so that a stored run keeps its predictions when they are fitted again."""
        state = {"reach": self.graph.reach, "self_weight": self.graph.self_weight, "task_values": self.task_values}
        state |= as_one_state(inputs=self.inputs, space=self.space, anchors=self.graph.anchors)
        return state | as_one_state(matches=self.matches, gates=self.gates, text=self.text)

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.inputs = Inputs(**under("inputs", state))
        self.space = Space(**under("space", state))
        self.graph = NeighbourGraph(Smoothed(**under("anchors", state)), state["reach"], state["self_weight"])
        self.matches = Matches(**under("matches", state))
        self.gates = Gates(**under("gates", state))
        self.task_values = state["task_values"]
        self.text = TextEvidence(**saved) if (saved := under("text", state)) else None


def domain_centres(source: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return normalize(balanced_weights(labels), p=1, dim=0) @ source, target.mean(0)


def _gap(sample: Sample) -> float:
    """The distance between the domains' centres, in units of their spread, and at most 1."""
    ours, theirs = domain_centres(sample.source, sample.labels, sample.target)
    spread = (sample.source - ours).square().sum(1).mean() + (sample.target - theirs).square().sum(1).mean()
    return min(1.0, (float((ours - theirs).square().sum()) / max(float(spread), 1e-12)) ** 0.5)


def _agreement(closest: Tensor, neighbours: Tensor) -> float:
    """Cohen's kappa between each image's closest class and its neighbours'."""
    chance = float((torch.bincount(closest) / len(closest)).square().sum())
    if chance > 1 - 1e-6:
        return 1.0
    return (float((closest[neighbours] == closest[:, None]).float().mean()) - chance) / (1 - chance)
