"""Learning from the target images whose labels a user has checked, on top of any head.

The `Candidates` each give an opinion on an image's class, and on whether it is unknown. The user's own answers say how
much each opinion counts: the candidates are fitted without a part of the answers, and judged on that part.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..core.features import UNCHECKED, Checked, evenly, gathered
from ..core.linear import distinct, first_of_each, principal_directions, thinned
from ..core.scores import Scores
from ..core.training import as_one_state, under
from .bursts import Bursts, hear_bursts
from .candidates import SOURCE_WORTH, USUAL_FOR_CLASSES, USUAL_FOR_UNKNOWN, Candidates, Prior, bar, varied
from .weighing import weigh

THRESHOLD = 0.5  # On the corrected unknown score.
_FOLDS, _MANY_ANSWERS = 5, 200  # So many answers teach enough in two halves, which is quicker.
FEWEST_JUDGED = 8  # Fewer answers would move the weights by chance alone.
MOST_OTHERS, _MOST_JUDGED = 1024, 4096  # Images without an answer to self-train on, and answers to weigh by.
_HALF_WAY = 2.5  # The log-odds of unknown that give an unknown score of 0.75. A sigmoid would round to ties.
_WIDEST = 256
_BLOCK = 4096


@dataclass(frozen=True)
class Trial:
    """What candidates that had not seen them said of some answered images, which are the `rows` of the target."""

    rows: Tensor
    labels: Tensor
    on_classes: Tensor  # (answers, classes, 5)
    on_unknown: Tensor  # (answers, 4)
    barred: Tensor  # (answers, classes)

    @classmethod
    def run(cls, prior: Prior, scores: Scores, rows: Tensor, labels: Tensor, outcomes: int, others: Scores) -> "Trial":
        folds, answered = _folds(labels), scores[rows]
        judged = varied(labels, labels, _MOST_JUDGED)
        parts = []
        for fold in folds[judged].unique():
            seen, places = folds != fold, (folds[judged] == fold).nonzero()[:, 0]
            candidates = Candidates.fit(prior, answered[seen], labels[seen], outcomes, others).for_other_images()
            on_classes, on_unknown = candidates.opinions(answered[judged[places]])
            barred = candidates.barred[:-1].expand(len(places), -1)
            parts.append((places, {"on_classes": on_classes[:, :-1], "on_unknown": on_unknown, "barred": barred}))
        return cls(rows[judged], labels[judged], **gathered(parts, len(judged)))

    @property
    def foreseeable(self) -> Tensor:
        """Whether the candidates knew the answer's class. For any other, unknown was the right thing to say."""
        return ~pad(self.barred, (0, 1), value=True).gather(1, self.labels[:, None])[:, 0]

    def weights(self, for_classes: Tensor, for_unknown: Tensor) -> tuple[Tensor, Tensor]:
        """From the usual weights."""
        known, worth = self.foreseeable, self._worth(self.labels)
        for_classes = weigh(self.on_classes[known], self.barred[known], self.labels[known], worth[known], for_classes)

        # However many easy images are confirmed, the few that show the head's rejections wrong must count as they did.
        worth = self._worth(2 * self.labels + (self.on_unknown[:, 0] > 0.5))
        unknown = self.labels == self.barred.shape[1]
        if not unknown.all():  # Unknown stands for several classes.
            worth = torch.where(unknown, worth.maximum(worth[~unknown].mean()), worth)
        either = torch.stack([torch.zeros_like(self.on_unknown), self.on_unknown], 1)
        never = torch.zeros_like(either[:, :, 0], dtype=torch.bool)
        return for_classes, weigh(either, never, (~known).long(), worth, for_unknown)

    def _worth(self, kinds: Tensor) -> Tensor:
        """Questions are hard and grids are easy, so answers are no fair sample.

        Those of one kind therefore count no more together than a typical class's do.
        """
        classes = self.barred.shape[1]
        sizes = torch.bincount(self.labels, minlength=classes)[:classes] + SOURCE_WORTH
        typical = classes / (1 / sizes).sum()
        return (typical / (torch.bincount(kinds)[kinds] + SOURCE_WORTH)).clamp_max(1)


@dataclass(frozen=True)
class Corrector:
    """It holds all that it scores by. Its outcomes are the classes, and unknown last."""

    candidates: Candidates
    for_classes: Tensor  # The weights of their opinions.
    for_unknown: Tensor
    bursts: Bursts
    directions: Tensor | None = None  # It sees a wide embedding along these alone.

    @classmethod
    def fit(cls, scores: Scores, prior: Prior, checked: Checked) -> tuple["Corrector", Trial | None]:
        """The corrector, and the trial of its candidates unless no answer teaches."""
        outcomes = checked.classes + 1
        directions = _leading_directions(scores, prior)
        if directions is not None:
            scores, prior = _narrowed(scores, directions), replace(prior, means=prior.means @ directions)
        rows = checked.rows.sort().values
        labels = checked.labels[rows] % outcomes
        bursts, teaching = hear_bursts(scores, rows, labels, _expected(scores[rows], labels, prior, outcomes), outcomes)
        rows, labels = rows[teaching], labels[teaching]
        distinct_rows = distinct(scores.embedding)[0]
        unanswered = distinct_rows[checked.labels[distinct_rows] == UNCHECKED]
        others = scores[unanswered[evenly(len(unanswered), MOST_OTHERS)]]

        for_classes = prior.means.new_tensor(list(USUAL_FOR_CLASSES.values()))
        for_unknown = prior.means.new_tensor(list(USUAL_FOR_UNKNOWN.values()))
        candidates = Candidates.fit(prior, scores[rows], labels, outcomes, others)
        if len(unanswered) > 2 * MOST_OTHERS:
            candidates = candidates.for_other_images()
        trial = Trial.run(prior, scores, rows, labels, outcomes, others) if len(rows) else None
        if trial and len(rows) >= FEWEST_JUDGED:
            for_classes, for_unknown = trial.weights(for_classes, for_unknown)
        else:
            for_classes[1:] *= (
                len(rows) / FEWEST_JUDGED
            )  # The head keeps the lead while nothing vouches for the others.
            for_classes = _as_sure_as_the_head(for_classes, candidates, scores[thinned(distinct_rows, MOST_OTHERS)])
        return cls(candidates, for_classes, for_unknown, bursts, directions), trial

    @property
    def scale(self) -> Tensor:
        """The head's threshold, and the spread of its unknown scores."""
        return self.candidates.scale

    def correct(self, scores: Scores) -> Scores:
        if len(scores.closest) > _BLOCK:
            return scores.in_blocks(self.correct, _BLOCK)
        narrow = scores if self.directions is None else _narrowed(scores, self.directions)
        on_classes, on_unknown = self.candidates.opinions(narrow)
        chances = self.chances(on_classes[:, :-1], on_unknown, self.candidates.barred[:-1])
        chances = self.bursts.apply(narrow, chances)
        known, unknown = chances[:, :-1].sum(1), chances[:, -1]
        probabilities = chances[:, :-1] / known[:, None]
        top, classes = probabilities.topk(2)
        odds = unknown.log() - known.log()
        return replace(
            scores,
            closest=classes[:, 0],
            runner_up=classes[:, 1],
            unknown_score=THRESHOLD + odds / (odds.abs() + _HALF_WAY) / 2,
            confidence=top[:, 0],
            probabilities=probabilities,
            unknown_chance=unknown,
        )

    def chances(self, on_classes: Tensor, on_unknown: Tensor, barred: Tensor) -> Tensor:
        """(images, outcomes), from the candidates' opinions."""
        logits = bar((on_classes * self.for_classes).sum(2), barred)
        odds = (on_unknown * self.for_unknown).sum(1, keepdim=True).clamp(-30, 30)  # So that neither chance is nought.
        return torch.cat([logits.softmax(1) / (1 + odds.exp()), 1 / (1 + (-odds).exp())], 1)

    def renumbered(self, numbers: Tensor) -> "Corrector":
        """Class i is now `numbers[i]`, and no two are merged."""
        order = pad(numbers.argsort(), (0, 1), value=len(numbers))
        bursts = replace(self.bursts, shares=self.bursts.shares[:, order])
        return replace(self, candidates=self.candidates.reordered(order), bursts=bursts)

    def state(self) -> dict[str, Tensor]:
        tensors = {name: part for name, part in vars(self).items() if isinstance(part, Tensor)}
        return tensors | as_one_state(candidates=self.candidates, bursts=self.bursts)

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Corrector":
        candidates, bursts = Candidates(**under("candidates", state)), Bursts(**under("bursts", state))
        return cls(candidates, state["for_classes"], state["for_unknown"], bursts, state.get("directions"))


def _leading_directions(scores: Scores, prior: Prior) -> Tensor | None:
    """None unless the embedding is so wide that the many regressions would be slow."""
    width = max(_WIDEST, len(prior.means))
    if scores.embedding.shape[1] <= width:
        return None
    return principal_directions(torch.cat([prior.means, thinned(scores.embedding, MOST_OTHERS)]), width)[0]


def _narrowed(scores: Scores, directions: Tensor) -> Scores:
    embedding, own_rows = (normalize(rows @ directions, dim=1) for rows in (scores.embedding, scores.own_rows()))
    return replace(scores, embedding=embedding, unsmoothed=own_rows, detail=None)


def _expected(answered: Scores, labels: Tensor, prior: Prior, outcomes: int) -> Tensor:
    """Whether the head foresaw each answer. It is right to call a new class unknown."""
    in_the_source = pad(prior.means.any(1), (0, outcomes - len(prior.means)))
    return torch.where(answered.unknown_score > prior.threshold, ~in_the_source[labels], labels == answered.closest)


def _as_sure_as_the_head(weights: Tensor, candidates: Candidates, scores: Scores) -> Tensor:
    """Scaled to give the head's mean confidence, for want of anything better. That changes no prediction."""
    logits = bar(candidates.opinions(scores)[0] @ weights, candidates.barred)[:, :-1]
    factors = torch.logspace(-1, 1, 21, device=weights.device)
    confidences = torch.stack([(factor * logits).softmax(1).amax(1).mean() for factor in factors])
    return weights * factors[(confidences - scores.confidence.mean()).abs().argmin()]


def _folds(labels: Tensor) -> Tensor:
    """Each answer's fold. A class is dealt out over all of them, in a way that does not depend on its number."""
    kinds = labels.unique(return_inverse=True)[1]
    order = first_of_each(kinds)[kinds].argsort(stable=True)
    return order.argsort() % (_FOLDS if len(labels) < _MANY_ANSWERS else 2)
