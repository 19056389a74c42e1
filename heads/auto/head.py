"""The default method: an image is known if it matches a class nearly as well as the target's good matches do.

It takes no gradient steps, and need not be told whether the target has unknowns. The fitted target's images, one for
each burst, are kept as anchors, and a new image is scored where it lies among them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Features, MappedFeatures, Task
from ..core.head import SCORED_TOGETHER, Head, in_one_shape, small_blocks
from ..core.linear import best_two, class_directions, find_rows
from ..core.scores import Scores
from ..core.state import as_one_state, under
from ..core.training import Monitor
from ..core.words import SAMPLE
from .balancing import systematic_sample, target_weights
from .bursts import detail_of, merge_bursts, same_burst_cosine
from .calibration import Calibration, clues
from .expectation import expected_threshold
from .familiarity import Familiarity, HeldOut, held_out_levels
from .gates import Evidence, Gates, as_tensors, fitted_weights
from .inputs import Inputs
from .matches import Match, Matches
from .neighbour_graph import LEAST_NEIGHBOURS, NeighbourGraph, Smoothed
from .settings import AutoSettings
from .space import Sample, Space
from .text import TextEvidence, fitted_slopes
from .warnings import FAR_APART, LOOK_ALIKES, against_expectation, unknown_range, warnings_for

NEAR = 0.55  # The clear level from which two domains match well.
_COMPARED_NEIGHBOURS = 5  # The nearest neighbours whose class is compared with an image's own.
_AGREEING = 0.4  # Where neighbours agree less than this, above chance, they are of other classes and smooth less.
_SPARSE_QUANTILE = 0.3  # Of the anchors' density. Below it, an image is drawn less to its neighbours.
_LEAST_DENSITY = 0.01  # Densities are divided by the usual one, which must therefore be positive.
_STEEPNESS = 3  # A strictness of 0.6 in place of 0.5 asks for about three times the odds.
_BLOCK = 2048  # Images whose intermediate values are held at once.
_BLOCKS_PER_SEARCH = 256  # Of SCORED_TOGETHER images each. An index is the quicker the more queries it gets at once.


class TaskValues(NamedTuple):
    """What the head measured of the task as a whole. They are stored as one tensor, in this order."""

    domain_gap: Tensor
    inverse_classes: Tensor  # One over the number of classes.
    smoothing: Tensor  # The share of a smoothed image that comes from its neighbours.
    usual_density: Tensor


class Auto(Head[AutoSettings]):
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
        """Use these fitted weights, which have the form of gates.json."""
        self.gates = Gates(**as_tensors(weights["gates"], self.device))
        self.calibration = Calibration(**as_tensors(weights["calibration"], self.device))

    @classmethod
    def reads_middle(cls, settings: AutoSettings) -> bool:
        return settings.middle > 0

    # Fitting

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        anchor_of, detail = self.fit_evidence(task)
        anchor_scores = self._score_anchors()
        scores = replace(anchor_scores[anchor_of], detail=detail)
        self.threshold, as_expected = self._threshold(scores.unknown_score)

        self.findings.unknown_range = unknown_range(scores.unknown_score)
        self.findings.warnings = self._warnings(anchor_scores)
        if not as_expected:
            rejected = float((scores.unknown_score > self.threshold).float().mean())
            self.findings.warnings.append(against_expectation(self.settings.expect_unknown, rejected))
        return scores

    def fit_evidence(self, task: Task) -> tuple[Tensor, Tensor]:
        """Fit all that `evidence` needs. Returns the place of each target image's anchor, and its `Scores.detail`."""
        settings = self.settings
        scaled_task, sample = self._fit_inputs(task)
        weights = target_weights(sample.source, sample.labels, sample.target)
        sample = replace(sample, weights=weights.of_burst * weights.of_cluster)
        self.space, source, distinct_rows, row_of_image = Space.fit(
            scaled_task, sample, settings, self.search, Sample.centres, LEAST_NEIGHBOURS
        )

        classifier = class_directions(source, task.labels, settings.penalty)
        same = same_burst_cosine(source, task.labels)
        anchor_of_row, smoothing = self._fit_graph(distinct_rows, classifier, same)
        anchor_of = anchor_of_row[row_of_image]
        detail = detail_of(distinct_rows, self.graph.anchors.plain[anchor_of_row])[row_of_image]

        self._typical = self._typical_anchors(sample, weights.of_cluster)
        typical = self.graph.anchors[self._typical]
        usual_density = max(_LEAST_DENSITY, float(typical.density.quantile(_SPARSE_QUANTILE)))
        values = [sample.gap(), 1 / task.classes, smoothing, usual_density]
        self.task_values = TaskValues(*classifier.new_tensor(values))

        smoothed = self.embedding(typical)
        self.matches = Matches.fit(classifier, smoothed, settings)
        held_out = self._held_out_levels(sample, same)
        self.familiarity = Familiarity.fit(source, task.labels, typical.plain, smoothed, held_out)
        self.text = self._fit_text(task, anchor_of) if task.words and settings.text else None
        return anchor_of, detail

    def _fit_inputs(self, task: Task) -> tuple[Task, Sample]:
        """Set `inputs`. Returns the task and a sample of it, both with scaled features."""
        source = task.source
        sample = Sample.of(task)
        of_one_backbone = [(source.dimension - source.middle, source.middle)]
        self.inputs = Inputs.fit(sample, source.parts or of_one_backbone, self.settings.middle)
        sample = replace(sample, source=self.inputs(sample.source), target=self.inputs(sample.target))
        task = replace(
            task, source=MappedFeatures(source, self.inputs), target=MappedFeatures(task.target, self.inputs)
        )
        return task, sample

    def _fit_graph(self, rows: Tensor, classifier: Tensor, same: float) -> tuple[Tensor, float]:
        """Set `graph`, with one anchor for each burst among the rows. Returns each row's anchor, and the smoothing."""
        settings = self.settings
        cosines, nearest = self.search.graph(rows, settings.neighbours)
        kept, anchor_of = merge_bursts(rows, cosines, same, self.search)
        if len(kept) < len(rows):
            rows = rows[kept]
            cosines, nearest = self.search.graph(rows, settings.neighbours)

        _, _, closest = best_two(rows, classifier)
        agreement = _agreement(closest, nearest[:, :_COMPARED_NEIGHBOURS])
        smoothing = settings.smoothing * min(1, max(0, agreement / _AGREEING))
        self.graph = NeighbourGraph.fit(rows, cosines, nearest, settings, smoothing, same)
        return anchor_of, smoothing

    def _typical_anchors(self, sample: Sample, cluster_weights: Tensor) -> Tensor | slice:
        """The anchors by which the levels are set: all, but with an oversized cluster and outliers thinned out."""
        if cluster_weights.min() == 1:
            return slice(None)
        # Only the sample has weights, so each anchor takes that of the nearest row there.
        _, nearest = self.search.nearest(self.graph.anchors.plain, self.space.project(sample.target), 1)
        weights = cluster_weights[nearest[:, 0]]
        return systematic_sample(weights / weights.max())

    def _held_out_levels(self, sample: Sample, same: float) -> HeldOut:
        """The source's bursts are merged first, or a frame would be held out while its near-copies stay in."""
        rows = self.space.project(sample.source, of_source=True)
        cosines, _ = self.search.graph(rows, 1)
        kept, _ = merge_bursts(rows, cosines, same, self.search)
        return held_out_levels(rows[kept], sample.labels[kept], self.settings.penalty)

    def _fit_text(self, task: Task, anchor_of: Tensor) -> TextEvidence | None:
        rows = task.target.spread(SAMPLE)
        embedded = self.embedding(self.graph.anchors[anchor_of[rows]])
        return TextEvidence.fit(task, rows, embedded, self.slopes)

    def _score_anchors(self) -> Scores:
        anchors = self.graph.anchors
        count = len(anchors.plain)
        blocks = torch.arange(count, device=self.device).split(_BLOCK)
        return Scores.gather(((rows, self._scores(anchors[rows])) for rows in blocks), count)

    def threshold_for(self, unknown_score: Tensor) -> float:
        threshold, _ = self._threshold(unknown_score)
        return threshold

    def _threshold(self, unknown_score: Tensor) -> tuple[float, bool]:
        """The threshold, and whether it rejects the share that the user expects."""
        lenient = (1 - self.settings.strictness) ** _STEEPNESS
        strict = self.settings.strictness**_STEEPNESS
        return expected_threshold(unknown_score, lenient / (lenient + strict), self.settings.expect_unknown)

    def _warnings(self, anchor_scores: Scores) -> list[str]:
        typical = anchor_scores[self._typical]
        unknown = typical.unknown_score > self.threshold
        in_doubt = None
        if typical.chance_of_being_right(unknown).mean() < self.calibration.doubtful:
            in_doubt = LOOK_ALIKES if self.matches.clear_level >= NEAR else FAR_APART
        return warnings_for(in_doubt, float(unknown.float().mean()), len(anchor_scores.closest))

    # From smoothed images to their scores

    def embedding(self, images: Smoothed) -> Tensor:
        """The smoothed images. One that is far from its neighbours keeps to itself, or a rare unknown would be lost."""
        belonging = (images.density / self.task_values.usual_density).clamp(0, 1).square()
        return normalize(images.plain.lerp(images.blend, belonging), dim=1)

    def match(self, embedded: Tensor) -> tuple[Match, Tensor]:
        """How embedded images match the classes, and text's (images, 2) evidence, which is zero without text."""
        if not self.text:
            return self.matches.measure(embedded), embedded.new_zeros(len(embedded), 2)
        cosines = self.text.cosines(embedded)
        match = self.matches.measure(embedded, self.text.for_classes(cosines))
        return match, self.text.evidence(cosines, match.closest)

    def evidence(self, images: Smoothed) -> tuple[Tensor, Tensor, Tensor]:
        """The (images, classes) scores, the table of `Evidence` for the gates, and text's evidence."""
        embedded = self.embedding(images)
        match, from_text = self.match(embedded)
        own_score = self.matches.plain_score(images.plain, match.closest)
        domain_gap = self.task_values.domain_gap.expand_as(own_score)
        evidence = Evidence(
            relative_score=match.relative_score,
            plain_score=match.plain_score,
            core_score=match.core_score,
            domain_gap=domain_gap,
            inverse_classes=self.task_values.inverse_classes.expand_as(own_score),
            held_out_level=self.familiarity.held_out_level.expand_as(own_score),
            log_moment_ratio=self.familiarity.log_moment_ratio(embedded),
            own_score_over_held_out=self.familiarity.over_held_out(own_score),
            own_score_among_held_out=self.familiarity.among_held_out(own_score),
            novelty=self.familiarity.novelty(embedded),
            root_of_the_gap=domain_gap.sqrt(),
        )
        return match.class_scores, torch.stack(evidence, 1), from_text

    def judge(self, images: Smoothed) -> tuple[Tensor, Tensor]:
        """The (images, classes) scores, and the log-odds that each image is of its best class and not unknown."""
        class_scores, evidence, from_text = self.evidence(images)
        odds = self.gates(evidence)
        if self.text:
            odds = odds + self.text.log_odds(from_text)
        return class_scores, odds

    def _scores(self, images: Smoothed) -> Scores:
        class_scores, odds = self.judge(images)
        clear = self.matches.clear
        given = clues(odds, clear, self.matches.spread, self.task_values.domain_gap)
        unknown_logit, class_logits = self.calibration(class_scores / clear, given)
        scores = Scores.of(class_logits, (-odds).sigmoid(), self.embedding(images))
        unsmoothed = images.plain.half()  # To save memory.
        return replace(scores, unknown_chance=unknown_logit.sigmoid(), unsmoothed=unsmoothed)

    # Placing new images among the anchors

    @property
    def smoothing(self) -> float:
        return float(self.task_values.smoothing)

    def project(self, features: Tensor, of_source: bool = False) -> Tensor:
        return self.space.project(self.inputs(features), of_source)

    def embed_source(self, features: Tensor) -> Tensor:
        return self.project(features, of_source=True)

    def score(self, features: Tensor) -> Scores:
        rows = self.project(features)
        cosines, nearest = self._nearest_anchors(rows)
        return self._score_among(rows, cosines, nearest)

    def score_parts(self, features: Features) -> Iterator[tuple[Tensor, Scores]]:
        """As `score` block by block, but many images are searched at once, which an index does far more quickly."""
        if type(self).score is not Auto.score:  # A subclass's `score` must not be gone round.
            yield from super().score_parts(features)
            return

        blocks = small_blocks(features)
        # One buffer, since small results that were kept apart would fragment the heap.
        size = min(features.rows, _BLOCKS_PER_SEARCH * SCORED_TOGETHER)
        buffer = torch.empty(size, self.space.compaction.shape[1], device=self.device)
        while numbers_by_block := self._project_into(buffer, islice(blocks, _BLOCKS_PER_SEARCH)):
            rows = buffer[: sum(map(len, numbers_by_block))]
            cosines, nearest = self._nearest_anchors_of_many(rows, features.rows)
            start = 0
            for numbers in numbers_by_block:
                block = slice(start, start + len(numbers))
                yield numbers, in_one_shape(self._score_among, rows[block], cosines[block], nearest[block])
                start = block.stop

    def _project_into(self, buffer: Tensor, blocks: Iterable[tuple[Tensor, Tensor]]) -> list[Tensor]:
        """Fill the buffer from its start with the projected blocks. Returns the row numbers of each block."""
        numbers_by_block = []
        start = 0
        for numbers, features in blocks:
            buffer[start : start + len(numbers)] = in_one_shape(self.project, features)
            numbers_by_block.append(numbers)
            start += len(numbers)
        return numbers_by_block

    def _nearest_anchors_of_many(self, rows: Tensor, in_all: int) -> tuple[Tensor, Tensor]:
        """An image that is an anchor itself needs no search, so the head's own target is scored quickly."""
        anchors = self.graph.anchors.plain
        k = min(self.settings.neighbours, len(anchors))
        nearest = find_rows(rows, anchors)[:, None].repeat(1, k)
        cosines = torch.ones_like(nearest, dtype=rows.dtype)
        is_new = (nearest < 0).any(1)
        if is_new.any():
            cosines[is_new], nearest[is_new] = self._nearest_anchors(rows[is_new], in_all)
        return cosines, nearest

    def _nearest_anchors(self, rows: Tensor, in_all: int = 0) -> tuple[Tensor, Tensor]:
        """The (images, k) cosines to the nearest anchors, and those anchors. `in_all` images will be searched."""
        anchors = self.graph.anchors.plain
        _, nearest = self.search.among(rows, anchors, self.settings.neighbours, in_all)
        # Worked out again row by row, because a search rounds differently with the number of its queries.
        blocks = zip(rows.split(_BLOCK), nearest.split(_BLOCK), strict=True)
        cosines = torch.cat([(anchors[places] * block[:, None]).sum(2) for block, places in blocks])
        return cosines, nearest

    def _score_among(self, rows: Tensor, cosines: Tensor, nearest: Tensor) -> Scores:
        images = self.graph.smooth(rows, cosines, nearest, self.settings, self.smoothing)
        return replace(self._scores(images), detail=detail_of(rows, images.plain))

    # Storing

    def state(self) -> dict[str, Tensor]:
        """The gates' weights are stored too, so that a run keeps its predictions when they are fitted again."""
        graph = self.graph
        state = {"reach": graph.reach, "self_weight": graph.self_weight, "same": graph.same}
        state |= as_one_state(
            inputs=self.inputs,
            space=self.space,
            anchors=graph.anchors,
            matches=self.matches,
            familiarity=self.familiarity,
            gates=self.gates,
            calibration=self.calibration,
            text=self.text,
        )
        state["task_values"] = torch.stack(self.task_values)
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.inputs = Inputs(**under("inputs", state))
        self.space = Space(**under("space", state))
        anchors = Smoothed(**under("anchors", state))
        self.graph = NeighbourGraph(anchors, state["reach"], state["self_weight"], state["same"])
        self.matches = Matches(**under("matches", state))
        self.familiarity = Familiarity(**under("familiarity", state))
        self.gates = Gates(**under("gates", state))
        self.calibration = Calibration(**under("calibration", state))
        self.task_values = TaskValues(*state["task_values"])
        text = under("text", state)
        self.text = TextEvidence(**text) if text else None


def _agreement(closest: Tensor, neighbours: Tensor) -> float:
    """Cohen's kappa between each image's closest class and its neighbours'."""
    class_shares = torch.bincount(closest) / len(closest)
    by_chance = float(class_shares.square().sum())
    if by_chance > 1 - 1e-6:
        return 1.0
    observed = float((closest[neighbours] == closest[:, None]).float().mean())
    return (observed - by_chance) / (1 - by_chance)
