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
from ..core.linear import distinct, distinct_values
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from .candidates import Prior, varied
from .choosing import as_questions, doubt, most_useful, scarcity
from .correction import THRESHOLD, Corrector
from .grouping import NO_GROUP, find_groups, group_of
from .trial import Trial

GRID = 24
_IN_VIEW = 4096  # Of the images without an answer, and of those with one.
_CANDIDATES, _COMPARED = 800, 256  # For the next question, and the answers that they are compared with.
_GROUPED = 400  # The unknown images among which groups are sought.
_LEAST_CHANCE = 0.4  # Less likely images are left out of a grid, unless it would be empty.
_SLIP_ODDS = 4  # Another outcome is so many times as likely as the answer.


@dataclass(frozen=True)
class Target:
    """A head's `scores` of some images. Only the `askable` ones are asked about, though others may have answers."""

    head: Head
    scores: Scores
    prior: Prior
    askable: Tensor

    @cached_property
    def sighting(self) -> Tensor:
        """A number for each image, which copies and the frames of a burst share."""
        return distinct(self.scores.embedding)[1]

    @cached_property
    def frames(self) -> Tensor:
        """For each image, how many askable ones share its sighting."""
        return self.frames_among(self.askable)

    def frames_among(self, marked: Tensor) -> Tensor:
        return torch.bincount(self.sighting[marked], minlength=len(self.sighting))[self.sighting]

    def learn(self, labels: Tensor, classes: int, numbers: Tensor | None = None) -> "Beliefs":
        """`labels` has each image's answer or UNCHECKED. `numbers` has the present number of each source class."""
        if numbers is None:
            numbers = torch.arange(len(self.prior.means), device=labels.device)
        answered = (labels != UNCHECKED).nonzero()[:, 0]
        in_view = answered[varied(labels[answered], self.scores.closest[answered], _IN_VIEW)]
        return Beliefs(self, labels, classes, numbers, in_view)


@dataclass(frozen=True)
class Grid:
    """Images that seem to be of one class, or of one group of unknowns. The likeliest come first."""

    label: int
    rows: list[int]
    worth: float  # How many images it should settle for each click.


@dataclass(frozen=True)
class Beliefs:
    """What the answers so far say of the target. The learner sees those of the `answered` rows."""

    target: Target
    labels: Tensor
    classes: int
    numbers: Tensor
    answered: Tensor

    def about(self, rows: Tensor) -> Scores:
        scores, prior = self._of_the_head(rows), self.target.prior
        if self._fitted:
            return self._fitted[0].correct(scores)
        unknown_chance = scores.unknown_chance
        if unknown_chance is None:
            unknown_chance = scores.rough_unknown_chance(prior.threshold, prior.spread)
        unknown_score = (scores.unknown_score > prior.threshold).float()
        return replace(scores, unknown_score=unknown_score, unknown_chance=unknown_chance)

    def _of_the_head(self, rows: Tensor) -> Scores:
        return self.target.scores[rows].renumbered(self.numbers, self.classes)

    @cached_property
    def _unanswered(self) -> Tensor:
        return self.target.askable & (self.labels == UNCHECKED)

    @cached_property
    def _sample(self) -> Tensor:
        """Of the sightings that have frames without an answer: one such frame of each."""
        rows = self._unanswered.nonzero()[:, 0]
        rows = rows[distinct_values(self.target.sighting[rows])[0]]
        return rows[evenly(len(rows), _IN_VIEW)]

    @cached_property
    def _in_view(self) -> Tensor:
        """What the learner is fitted on: the answered rows, the other frames of their bursts, and the sample."""
        marked = torch.zeros_like(self._unanswered).index_fill_(0, self.answered, True)
        marked |= (self.target.frames_among(marked) > 0) & (self.labels == UNCHECKED)
        return marked.index_fill_(0, self._sample, True).nonzero()[:, 0]

    @cached_property
    def _fitted(self) -> tuple[Corrector, Trial | None] | None:
        if not len(self.answered):
            return None
        places = torch.searchsorted(self._in_view, self.answered)
        checked = Checked(self.labels[self._in_view], places, torch.zeros_like(places, dtype=torch.bool), self.classes)
        prior = self.target.prior.renumbered(self.numbers, self.classes)
        return Corrector.fit(self._of_the_head(self._in_view), prior, checked)

    @cached_property
    def _of_the_sample(self) -> Scores:
        return self.about(self._sample)

    def sizes(self) -> Tensor:
        """About how many images each class has, and last how many are unknown."""
        outcomes = self.classes + 1
        answers = self.labels[self.target.askable & ~self._unanswered]
        predicted = sums_by(self._of_the_sample.prediction(THRESHOLD) % outcomes, self._stands_for, outcomes)
        return torch.bincount(answers % outcomes, minlength=outcomes) + predicted

    def expected_accuracy(self) -> float:
        """By the learner's own confidence, over all the images. An answer counts as right, but not for other frames."""
        scores = self._of_the_sample
        wrong = 1 - scores.chance_of_being_right(scores.unknown_score > THRESHOLD)
        return 1 - float(wrong @ self._stands_for) / int(self.target.askable.sum())

    @cached_property
    def _stands_for(self) -> Tensor:
        """How many images each one of the sample does."""
        frames = self.target.frames_among(self._unanswered)[self._sample].float()
        return frames * self._unanswered.sum() / frames.sum().clamp_min(1)

    def question(self, passed: Tensor) -> int | None:
        """The most useful image that has not been `passed` over. A burst that an answer left in doubt comes first."""
        places = self._open(passed)
        in_doubt = places[self.target.frames_among(self.labels != UNCHECKED)[self._sample[places]] > 0]
        places = in_doubt if len(in_doubt) else places
        places = places[evenly(len(places), _CANDIDATES)]
        known = self.answered[varied(self.labels[self.answered], self.target.scores.closest[self.answered], _COMPARED)]
        candidates, answered = self._of_the_sample[places], self.about(known)
        rows = torch.cat([as_questions(candidates), as_questions(answered)])
        checked = torch.arange(len(rows), device=rows.device) >= len(places)
        answers = torch.bincount(self.labels[self.answered] % (self.classes + 1), minlength=self.classes + 1)
        chosen = most_useful(rows, doubt(candidates), scarcity(candidates, answers), checked, 1)
        return int(self._sample[places[chosen[0]]]) if chosen else None

    @cached_property
    def is_open(self) -> Tensor:
        """For the sample: whether no other frame has been answered as this one is predicted."""
        sighting, answered = self.target.sighting, self.labels != UNCHECKED
        said = sighting[answered] * 2**32 + self.labels[answered]
        return ~torch.isin(sighting[self._sample] * 2**32 + self._of_the_sample.prediction(THRESHOLD), said)

    def _open(self, passed: Tensor) -> Tensor:
        """Places in the sample."""
        return (self.is_open & ~passed[self._sample]).nonzero()[:, 0]

    def grids(self, passed: Tensor) -> list[Grid]:
        """One for each class that is predicted, and for each group of unknowns. The most worthwhile come first.

        The other frames of answered sightings come last of all, since images that only look alike may be among them.
        """
        places = self._open(passed)
        rows, scores = self._sample[places], self._of_the_sample[places]
        if not len(rows):
            rows = (self._unanswered & ~passed).nonzero()[:_IN_VIEW, 0]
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
        corrector, trial = self._fitted or (None, None)
        if not (corrector and trial):
            return {}
        chances = corrector.chances(trial.on_classes, trial.on_unknown, trial.barred)
        best, instead = chances.max(1)
        against = best / chances.gather(1, trial.labels[:, None])[:, 0].clamp_min(1e-30)
        # Nothing can speak for the only answer of a class that the source lacks.
        has_support = trial.foreseeable | (trial.labels == self.classes)
        places = ((against >= _SLIP_ODDS) & has_support).nonzero()[:, 0]
        places = places[against[places].argsort(descending=True, stable=True)]
        instead = torch.where(instead == self.classes, UNKNOWN, instead)
        return dict(zip(self._in_view[trial.rows[places]].tolist(), instead[places].tolist(), strict=True))
