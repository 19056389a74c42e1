"""The scorers of earlier versions of auto. They load a stored model, and fit nothing."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...heads.auto.gates import linear
from ...heads.auto.head import Auto, TaskValues
from ...heads.auto.inputs import Inputs
from ...heads.auto.matches import Matches
from ...heads.auto.neighbour_graph import SAME_IMAGE, NeighbourGraph, Smoothed
from ...heads.auto.settings import AutoSettings
from ...heads.auto.space import Space
from ...heads.auto.text import TextEvidence
from ...heads.core.head import Head
from ...heads.core.scores import Scores
from ...heads.core.state import under
from ...heads.recovery.guide import TEMPERATURE, Guide

_RENAMED = {"reading.": "text.", "anchors.own": "anchors.plain", "own_weight": "self_weight"}  # Earlier name: today's.

# These are the values that version 2 was released with, and its runs do not store them.
_NEAREST_EXEMPLARS = 3
_TEXT_SLOPE = 260  # From a margin to log-odds.


def scorer_of(version: int | None, method: type[Head]) -> type[Head]:
    """The class that scores a run of this version of auto, or else `method`. Version 1 lives on as recovery's guide."""
    scorers: dict[int | None, type[Head]] = {1: Guide, 2: SecondAuto, 3: ThirdAuto}
    return scorers.get(version, method)


def renamed_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A stored model's tensors under today's names."""
    for old, new in _RENAMED.items():
        state = {name.replace(f"head.{old}", f"head.{new}"): value for name, value in state.items()}
    return state


class _EarlierAuto(Auto):
    """What versions 2 and 3 share. Their probabilities are not calibrated, and each image keeps its own plain row."""

    def _load_space_and_graph(self, state: dict[str, Tensor]) -> None:
        self.space = Space(**under("space", state))
        anchors = Smoothed(**under("anchors", state))
        same = state["reach"].new_tensor(SAME_IMAGE)
        self.graph = NeighbourGraph(anchors, state["reach"], state["self_weight"], same)

    def _score_among(self, rows: Tensor, cosines: Tensor, nearest: Tensor) -> Scores:
        images = self.graph.smooth(rows, cosines, nearest, self.settings, self.smoothing)
        images = replace(images, plain=rows)
        class_scores, odds = self.judge(images)
        scores = Scores.of(class_scores / TEMPERATURE, (-odds).sigmoid(), self.embedding(images))
        return replace(scores, unsmoothed=rows.half())


class ThirdAuto(_EarlierAuto):
    """Version 3 has no near test, and its relative test has a weight of its own for the valley."""

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._load_space_and_graph(state)
        self.inputs = Inputs(**under("inputs", state))
        self.matches = Matches(**under("matches", state))
        self.tests = under("gates", state)
        self.task_values = TaskValues(*state["task_values"])
        text = under("text", state)
        self.text = TextEvidence(**text) if text else None

    def judge(self, images: Smoothed) -> tuple[Tensor, Tensor]:
        match, from_text = self.match(self.embedding(images))
        count = len(match.closest)
        valley_shift = self.matches.valley_shift.expand(count)
        domain_gap = self.task_values.domain_gap.expand(count)
        inverse_classes = self.task_values.inverse_classes.expand(count)

        for_relative = torch.stack([match.relative_score + valley_shift, valley_shift], 1)
        for_absolute = torch.stack([match.plain_score, match.core_score, domain_gap, inverse_classes], 1)
        relative = linear(for_relative, self.tests["relative"])
        absolute = linear(for_absolute, self.tests["absolute"])
        odds = -torch.logaddexp(-relative, -absolute)
        if self.text:
            odds = odds + self.text.log_odds(from_text)
        return match.class_scores, odds


class SecondAuto(_EarlierAuto):
    """Version 2 weighs twelve kinds of evidence about an image, and seven about its task, by one small network."""

    @classmethod
    def reads_middle(cls, settings: AutoSettings) -> bool:
        return False

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._load_space_and_graph(state)
        self.classes = under("classes", state)
        self.network = under("weighing", state)
        self.text = None
        if text := under("text", state):
            self.text = TextEvidence(trust=text.pop("weight"), slopes=torch.tensor(_TEXT_SLOPE), **text)

    @property
    def smoothing(self) -> float:
        return self.settings.smoothing

    def project(self, features: Tensor, of_source: bool = False) -> Tensor:
        return self.space.project(features, of_source)

    def embedding(self, images: Smoothed) -> Tensor:
        return images.blend

    def judge(self, images: Smoothed) -> tuple[Tensor, Tensor]:
        class_scores, evidence = self._class_evidence(images)
        odds = self._network_odds(evidence)
        if not self.text:
            return class_scores, odds

        cosines = self.text.cosines((images.near + images.wide) / 2)
        by_name = cosines[:, : len(self.text.naming)]
        class_scores = class_scores + self.text.naming * (by_name - by_name.amax(1, keepdim=True))
        margin = self.text.margin(cosines, class_scores.argmax(1))
        trust, least_odds, most_odds = self.text.trust
        from_text = (self.text.slopes * margin).clamp(least_odds, most_odds)
        return class_scores, odds + trust * from_text

    def _network_odds(self, evidence: Tensor) -> Tensor:
        """The log-odds of being known: a linear function of the standardised evidence, plus one hidden layer."""
        inputs = (evidence - self.network["mean"]) / self.network["spread"]
        direct = _affine(inputs, self.network["linear"])
        hidden = _affine(inputs, self.network["hidden"]).tanh()
        return direct + hidden @ self.network["output"]

    def _class_evidence(self, images: Smoothed) -> tuple[Tensor, Tensor]:
        """The (images, classes) scores, and the network's (images, 19) inputs."""
        classes = self.classes
        near = normalize(images.near, dim=1)
        wide = normalize(images.wide, dim=1)
        class_scores = (near + wide) @ classes["refined"] / 2
        closest = class_scores.argmax(1)

        refined_weights = classes["refined"].T[closest]
        own_score = (images.plain * classes["plain"].T[closest]).sum(1)
        plain_scores = wide @ classes["plain"]
        plain_score = plain_scores.gather(1, closest[:, None])[:, 0]
        plain_runner_up = plain_scores.scatter(1, closest[:, None], -1).amax(1)
        to_near_exemplars, to_the_best_exemplar = self._exemplar_cosines(near, images.plain, closest)
        lead = class_scores.topk(2).values.diff()[:, 0].abs()

        of_the_image = [
            (near * refined_weights).sum(1),
            (wide * refined_weights).sum(1),
            own_score / classes["levels"][closest],
            plain_score - plain_runner_up,
            to_near_exemplars,
            (wide * classes["cores"][closest]).sum(1),
            torch.linalg.vector_norm(images.wide, dim=1),
            images.density[:, 0],
            (images.plain * wide).sum(1),
            torch.linalg.vector_norm(images.near, dim=1),
            lead,
            to_the_best_exemplar,
        ]
        of_the_task = classes["task"].expand(len(closest), -1)
        return class_scores, torch.cat([torch.stack(of_the_image, 1), of_the_task], 1)

    def _exemplar_cosines(self, near: Tensor, plain: Tensor, closest: Tensor) -> tuple[Tensor, Tensor]:
        """A `near` row's mean cosine to its class's nearest exemplars, and a `plain` row's cosine to the nearest."""
        exemplars = self.classes["exemplars"]  # (classes, exemplars, width), filled up with rows of zeros.
        is_filler = ~exemplars.any(2)[closest]
        both = torch.stack([near, plain], 1) @ exemplars.index_select(0, closest).mT
        near_cosines, plain_cosines = both.unbind(1)
        near_cosines = near_cosines.masked_fill(is_filler, -torch.inf)
        nearest = near_cosines.topk(min(_NEAREST_EXEMPLARS, near_cosines.shape[1])).values
        mean = nearest.masked_fill(nearest.isinf(), torch.nan).nanmean(1).nan_to_num()
        return mean, plain_cosines.amax(1)


def _affine(inputs: Tensor, weights: Tensor) -> Tensor:
    """The last row of the `weights` is the intercept."""
    return inputs @ weights[:-1] + weights[-1]
