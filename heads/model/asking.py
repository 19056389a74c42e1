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

from ...retrieval.search import Search
from ..core.features import UNCHECKED, Checked, evenly
from ..core.linear import distinct, distinct_values
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from .answered import paired, varied
from .choosing import as_questions, doubt, most_useful, scarcity
from .fitting import with_corrector
from .grouping import NO_GROUP, cosines_to_centres, find_groups, group_of
from .model import Model, Predictions
from .prior import Prior
from .trial import Trial

GRID = 24  # Images that a person confirms at a glance.
_LEAST_CHANCE = 0.4  # Less likely images are left out of a grid, unless it would be empty.
_SLIP_ODDS = 4  # An answer looks like a slip if another outcome is so many times as likely.

# These sizes keep a step quick while a person waits for it. docs/performance.md measures the wait.
_MOST_IN_VIEW = 4096  # Of the images without an answer, and of those with one.
_MOST_CANDIDATES = 800  # For the next question.
_MOST_COMPARED = 256  # Answers that the candidates are compared with.
_MOST_GROUPED = 400  # Unknown images among which groups are sought.


@dataclass(frozen=True)
class Target:
    """The `scores` of some images by a model's head. Only the `askable` ones are asked about."""

    model: Model
    scores: Scores
    prior: Prior
    askable: Tensor

    @cached_property
    def burst_of(self) -> Tensor:
        """A number for each image, which copies and the frames of a burst share."""
        _, burst_of = distinct(self.scores.embedding)
        return burst_of

    @cached_property
    def frames(self) -> Tensor:
        """For each image, how many askable ones are in its burst."""
        return self.frames_among(self.askable)

    def frames_among(self, included: Tensor) -> Tensor:
        """For each image, how many frames of its burst there are for which `included` is true."""
        per_burst = torch.bincount(self.burst_of[included], minlength=len(self.burst_of))
        return per_burst[self.burst_of]

    def learn(self, labels: Tensor, classes: int, audited: Tensor | None = None) -> "Beliefs":
        """`labels` has each image's answer or UNCHECKED. The beliefs are blind to those where `audited` is true."""
        if audited is None:
            audited = torch.zeros_like(self.askable)
        labels = labels.masked_fill(audited, UNCHECKED)
        answered = (labels != UNCHECKED).nonzero()[:, 0]
        in_view = answered[varied(labels[answered], self.scores.closest[answered], _MOST_IN_VIEW)]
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
    """What the answers so far say of the target. The learner sees those of the `answered` rows.

    A row is an image's number in the target, and a place is its number in the `_sample`.
    """

    target: Target
    labels: Tensor
    classes: int
    answered: Tensor
    audited: Tensor

    def about(self, rows: Tensor) -> Predictions:
        model, _ = self._learnt
        return model.decide(self.target.scores[rows])

    def expected_accuracy(self) -> float:
        """The share of all images that the learner thinks are right. An answer counts as right for its own frame."""
        frames = self.target.frames_among(self._is_unanswered)[self._sample].float()
        stands_for = frames * self._is_unanswered.sum() / frames.sum().clamp_min(1)
        wrong = float((1 - self._sample_predictions.confidence) @ stands_for)
        return 1 - wrong / int(self.target.askable.sum())

    @cached_property
    def is_open(self) -> Tensor:
        """For each image of the sample: whether no other frame of its burst has been answered as it is predicted."""
        burst_of = self.target.burst_of
        is_answered = self.labels != UNCHECKED
        said = paired(burst_of[is_answered], self.labels[is_answered])
        predicted = paired(burst_of[self._sample], self._sample_predictions.prediction)
        return ~torch.isin(predicted, said)

    def question(self, passed: Tensor) -> Offer | None:
        """The most useful image that has not been `passed` over, if there is one."""
        offer = self._offer(self._rank_questions(self._open_places(passed)), 1)
        return offer if offer.rows else None

    def grids(self, passed: Tensor) -> list[Offer]:
        """One grid for each class that is predicted, and for each group of unknowns. The most worthwhile come first.

        The other frames of answered bursts come last of all, since images that only look alike may be among them.
        """
        places = self._open_places(passed)
        rows = self._sample[places]
        predictions = self._sample_predictions.only(places)
        if self.audited[rows].all():  # No open image is left to ask about.
            rows = (self._is_unanswered & ~passed).nonzero()[:_MOST_IN_VIEW, 0]
            predictions = self.about(rows)

        kinds, chances = self._kinds_and_chances(predictions)
        likeliest_first = chances.argsort(descending=True, stable=True)
        grids = []
        for kind in kinds.unique().tolist():
            members = likeliest_first[kinds[likeliest_first] == kind]
            grid = self._grid(rows[members], chances[members], label=max(kind, UNKNOWN))
            if grid.rows:
                grids.append(grid)
        return sorted(grids, key=lambda grid: -grid.worth)

    @cached_property
    def slips(self) -> dict[int, int]:
        """The answered images that the other answers speak against, the clearest first, with what those say."""
        model, trial = self._learnt
        if not (model.corrector and trial):
            return {}
        chances = model.corrector.chances(trial.on_classes, trial.on_unknown, trial.barred)
        of_the_likeliest, likeliest = chances.max(1)
        of_the_answer = chances.gather(1, trial.labels[:, None])[:, 0]
        odds_against = of_the_likeliest / of_the_answer.clamp_min(1e-30)

        # Nothing can speak for the only answer of a class that the source lacks.
        can_be_judged = trial.foreseeable | (trial.labels == self.classes)
        slips = ((odds_against >= _SLIP_ODDS) & can_be_judged).nonzero()[:, 0]
        slips = slips[odds_against[slips].argsort(descending=True, stable=True)]
        rows = self._in_view[trial.rows[slips]]
        instead = torch.where(likeliest == self.classes, UNKNOWN, likeliest)[slips]
        return dict(zip(rows.tolist(), instead.tolist(), strict=True))

    # What the learner sees

    @cached_property
    def _is_unanswered(self) -> Tensor:
        return self.target.askable & (self.labels == UNCHECKED)

    @cached_property
    def _sample(self) -> Tensor:
        """The rows of some frames without an answer, each of another burst."""
        rows = self._is_unanswered.nonzero()[:, 0]
        first_frames, _ = distinct_values(self.target.burst_of[rows])
        rows = rows[first_frames]
        return rows[evenly(len(rows), _MOST_IN_VIEW)]

    @cached_property
    def _in_view(self) -> Tensor:
        """What the learner is fitted on: the answered rows, the other frames of their bursts, and the sample."""
        is_answered = torch.zeros_like(self._is_unanswered).index_fill_(0, self.answered, True)
        is_another_frame = (self.target.frames_among(is_answered) > 0) & (self.labels == UNCHECKED)
        is_in_view = (is_answered | is_another_frame).index_fill_(0, self._sample, True)
        return is_in_view.nonzero()[:, 0]

    @cached_property
    def _learnt(self) -> tuple[Model, Trial | None]:
        """The model that has learnt the answers, and the trial of its candidates."""
        model = self.target.model.bare()
        if not len(self.answered):
            return model, None
        answered = torch.searchsorted(self._in_view, self.answered)
        none_audited = torch.zeros_like(answered, dtype=torch.bool)
        checked = Checked(self.labels[self._in_view], answered, none_audited, self.classes)
        return with_corrector(model, self.target.scores[self._in_view], self.target.prior, checked)

    @cached_property
    def _sample_predictions(self) -> Predictions:
        return self.about(self._sample)

    # Choosing what to offer

    def _open_places(self, passed: Tensor) -> Tensor:
        return (self.is_open & ~passed[self._sample]).nonzero()[:, 0]

    def _rank_questions(self, places: Tensor) -> Iterator[int]:
        """The rows at these places, the most useful first. Bursts that an answer left in doubt precede all others."""
        answered_frames = self.target.frames_among(self.labels != UNCHECKED)
        in_doubt = answered_frames[self._sample[places]] > 0
        for some_places in (places[in_doubt], places[~in_doubt]):
            if len(some_places):
                yield from self._most_useful(some_places)

    def _most_useful(self, places: Tensor) -> Iterator[int]:
        places = places[evenly(len(places), _MOST_CANDIDATES)]
        candidates = self._sample_predictions.scores[places]
        labels = self.labels[self.answered]
        compared = self.answered[varied(labels, self.target.scores.closest[self.answered], _MOST_COMPARED)]
        questions = torch.cat([as_questions(candidates), as_questions(self.about(compared).scores)])
        is_compared = torch.arange(len(questions), device=questions.device) >= len(places)

        outcomes = self.classes + 1
        answers = torch.bincount(labels % outcomes, minlength=outcomes)  # UNKNOWN becomes the last outcome.
        for candidate in most_useful(questions, doubt(candidates), scarcity(candidates, answers), is_compared):
            yield int(self._sample[places[candidate]])

    def _kinds_and_chances(self, predictions: Predictions) -> tuple[Tensor, Tensor]:
        """The grid that each image belongs in, and the chance that it does.

        A kind is a class, or UNKNOWN for the outliers, or a number below that for each group of unknowns.
        """
        kinds = predictions.prediction.clone()
        chances = predictions.confidence.clone()
        is_unknown = kinds == UNKNOWN
        if is_unknown.any():
            group, cosines = self._groups(predictions.scores.embedding[is_unknown])
            kinds[is_unknown] = UNKNOWN - (group - NO_GROUP)
            chances[is_unknown] *= cosines
        return kinds, chances

    def _groups(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's group, and its cosine to that group's centre, which is 0 for an outlier."""
        settings = self.target.model.head.settings
        search = Search("torch", device=embedding.device)  # The head's may be at work in another thread.
        centres = find_groups(embedding[evenly(len(embedding), _MOST_GROUPED)], settings, search)
        group = group_of(embedding, centres, settings)
        if not len(centres):
            return group, torch.zeros_like(embedding[:, 0])
        cosines = cosines_to_centres(embedding, centres, group).clamp_min(0)
        return group, cosines.masked_fill(group == NO_GROUP, 0)

    def _grid(self, rows: Tensor, chances: Tensor, label: int) -> Offer:
        """A grid from the rows of one kind, which are sorted by their falling `chances`."""
        is_likely = chances >= _LEAST_CHANCE
        if not self.audited[rows[is_likely]].all():
            rows = rows[is_likely]
            chances = chances[is_likely]
        shown = chances[:GRID]
        clicks = 1 + (1 - shown).sum()  # One to confirm the grid, and one to take each wrong image out.
        return replace(self._offer(rows.tolist(), GRID), label=label, worth=float(shown.sum() / clicks))

    def _offer(self, ranked: Iterable[int], count: int) -> Offer:
        """So many rows that still need an answer. Whether an image is audited is only looked at once it is chosen."""
        rows = []
        covers = []
        for row in ranked:
            if row in self._audited_rows:
                covers.append(row)
            else:
                rows.append(row)
            if len(rows) == count:
                break
        return Offer(rows, covers)

    @cached_property
    def _audited_rows(self) -> set[int]:
        return set(self.audited.nonzero()[:, 0].tolist())
