"""Five plain classifiers of the target, each of which sees the source and the answers in its own way.

An outcome is a class, or unknown, which comes last. Every outcome weighs the same in them, however many answers it has,
so a common class does not crowd out a rare one, and a class without an answer keeps what the source taught.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from ...retrieval.sums import sums_by
from ..core.linear import place_in_class, ridge
from ..core.scores import Scores

# The weights of the opinions on the class, and on whether an image is unknown, until the answers say otherwise.
USUAL_FOR_CLASSES = {"head": 1.0, "means": 4.0, "ridge": 8.0, "self-trained": 6.0, "nearby": 1.0}
USUAL_FOR_UNKNOWN = {"head rejects": 4.0, "head accepts": 4.0, "nearby": 8.0, "as a class": 0.5}

SOURCE_WORTH = 3  # The source's mean of a class counts as so many answers.
PENALTY = 0.1  # Of a ridge regression in which each outcome weighs 1.
REACH, NOISE = 0.2, 0.3  # Of the Gaussian process. Its kernel falls by a factor of e over that cosine distance.
_STAYING = 0.2  # In the domains' common shift, each source class also counts this much for no shift at all.
_SOME_CLASSES = 20  # Among more, the head's choice counts more, since some class fits the others by chance.
_BEST_MATCHES = 0.99  # A quantile.
MOST_CENTRES = 512
SAME = 0.9999  # From this cosine on, two embeddings are of one image, or of frames of one burst.
_FADE = 0.0001  # That sets in over so much of the cosine.
_OF_NO_OUTCOME = {"scale", "guessed", "centres", "nearby_unknown"}


@dataclass(frozen=True)
class Prior:
    """What is known before any answer. `means` are the source classes', in the head's space."""

    means: Tensor
    threshold: float  # The head's, on its unknown scores,
    spread: float  # and how widely those spread.

    def has(self, outcomes: Tensor) -> Tensor:
        """Whether each is a class of the source."""
        return torch.isin(outcomes, self.means.any(1).nonzero())

    def within_reach_of(self, target: Scores) -> "Prior":
        """With the means shortened until the target's best matches reach them.

        A mean of few images, or of a far domain, is long in ways that no target image shares. Its class would then lose
        all its images to the first class that gets an answer.
        """
        means = self.means[self.means.any(1)]
        reached = (target.own_rows() @ means.T).amax(1).quantile(_BEST_MATCHES)
        return replace(self, means=self.means * (reached / means.square().sum(1).mean()).clamp(0.01, 1))


@dataclass(frozen=True)
class Candidates:
    """The last axis of each tensor is the outcomes, except in those of `_OF_NO_OUTCOME`."""

    scale: Tensor  # The prior's threshold and spread.
    counts: Tensor  # Of the answers.
    barred: Tensor  # Neither the source nor an answer shows it.
    means: Tensor  # These three are linear classifiers, whose last row is the intercept.
    ridge: Tensor
    self_trained: Tensor
    guessed: Tensor  # The embeddings of the images without an answer that it was trained on,
    left_out: Tensor  # and what it would say of each if it had not been.
    centres: Tensor  # The embeddings of some answered images, which are the Gaussian process's points.
    nearby: Tensor
    nearby_unknown: Tensor

    @classmethod
    def fit(cls, prior: Prior, answered: Scores, labels: Tensor, outcomes: int, others: Scores) -> "Candidates":
        """From the `answered` images with their outcomes, and some `others` of the target."""
        source = pad(prior.means, (0, 0, 0, outcomes - len(prior.means)))
        counts = torch.bincount(labels, minlength=outcomes).float()
        centres = varied(labels, answered.closest, MOST_CENTRES)
        linear = _ridge(source, answered.own_rows(), labels)
        means = _class_means(source, answered.embedding, labels)
        first = cls(
            scale=torch.tensor([prior.threshold, prior.spread], dtype=torch.float64),
            counts=counts,
            barred=~source.any(1) & (counts == 0),
            means=means,
            ridge=linear,
            self_trained=torch.zeros_like(linear),
            guessed=others.embedding,
            left_out=counts.new_zeros(len(others.closest), outcomes),
            centres=answered.embedding[centres],
            nearby=counts.new_zeros(len(centres), outcomes),
            nearby_unknown=counts.new_zeros(len(centres)),
        )
        nearby, nearby_unknown = first._regress_errors(answered[centres], labels[centres])
        second = replace(first, nearby=nearby, nearby_unknown=nearby_unknown)
        self_trained, left_out = first._self_train(answered, labels, others)
        return replace(second, self_trained=self_trained, left_out=left_out)

    def opinions(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """(images, outcomes, 5) and (images, 4), in the order of USUAL_FOR_CLASSES and of USUAL_FOR_UNKNOWN."""
        nearby, nearby_unknown = self._of_the_nearby(scores)
        self_trained = _with_one(scores.own_rows()) @ self.self_trained
        if len(self.guessed):  # An image's own guess would only confirm itself.
            place, same = find_again(scores, self.guessed)
            self_trained = self_trained.lerp(self.left_out[place], same)
        on_classes = torch.stack([*self._first_opinions(scores), self_trained, nearby], 2)

        logits = self._usual_logits(on_classes)
        evidence = self.counts[-1] / (self.counts[-1] + SOURCE_WORTH)  # Nought until an answer says unknown.
        as_a_class = evidence * (logits[:, -1] - logits[:, :-1].amax(1))
        rejected = self._rejected(scores)
        return on_classes, torch.stack([rejected, rejected - 1, nearby_unknown, as_a_class], 1)

    def _first_opinions(self, scores: Scores) -> list[Tensor]:
        """Those of the head, the means and the ridge regression."""
        rejected = self._rejected(scores)[:, None]
        classes = len(self.counts) - 1
        vote = (1 - rejected) * max(1, classes / _SOME_CLASSES) ** 0.5
        for_classes = torch.zeros_like(rejected).expand(-1, classes).scatter(1, scores.closest[:, None], vote)
        of_the_head = torch.cat([for_classes, rejected], 1)
        return [of_the_head, _with_one(scores.embedding) @ self.means, _with_one(scores.own_rows()) @ self.ridge]

    def _of_the_nearby(self, scores: Scores) -> tuple[Tensor, Tensor]:
        if not len(self.centres):  # Some runtimes refuse an ONNX file with an empty product.
            nothing = torch.zeros_like(scores.confidence)
            return nothing[:, None].expand(-1, len(self.counts)), nothing
        kernel = self._kernel(scores)
        return kernel @ self.nearby, kernel @ self.nearby_unknown

    def _usual_logits(self, opinions: Tensor) -> Tensor:
        usual = opinions.new_tensor(list(USUAL_FOR_CLASSES.values()))
        return bar((opinions * usual[: opinions.shape[2]]).sum(2), self.barred)

    def _rejected(self, scores: Scores) -> Tensor:
        return scores.rough_unknown_chance(*self.scale.tolist())

    def _kernel(self, scores: Scores) -> Tensor:
        return (scores.embedding @ self.centres.T).sub_(1).div_(REACH).exp_()

    def _regress_errors(self, centres: Scores, labels: Tensor) -> tuple[Tensor, Tensor]:
        """A Gaussian process on what the ridge regression still gets wrong, and on the head's wrong rejections."""
        wanted = one_hot(labels, len(self.counts)).float()
        of_the_ridge = wanted - _with_one(centres.own_rows()) @ self.ridge
        of_the_head = 2 * (wanted[:, -1] - self._rejected(centres))
        covariance = self._kernel(centres) + NOISE * torch.eye(len(labels), device=labels.device)
        errors = torch.cat([of_the_ridge, of_the_head[:, None]], 1)
        weights = torch.cholesky_solve(errors, torch.linalg.cholesky(covariance))
        return weights[:, :-1], weights[:, -1]

    def _self_train(self, answered: Scores, labels: Tensor, others: Scores) -> tuple[Tensor, Tensor]:
        """A ridge regression on the answers, and on what the first three candidates guess for the `others`.

        Also returns what it says of each of those when that one is left out, which follows from its leverage.
        """
        guesses = self._usual_logits(torch.stack(self._first_opinions(others), 2)).softmax(1)
        beliefs = torch.cat([one_hot(labels, len(self.counts)).float(), guesses])
        inputs = _with_one(torch.cat([answered.own_rows(), others.own_rows()]))
        shares = normalize(beliefs, p=1, dim=0)
        inverse = ridge(inputs, shares.sum(1), torch.eye(inputs.shape[1], device=inputs.device), PENALTY)
        weights = inverse @ (inputs.T @ shares)
        inputs = inputs[len(labels) :]
        shares = shares[len(labels) :]
        influence = ((inputs @ inverse) * inputs).sum(1, keepdim=True) * shares
        return weights, (inputs @ weights - influence) / (1 - influence.sum(1, keepdim=True))

    def for_other_images(self) -> "Candidates":
        """Quicker, where few or none of the images to come were self-trained on."""
        return replace(self, guessed=self.guessed[:0], left_out=self.left_out[:0])

    def reordered(self, order: Tensor) -> "Candidates":
        """Outcome i is what `order[i]` was."""
        by_outcome = vars(self).keys() - _OF_NO_OUTCOME
        return replace(self, **{name: getattr(self, name)[..., order] for name in by_outcome})


def find_again(scores: Scores, embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's place among the `embeddings`, and (images, 1): 1 if it is that one, and 0 if it is only nearest."""
    cosine, place = (scores.embedding @ embeddings.T).max(1)
    return place, (1 + (cosine[:, None] - SAME) / _FADE).clamp(0, 1)


def bar(logits: Tensor, barred: Tensor) -> Tensor:
    """Finite, so that the result may be multiplied by nought."""
    return logits - 1e4 * barred


def varied(labels: Tensor, closest: Tensor, most: int) -> Tensor:
    """The places of at most so many answers. Those of a rare class, or that correct a rare error, are kept first."""
    kinds, order = (labels * 2**32 + closest).unique(return_inverse=True)[1].sort(stable=True)
    places = torch.empty_like(order).index_copy_(0, order, place_in_class(kinds))
    return places.argsort(stable=True)[:most].sort().values


def _class_means(source: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """The classifier by the nearest mean. Each mean starts at the source's, and moves with its answers."""
    points, memberships = _with_the_source(source, rows, labels)
    means = points.T @ normalize(memberships, p=1, dim=0)
    return torch.cat([means, -means.square().sum(0, keepdim=True) / 2])


def _ridge(source: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    points, memberships = _with_the_source(source, rows, labels)
    inputs = _with_one(points)
    shares = normalize(memberships, p=1, dim=0)
    return ridge(inputs, shares.sum(1), inputs.T @ shares, PENALTY)


def _with_the_source(source: Tensor, rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The source's means and the answered rows, and how much each of these counts for each outcome.

    The means first move by the shift that the answered classes have in common. It is large where one class fills the
    target, since a head centres each domain by itself.
    """
    outcomes = len(source)
    in_the_source = source.any(1)
    counts = torch.bincount(labels, minlength=outcomes)
    weights = in_the_source / (counts + SOURCE_WORTH)
    offsets = sums_by(labels, rows, outcomes) - counts[:, None] * source
    shift = weights @ offsets / (weights @ counts.float() + _STAYING * in_the_source.sum())
    memberships = torch.cat([SOURCE_WORTH * in_the_source.float().diag(), one_hot(labels, outcomes)])
    return torch.cat([source + shift, rows]), memberships


def _with_one(rows: Tensor) -> Tensor:
    return pad(rows, (0, 1), value=1.0)
