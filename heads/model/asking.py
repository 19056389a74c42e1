"""Learning while a person answers: the next question, a grid to confirm, and the answers that look like slips.

Each step works on a sample of the images, so that it takes the same time however large the target is.

An audit stays a random sample of the images without an answer only while the choice of what to ask does not depend on
it. So `Target.learn` can be blind to an audit: it sets those answers aside, and chooses as if their images had none.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.search import Search
from ..core.features import UNCHECKED, Checked, evenly
from ..core.linear import distinct, distinct_values
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from .candidates import Prior, varied
from .choosing import as_questions, doubt, most_useful, scarcity
from .fitting import taught
from .grouping import NO_GROUP, find_groups, group_of
from .model import Model, Predictions
from .trial import Trial

GRID = 24
_IN_VIEW = 4096  # Of the images without an answer, and of those with one.
_CANDIDATES, _COMPARED = 800, 256  # For the next question, and the answers that they are compared with.
_GROUPED = 400  # The unknown images among which groups are sought.
_LEAST_CHANCE = 0.4  # Less likely images are left out of a grid, unless it would be empty.
_SLIP_ODDS = 4  # Another outcome is so many times as likely as the answer.


@dataclass(frozen=True)
class Target:
    """The `scores` of some images by a model's head. Only the `askable` ones are asked about."""

    model: Model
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

    def learn(self, labels: Tensor, classes: int, audited: Tensor | None = None) -> "Beliefs":
        """`labels` has each image's answer or UNCHECKED. The beliefs are blind to those that are marked `audited`."""
        if audited is None:
            audited = torch.zeros_like(self.askable)
        labels = labels.masked_fill(audited, UNCHECKED)
        answered = (labels != UNCHECKED).nonzero()[:, 0]
        in_view = answered[varied(labels[answered], self.scores.closest[answered], _IN_VIEW)]
        return Beliefs(self, labels, classes, in_view, audited)


@dataclass(frozen=True)
class Offer:
    """The `rows` to ask about: one image, or a grid of one class or of one group of unknowns, the likeliest first.

    It `covers` the audited images that were chosen with them. Those need no second answer, but leave the audit.
    """

    rows: list[int]
    covers: list[int]
    label: int = UNKNOWN
    worth: float = 0.0  # How many images a grid should settle for each click.


@dataclass(frozen=True)
class Beliefs:
    """What the answers so far say of the target. The learner sees those of the `answered` rows."""

    target: Target
    labels: Tensor
    classes: int
    answered: Tensor
    audited: Tensor

    def about(self, rows: Tensor) -> Predictions:
        return self._fitted[0].decide(self.target.scores[rows])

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
    def _fitted(self) -> tuple[Model, Trial | None]:
        model = self.target.model.bare()
        if not len(self.answered):
            return model, None
        places = torch.searchsorted(self._in_view, self.answered)
        checked = Checked(self.labels[self._in_view], places, torch.zeros_like(places, dtype=torch.bool), self.classes)
        return taught(model, self.target.scores[self._in_view], self.target.prior, checked)

    @cached_property
    def _of_the_sample(self) -> Predictions:
        return self.about(self._sample)

    def expected_accuracy(self) -> float:
        """By the learner's own confidence, over all the images. An answer counts as right, but not for other frames."""
        frames = self.target.frames_among(self._unanswered)[self._sample].float()
        stands_for = frames * self._unanswered.sum() / frames.sum().clamp_min(1)
        wrong = float((1 - self._of_the_sample.confidence) @ stands_for)
        return 1 - wrong / int(self.target.askable.sum())

    @cached_property
    def is_open(self) -> Tensor:
        """For the sample: whether no other frame has been answered as this one is predicted."""
        sighting = self.target.sighting
        answered = self.labels != UNCHECKED
        said = sighting[answered] * 2**32 + self.labels[answered]
        return ~torch.isin(sighting[self._sample] * 2**32 + self._of_the_sample.prediction, said)

    def _open(self, passed: Tensor) -> Tensor:
        """Places in the sample."""
        return (self.is_open & ~passed[self._sample]).nonzero()[:, 0]

    def question(self, passed: Tensor) -> Offer | None:
        """The most useful image that has not been `passed` over. A burst that an answer left in doubt comes first."""
        places = self._open(passed)
        in_doubt = self.target.frames_among(self.labels != UNCHECKED)[self._sample[places]] > 0
        ranked = (row for kind in (in_doubt, ~in_doubt) if kind.any() for row in self._most_useful(places[kind]))
        offer = self._offer(ranked, 1)
        return offer if offer.rows else None

    def _most_useful(self, places: Tensor) -> Iterator[int]:
        places = places[evenly(len(places), _CANDIDATES)]
        known = self.answered[varied(self.labels[self.answered], self.target.scores.closest[self.answered], _COMPARED)]
        candidates = self._of_the_sample.scores[places]
        rows = torch.cat([as_questions(candidates), as_questions(self.about(known).scores)])
        checked = torch.arange(len(rows), device=rows.device) >= len(places)
        answers = torch.bincount(self.labels[self.answered] % (self.classes + 1), minlength=self.classes + 1)
        for place in most_useful(rows, doubt(candidates), scarcity(candidates, answers), checked):
            yield int(self._sample[places[place]])

    def _offer(self, ranked: Iterable[int], count: int) -> Offer:
        """So many rows that still need an answer. Whether an image is audited is only looked at once it is chosen."""
        offer = Offer([], [])
        for row in ranked:
            (offer.covers if row in self._audited_rows else offer.rows).append(row)
            if len(offer.rows) == count:
                break
        return offer

    @cached_property
    def _audited_rows(self) -> set[int]:
        return set(self.audited.nonzero()[:, 0].tolist())

    def grids(self, passed: Tensor) -> list[Offer]:
        """One for each class that is predicted, and for each group of unknowns. The most worthwhile come first.

        The other frames of answered sightings come last of all, since images that only look alike may be among them.
        """
        places = self._open(passed)
        rows = self._sample[places]
        predictions = self._of_the_sample.only(places)
        if self.audited[rows].all():
            rows = (self._unanswered & ~passed).nonzero()[:_IN_VIEW, 0]
            predictions = self.about(rows)
        kinds = predictions.prediction.clone()
        chance = predictions.confidence.clone()
        unknown = kinds == UNKNOWN
        if unknown.any():
            group, belonging = self._groups(predictions.scores.embedding[unknown])
            kinds[unknown] = UNKNOWN - 1 - group
            chance[unknown] *= belonging
        order = chance.argsort(descending=True, stable=True)
        grids = []
        for kind in kinds.unique().tolist():
            members = order[kinds[order] == kind]
            likely = members[chance[members] >= _LEAST_CHANCE]
            if not self.audited[rows[likely]].all():
                members = likely
            first = chance[members[:GRID]]
            worth = float(first.sum() / (1 + (1 - first).sum()))
            grids.append(replace(self._offer(rows[members].tolist(), GRID), label=max(kind, UNKNOWN), worth=worth))
        return sorted((grid for grid in grids if grid.rows), key=lambda grid: -grid.worth)

    def _groups(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's group, and its cosine to that group's centre. A stray has none."""
        settings = self.target.model.head.settings
        search = Search("torch", device=embedding.device)  # The head's may be at work in another thread.
        centres = find_groups(embedding[evenly(len(embedding), _GROUPED)], settings, search)
        group = group_of(embedding, centres, settings)
        if not len(centres):
            return group, torch.zeros_like(embedding[:, 0])
        cosines = (embedding * normalize(centres, dim=1)[group]).sum(1)
        return group, cosines.clamp_min(0) * (group != NO_GROUP)

    @cached_property
    def slips(self) -> dict[int, int]:
        """The answered images that the other answers speak against, the clearest first, with what those say."""
        model, trial = self._fitted
        if not (model.corrector and trial):
            return {}
        chances = model.corrector.chances(trial.on_classes, trial.on_unknown, trial.barred)
        best, instead = chances.max(1)
        against = best / chances.gather(1, trial.labels[:, None])[:, 0].clamp_min(1e-30)
        # Nothing can speak for the only answer of a class that the source lacks.
        has_support = trial.foreseeable | (trial.labels == self.classes)
        places = ((against >= _SLIP_ODDS) & has_support).nonzero()[:, 0]
        places = places[against[places].argsort(descending=True, stable=True)]
        instead = torch.where(instead == self.classes, UNKNOWN, instead)
        return dict(zip(self._in_view[trial.rows[places]].tolist(), instead[places].tolist(), strict=True))
