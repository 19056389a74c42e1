"""The default method: an image is known if it matches a class nearly as well as the target's good matches do.

It takes no gradient steps, and need not be told whether the target has unknowns.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Features, MappedFeatures, Task
from ..core.head import SCORED_TOGETHER, Head, in_one_shape, small_blocks
from ..core.linear import best_two, class_directions, find_rows
from ..core.scores import Scores
from ..core.training import Monitor, as_one_state, under
from ..core.words import SAMPLE
from .calibration import Calibration, clues
from .expectation import expected_threshold
from .familiarity import Familiarity, held_out_levels
from .gates import Gates, as_tensors, fitted_weights
from .matches import Matches
from .neighbour_graph import LEAST_NEIGHBOURS, NeighbourGraph, Smoothed
from .settings import AutoSettings
from .sightings import drawn, fair_weights, same_sighting, sightings
from .space import Inputs, Sample, Space
from .text import TextEvidence, fitted_slopes
from .warnings import FAR_APART, LOOK_ALIKES, against_expectation, unknown_range, warnings_for

NEAR = 0.55  # The clear level from which two domains match well.
_VOTERS = 5  # The nearest neighbours whose class is compared with an image's own.
_AGREEING = 0.4  # Where neighbours agree less than this, above chance, they are of other classes and smooth less.
_SPARSE = 0.3  # The quantile of the density below which an image is drawn less to its neighbours.
_STEEPNESS = 3  # A strictness of 0.6 in place of 0.5 asks for about three times the odds.
_ROUNDING = 0.005  # Features in half precision move a row by less than this.
_BLOCK = 2048
_SEARCHED_TOGETHER = 256  # Small blocks.


class Auto(Head[AutoSettings]):
    """`task_values` are the domains' gap, one over the number of classes, the smoothing, and a usual density."""

    name = "auto"
    version = 4
    Settings = AutoSettings
    reads_words = True
    text: TextEvidence | None

    def __init__(self, settings: AutoSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.weigh_by(fitted_weights())
        self.slopes = fitted_slopes()

    def weigh_by(self, weights: dict[str, Any]) -> None:
        self.gates = Gates(**as_tensors(weights["gates"], self.device))
        self.calibration = Calibration(**as_tensors(weights["calibration"], self.device))

    @classmethod
    def reads_middle(cls, settings: AutoSettings) -> bool:
        return settings.middle > 0

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        anchor_of, detail = self.fit_evidence(task)
        anchors = self.graph.anchors
        blocks = torch.arange(len(anchors.plain), device=self.device).split(_BLOCK)
        of_anchors = Scores.gather(((rows, self._scores(anchors[rows])) for rows in blocks), len(anchors.plain))
        scores = replace(of_anchors[anchor_of], detail=detail)
        self.threshold, as_expected = self._threshold(scores.unknown_score)

        typical = of_anchors[self._typical]
        unknown = typical.unknown_score > self.threshold
        in_doubt = None
        if typical.chance_of_being_right(unknown).mean() < self.calibration.doubtful:
            in_doubt = LOOK_ALIKES if self.matches.clear_level >= NEAR else FAR_APART
        self.findings.unknown_range = unknown_range(scores.unknown_score)
        self.findings.warnings = warnings_for(in_doubt, float(unknown.float().mean()), len(anchors.plain))
        if not as_expected:
            rejected = float((scores.unknown_score > self.threshold).float().mean())
            self.findings.warnings.append(against_expectation(self.settings.expect_unknown, rejected))
        return scores

    def threshold_for(self, unknown_score: Tensor) -> float:
        return self._threshold(unknown_score)[0]

    def _threshold(self, unknown_score: Tensor) -> tuple[float, bool]:
        lenient = (1 - self.settings.strictness) ** _STEEPNESS
        threshold = lenient / (lenient + self.settings.strictness**_STEEPNESS)
        return expected_threshold(unknown_score, threshold, self.settings.expect_unknown)

    def fit_evidence(self, task: Task) -> tuple[Tensor, Tensor]:
        """Fit all that `evidence` needs. Returns each target image's anchor, one for each sighting, and its detail."""
        settings = self.settings
        sample = Sample.of(task)
        parts = task.source.parts or [(task.source.dimension - task.source.middle, task.source.middle)]
        self.inputs = Inputs.fit(sample, parts, settings.middle)
        sample = replace(sample, source=self.inputs(sample.source), target=self.inputs(sample.target))
        as_a_frame, in_a_crowd = fair_weights(sample.source, sample.labels, sample.target)
        sample = replace(sample, weights=as_a_frame * in_a_crowd)
        scaled = replace(task, source=MappedFeatures(task.source, self.inputs))
        scaled = replace(scaled, target=MappedFeatures(task.target, self.inputs))
        self.space, source, rows, row_of = Space.fit(
            scaled, sample, settings, self.search, Sample.centres, LEAST_NEIGHBOURS
        )

        classifier = class_directions(source, task.labels, settings.penalty)
        same = same_sighting(source, task.labels)
        anchor_of, smoothing = self._fit_graph(rows, classifier, same)
        detail = _detail(rows, self.graph.anchors.plain[anchor_of])[row_of]
        anchor_of = anchor_of[row_of]
        self._typical = self._without_crowds(sample, in_a_crowd)
        typical = self.graph.anchors[self._typical]
        usual_density = max(0.01, float(typical.density.quantile(_SPARSE)))
        self.task_values = classifier.new_tensor([sample.gap(), 1 / task.classes, smoothing, usual_density])
        smoothed = self.embedding(typical)
        self.matches = Matches.fit(classifier, smoothed, settings)
        held_out = self._held_out_levels(sample, same)
        self.familiarity = Familiarity.fit(source, task.labels, typical.plain, smoothed, held_out)

        self.text = None
        if task.words and settings.text:
            rows = task.target.spread(SAMPLE)
            self.text = TextEvidence.fit(task, rows, self.embedding(self.graph.anchors[anchor_of[rows]]), self.slopes)
        return anchor_of, detail

    def _fit_graph(self, rows: Tensor, classifier: Tensor, same: float) -> tuple[Tensor, float]:
        """Returns each row's anchor, and the smoothing."""
        settings = self.settings
        cosines, nearest = self.search.graph(rows, settings.neighbours)
        kept, anchor_of = sightings(rows, cosines, same, self.search)
        if len(kept) < len(rows):
            rows = rows[kept]
            cosines, nearest = self.search.graph(rows, settings.neighbours)
        agreement = _agreement(best_two(rows, classifier)[2], nearest[:, :_VOTERS])
        smoothing = settings.smoothing * min(1, max(0, agreement / _AGREEING))
        self.graph = NeighbourGraph.fit(rows, cosines, nearest, settings, smoothing, same)
        return anchor_of, smoothing

    def _without_crowds(self, sample: Sample, in_a_crowd: Tensor) -> Tensor | slice:
        """The anchors by which the levels are set. Each weighs what the nearest row of the sample does."""
        if in_a_crowd.min() == 1:
            return slice(None)
        nearest = self.search.nearest(self.graph.anchors.plain, self.space.project(sample.target), 1)[1][:, 0]
        return drawn(in_a_crowd[nearest] / in_a_crowd[nearest].max())

    def _held_out_levels(self, sample: Sample, same: float) -> tuple[float, float]:
        """A frame is not held out while its burst stays in."""
        rows = self.space.project(sample.source, of_source=True)
        kept = sightings(rows, self.search.graph(rows, 1)[0], same, self.search)[0]
        return held_out_levels(rows[kept], sample.labels[kept], self.settings.penalty)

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

    def class_evidence(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For embedded images: their (images, classes) scores, what `Matches` measures, and text's evidence."""
        if not self.text:
            return *self.matches.measure(rows), rows.new_zeros(len(rows), 2)
        cosines = self.text.cosines(rows)
        fits, measured = self.matches.measure(rows, self.text.for_classes(cosines))
        return fits, measured, self.text.evidence(cosines, fits.argmax(1))

    def evidence(self, images: Smoothed) -> tuple[Tensor, Tensor, Tensor]:
        """Each image's (images, classes) scores, its values of the gates' EVIDENCE, and text's evidence."""
        rows = self.embedding(images)
        fits, measured, from_text = self.class_evidence(rows)
        own_score = (images.plain * self.matches.plain.T[fits.argmax(1)]).sum(1)
        of_the_task = self.task_values[:2].expand(len(fits), -1)
        familiarity = self.familiarity.measure(rows, own_score)
        columns = [measured, of_the_task, familiarity, of_the_task[:, :1].sqrt()]
        return fits, torch.cat(columns, 1), from_text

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
            numbers = list[Tensor]()
            count = 0
            for rows, block in islice(blocks, _SEARCHED_TOGETHER):
                buffer[count : count + len(rows)] = in_one_shape(self.project, block)
                numbers.append(rows)
                count += len(rows)
            if not count:
                return
            tables = buffer[:count], *self._nearest_anchors_of_many(buffer[:count], features.rows)
            sizes = list(map(len, numbers))
            for rows, *parts in zip(numbers, *(table.split(sizes) for table in tables), strict=True):
                yield rows, in_one_shape(self._score_among, *parts)

    def _nearest_anchors_of_many(self, rows: Tensor, in_all: int) -> tuple[Tensor, Tensor]:
        """An image that is an anchor itself needs no search, so the head's own target is scored quickly."""
        anchors = self.graph.anchors.plain
        count = min(self.settings.neighbours, len(anchors))
        nearest = find_rows(rows, anchors)[:, None].repeat(1, count)
        cosines = torch.ones_like(nearest, dtype=rows.dtype)
        if (new := (nearest < 0).any(1)).any():
            cosines[new], nearest[new] = self._nearest_anchors(rows[new], in_all)
        return cosines, nearest

    def _nearest_anchors(self, rows: Tensor, in_all: int = 0) -> tuple[Tensor, Tensor]:
        anchors = self.graph.anchors.plain
        nearest = self.search.among(rows, anchors, self.settings.neighbours, in_all)[1]
        # Worked out again row by row, because a search rounds differently with the number of its queries.
        blocks = zip(rows.split(_BLOCK), nearest.split(_BLOCK), strict=True)
        return torch.cat([(anchors[places] * block[:, None]).sum(2) for block, places in blocks]), nearest

    def _score_among(self, rows: Tensor, cosines: Tensor, nearest: Tensor) -> Scores:
        images = self.graph.smooth(rows, cosines, nearest, self.settings, self.smoothing)
        return replace(self._scores(images), detail=_detail(rows, images.plain))

    def _scores(self, images: Smoothed) -> Scores:
        fits, odds = self.judge(images)
        clear_level, _, spread = self.matches.levels
        unknown, logits = self.calibration(fits / clear_level, clues(odds, clear_level, spread, self.task_values[0]))
        scores = Scores.of(logits, (-odds).sigmoid(), self.embedding(images))
        return replace(scores, unknown_chance=unknown.sigmoid(), unsmoothed=images.plain.half())  # To save memory.

    def state(self) -> dict[str, Tensor]:
        """With the fitted weights, so that a stored run keeps its predictions when they are fitted again."""
        graph = self.graph
        state = {"reach": graph.reach, "self_weight": graph.self_weight, "same": graph.same}
        state |= as_one_state(inputs=self.inputs, space=self.space, anchors=graph.anchors, matches=self.matches)
        state |= as_one_state(familiarity=self.familiarity, gates=self.gates, calibration=self.calibration)
        return state | as_one_state(text=self.text) | {"task_values": self.task_values}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.inputs = Inputs(**under("inputs", state))
        self.space = Space(**under("space", state))
        anchors = Smoothed(**under("anchors", state))
        self.graph = NeighbourGraph(anchors, state["reach"], state["self_weight"], state["same"])
        self.matches = Matches(**under("matches", state))
        self.familiarity = Familiarity(**under("familiarity", state))
        self.gates = Gates(**under("gates", state))
        self.calibration = Calibration(**under("calibration", state))
        self.task_values = state["task_values"]
        self.text = TextEvidence(**saved) if (saved := under("text", state)) else None


def _detail(rows: Tensor, of_their_anchors: Tensor) -> Tensor:
    """What sets each frame apart from its anchor. It fades out where only rounding does."""
    difference = rows - of_their_anchors
    length = torch.linalg.vector_norm(difference, dim=1, keepdim=True)
    return (difference * (length / _ROUNDING - 1).clamp(0, 1)).half()


def _agreement(closest: Tensor, neighbours: Tensor) -> float:
    """Cohen's kappa between each image's closest class and its neighbours'."""
    chance = float((torch.bincount(closest) / len(closest)).square().sum())
    if chance > 1 - 1e-6:
        return 1.0
    return (float((closest[neighbours] == closest[:, None]).float().mean()) - chance) / (1 - chance)
