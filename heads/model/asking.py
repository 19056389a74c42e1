"""Learning while a person answers: the next question, a grid to confirm, and the answers that look like slips.

Each step works on a sample of the images, so that it takes the same time however large the target is.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.sums import sums_by
from ..core.features import UNCHECKED, Checked, evenly
from ..core.head import Head
from ..core.linear import distinct
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from .choosing import as_questions, doubt, most_useful
from .correction import SAME, THRESHOLD, Corrector, rough_unknown_chance, spread_of, varied
from .grouping import NO_GROUP, find_groups, group_of
from .tuning import TUNING, Tuning

GRID = 24
_IN_VIEW = 4096  # Of the images without an answer, and of those with one.
_CENTRES = 700  # Fewer than a run takes, so that a step stays quick after many grids.
_CANDIDATES = 1024  # For the next question.
_GROUPED = 400  # The unknown images among which groups are sought.
_LEAST_CHANCE = 0.4  # Less likely images are left out of a grid, unless it would be empty.
_SLIP_ODDS = 4  # Another outcome is so many times as likely as the answer.


@dataclass(frozen=True)
class Target:
    """A head's `scores` of some images. Only the `askable` ones are asked about, though others may have answers."""

    head: Head
    scores: Scores
    threshold: float
    askable: Tensor
    tuning: Tuning = TUNING

    @cached_property
    def sighting(self) -> Tensor:
        """A number for each image, which copies and the frames of a burst share."""
        return distinct(self.scores.embedding)[1]

    @cached_property
    def frames(self) -> Tensor:
        """For each image, how many askable ones share its sighting."""
        return torch.bincount(self.sighting[self.askable], minlength=len(self.sighting))[self.sighting]

    @cached_property
    def first_frames(self) -> Tensor:
        rows = self.askable.nonzero()[:, 0]
        return rows[distinct(self.scores.embedding[rows])[0]]

    def learn(self, labels: Tensor, classes: int, numbers: Tensor | None = None) -> "Beliefs":
        """`labels` has each image's answer or UNCHECKED. `numbers` has the present number of each source class."""
        answered = (labels != UNCHECKED).nonzero()[:, 0]
        done = torch.zeros_like(self.askable).index_fill_(0, self.sighting[answered], True)
        unanswered = self.first_frames[~done[self.sighting[self.first_frames]]]
        in_view = answered[varied(labels[answered], self.scores.closest[answered], _IN_VIEW)]
        return Beliefs(self, labels, classes, numbers, in_view, unanswered)


@dataclass(frozen=True)
class Grid:
    """Images that seem to be of one class, or of one group of unknowns. The likeliest come first."""

    label: int
    rows: list[int]
    worth: float  # How many images it should settle for each click.


@dataclass(frozen=True)
class Beliefs:
    """What the answers so far say of the target. `unanswered` has one frame of each sighting that has no answer."""

    target: Target
    labels: Tensor
    classes: int
    numbers: Tensor | None
    answered: Tensor
    unanswered: Tensor

    def about(self, rows: Tensor) -> Scores:
        scores, corrector = self._of_the_head(rows), self._fitted[0]
        if corrector:
            return corrector.correct(scores)
        unknown_chance = scores.unknown_chance
        if unknown_chance is None:
            unknown_chance = rough_unknown_chance(scores, self.target.threshold, spread_of(self.target.scores))
        unknown_score = (scores.unknown_score > self.target.threshold).float()
        return replace(scores, unknown_score=unknown_score, unknown_chance=unknown_chance)

    def _of_the_head(self, rows: Tensor) -> Scores:
        scores = self.target.scores[rows]
        if self.numbers is None:
            return scores
        runner_up = None if scores.runner_up is None else self.numbers[scores.runner_up]
        return replace(scores, closest=self.numbers[scores.closest], runner_up=runner_up, probabilities=None)

    @cached_property
    def _sample(self) -> Tensor:
        return self.unanswered[evenly(len(self.unanswered), _IN_VIEW)]

    @cached_property
    def _fitted(self) -> tuple[Corrector, Tensor] | tuple[None, None]:
        if not len(self.answered):
            return None, None
        rows, places = torch.cat([self.answered, self._sample]), torch.arange(len(self.answered))
        checked = Checked(self.labels[rows], places, torch.zeros_like(places, dtype=torch.bool), self.classes)
        scores = self._of_the_head(rows)
        return Corrector.fit(scores, self.target.threshold, checked.to(rows.device), self.target.tuning, _CENTRES)

    @cached_property
    def _of_the_sample(self) -> Scores:
        return self.about(self._sample)

    def sizes(self) -> Tensor:
        """About how many images each class has, and last how many are unknown."""
        target, outcomes = self.target, self.classes + 1
        of_sightings = torch.full_like(self.labels, UNCHECKED)
        answered = (self.labels != UNCHECKED).nonzero()[:, 0]
        of_sightings[target.sighting[answered]] = self.labels[answered]
        labels = torch.where(self.labels == UNCHECKED, of_sightings[target.sighting], self.labels)[target.askable]
        sizes = torch.bincount(labels[labels != UNCHECKED] % outcomes, minlength=outcomes).float()
        return sizes + sums_by(self._of_the_sample.prediction(THRESHOLD) % outcomes, self._stands_for, outcomes)

    def expected_accuracy(self) -> float:
        """By the learner's own confidence, over all the images. An answer counts as right."""
        scores = self._of_the_sample
        wrong = 1 - scores.chance_of_being_right(scores.unknown_score > THRESHOLD)
        return 1 - float(wrong @ self._stands_for) / int(self.target.askable.sum())

    @cached_property
    def _stands_for(self) -> Tensor:
        """How many images each one of the sample does."""
        frames = self.target.frames[self._sample].float()
        return frames * self.target.frames[self.unanswered].sum() / frames.sum().clamp_min(1)

    def question(self, passed: Tensor) -> int | None:
        """The most useful image that has not been `passed` over."""
        places = self._open(passed)
        places = places[evenly(len(places), _CANDIDATES)]
        known = self.answered[evenly(len(self.answered), _CANDIDATES)]
        candidates, answered = self._of_the_sample[places], self.about(known)
        rows = torch.cat([as_questions(candidates), as_questions(answered)])
        checked = torch.arange(len(rows), device=rows.device) >= len(places)
        chosen = most_useful(rows, doubt(candidates), checked, 1)
        return int(self._sample[places[chosen[0]]]) if chosen else None

    def _open(self, passed: Tensor) -> Tensor:
        """The places in the sample that are not `passed`, nor nearly identical to an answered image."""
        is_open = ~passed[self._sample]
        if corrector := self._fitted[0]:
            is_open &= (self._of_the_sample.embedding @ corrector.centres.T).amax(1) < SAME
        return is_open.nonzero()[:, 0]

    def grids(self, passed: Tensor) -> list[Grid]:
        """One for each class that is predicted, and for each group of unknowns. The most worthwhile come first.

        The other frames of answered sightings come last of all, since images that only look alike may be among them.
        """
        places = self._open(passed)
        rows, scores = self._sample[places], self._of_the_sample[places]
        if not len(rows):
            rows = (self.target.askable & ~passed & (self.labels == UNCHECKED)).nonzero()[:_IN_VIEW, 0]
            scores = self.about(rows)
        kinds = scores.prediction(THRESHOLD)
        unknown = kinds == UNKNOWN
        chance = scores.chance_of_being_right(unknown)
        if unknown.any():
            group, belonging = self._groups(scores.embedding[unknown])
            kinds[unknown] = UNKNOWN - 1 - group
            chance[unknown] *= belonging
        order = chance.argsort(descending=True, stable=True)
        grids = []
        for kind in kinds.unique().tolist():
            members = order[kinds[order] == kind][:GRID]
            members = members[chance[members] >= _LEAST_CHANCE] if chance[members[0]] >= _LEAST_CHANCE else members
            worth = float(chance[members].sum() / (1 + (1 - chance[members]).sum()))
            grids.append(Grid(max(kind, UNKNOWN), rows[members].tolist(), worth))
        return sorted(grids, key=lambda grid: -grid.worth)

    def _groups(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's group, and its cosine to that group's centre. A stray has none."""
        head = self.target.head
        centres = find_groups(embedding[evenly(len(embedding), _GROUPED)], head.settings, head.search)
        group = group_of(embedding, centres, head.settings)
        if not len(centres):
            return group, torch.zeros_like(embedding[:, 0])
        cosines = (embedding * normalize(centres, dim=1)[group]).sum(1)
        return group, cosines.clamp_min(0) * (group != NO_GROUP)

    @cached_property
    def slips(self) -> dict[int, int]:
        """The answered images that the other answers speak against, the clearest first, with what those say."""
        left_out = self._fitted[1]
        if left_out is None:
            return {}
        given = self.labels[self.answered] % (self.classes + 1)
        best, instead = left_out.max(1)
        against = (best - left_out.gather(1, given[:, None])[:, 0]).exp()
        # Nothing can speak for the only answer of a class that the head never predicts.
        foreseen = self._of_the_head(torch.cat([self.answered, self._sample])).closest
        foreseen = torch.cat([foreseen, given.new_tensor([self.classes])])
        has_support = (torch.bincount(given)[given] > 1) | torch.isin(given, foreseen)
        places = ((against >= _SLIP_ODDS) & has_support).nonzero()[:, 0]
        places = places[against[places].argsort(descending=True, stable=True)]
        instead = torch.where(instead == self.classes, UNKNOWN, instead)
        return dict(zip(self.answered[places].tolist(), instead[places].tolist(), strict=True))
