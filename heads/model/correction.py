"""Learning from the target images whose labels a user has checked, on top of any head.

The `Candidates` each give an opinion on an image's class, and on whether it is unknown. A `Trial` on the user's own
answers says how much each opinion counts. `Bursts` says when an answer holds for the other frames of its burst.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..core.features import UNCHECKED, Checked, evenly
from ..core.linear import distinct, principal_directions, thinned
from ..core.scores import Scores
from ..core.state import as_one_state, under
from .bursts import Bursts, fit_bursts
from .candidates import HEAD, USUAL_FOR_CLASSES, USUAL_FOR_UNKNOWN, Candidates, bar
from .prior import Prior
from .trial import Trial

THRESHOLD = 0.5  # On the corrected unknown score.
_HALF_WAY = 2.5  # The log-odds of unknown that give an unknown score of 0.75. A sigmoid would round to ties.
_MOST_ODDS = 30  # The log-odds of unknown stay within this, so that neither chance is zero.
_FEWEST_JUDGED = 8  # Fewer answers would move the weights by chance alone.

# These keep a fit quick enough for the labelling page, and its memory small.
_MOST_OTHERS = 1024  # Images without an answer, to self-train on.
_MOST_DIRECTIONS = 256  # Of the embedding, unless there are more classes.
_BLOCK = 4096  # Images that are corrected at once.


@dataclass(frozen=True)
class Corrector:
    """Turns a head's scores into scores that agree with the answers."""

    candidates: Candidates
    for_classes: Tensor  # The weights of their opinions on the class,
    for_unknown: Tensor  # and of those on being unknown.
    bursts: Bursts
    directions: Tensor | None = None  # It sees a wide embedding along these alone.

    @classmethod
    def fit(cls, scores: Scores, prior: Prior, checked: Checked) -> tuple["Corrector", Trial | None]:
        """The corrector, and the trial of its candidates unless no answer teaches."""
        outcomes = checked.classes + 1
        directions = _leading_directions(scores, prior)
        if directions is not None:
            scores = _narrowed(scores, directions)
            prior = replace(prior, means=prior.means @ directions)

        first_frames, burst_of = distinct(scores.embedding)
        rows = checked.rows.sort().values
        labels = checked.labels[rows] % outcomes  # UNKNOWN becomes the last outcome.
        bursts, teaching = fit_bursts(scores, burst_of, prior, rows, labels, outcomes)
        rows = rows[teaching]
        labels = labels[teaching]

        typical = scores[thinned(first_frames, _MOST_OTHERS)]
        prior = prior.within_reach_of(typical)
        unanswered = first_frames[checked.labels[first_frames] == UNCHECKED]
        others = scores[unanswered[evenly(len(unanswered), _MOST_OTHERS)]]
        candidates = Candidates.fit(prior, scores[rows], labels, outcomes, others)
        if len(unanswered) > 2 * _MOST_OTHERS:
            candidates = candidates.for_other_images()

        for_classes = prior.means.new_tensor(list(USUAL_FOR_CLASSES.values()))
        for_unknown = prior.means.new_tensor(list(USUAL_FOR_UNKNOWN.values()))
        trial = Trial.run(prior, scores, rows, labels, outcomes, others) if len(rows) else None
        if trial and len(rows) >= _FEWEST_JUDGED:
            for_classes = trial.for_classes(for_classes)
            one_named_group = len(labels.unique()) == 1 and not prior.has(labels[0])
            if not one_named_group:  # That would say nothing of the other rejected images.
                for_unknown = trial.for_unknown(for_unknown)
        else:
            # Nothing vouches for the other candidates yet, so the head keeps the lead.
            for_classes[HEAD + 1 :] *= len(rows) / _FEWEST_JUDGED
            for_classes = _as_sure_as_the_head(for_classes, candidates, typical)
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

        known = chances[:, :-1].sum(1)
        unknown = chances[:, -1]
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
        """The (images, outcomes) probabilities, from the opinions. `on_classes` and `barred` leave unknown out."""
        logits = bar((on_classes * self.for_classes).sum(2), barred)
        odds = (on_unknown * self.for_unknown).sum(1, keepdim=True).clamp(-_MOST_ODDS, _MOST_ODDS)
        of_the_classes = logits.softmax(1) / (1 + odds.exp())
        of_unknown = 1 / (1 + (-odds).exp())
        return torch.cat([of_the_classes, of_unknown], 1)

    def renumbered(self, numbers: Tensor) -> "Corrector":
        """A copy in which class i is `numbers[i]`. No two classes may get one number."""
        order = pad(numbers.argsort(), (0, 1), value=len(numbers))  # Unknown stays last.
        bursts = replace(self.bursts, shares=self.bursts.shares[:, order])
        return replace(self, candidates=self.candidates.reordered(order), bursts=bursts)

    def state(self) -> dict[str, Tensor]:
        tensors = {name: part for name, part in vars(self).items() if isinstance(part, Tensor)}
        return tensors | as_one_state(candidates=self.candidates, bursts=self.bursts)

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Corrector":
        candidates = Candidates(**under("candidates", state))
        bursts = Bursts(**under("bursts", state))
        return cls(candidates, state["for_classes"], state["for_unknown"], bursts, state.get("directions"))


def _leading_directions(scores: Scores, prior: Prior) -> Tensor | None:
    """The principal directions of an embedding that is so wide that the many regressions would be slow, or None."""
    width = max(_MOST_DIRECTIONS, len(prior.means))
    if scores.embedding.shape[1] <= width:
        return None
    rows = torch.cat([prior.means, thinned(scores.embedding, _MOST_OTHERS)])
    directions, _ = principal_directions(rows, width)
    return directions


def _narrowed(scores: Scores, directions: Tensor) -> Scores:
    embedding = normalize(scores.embedding @ directions, dim=1)
    own_rows = normalize(scores.own_rows() @ directions, dim=1)
    return replace(scores, embedding=embedding, unsmoothed=own_rows, detail=None)


def _as_sure_as_the_head(weights: Tensor, candidates: Candidates, scores: Scores) -> Tensor:
    """Scale the weights to give the head's mean confidence, for want of anything better. No prediction changes."""
    logits = bar(candidates.opinions(scores).on_classes @ weights, candidates.barred)[:, :-1]
    factors = torch.logspace(-1, 1, 21, device=weights.device)
    confidences = torch.stack([(factor * logits).softmax(1).amax(1).mean() for factor in factors])
    misses = (confidences - scores.confidence.mean()).abs()
    return weights * factors[misses.argmin()]
