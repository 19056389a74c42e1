"""The scorers of earlier versions of auto. They load a stored model, and fit nothing."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...heads.auto.gates import weighed
from ...heads.auto.head import Auto
from ...heads.auto.matches import Matches
from ...heads.auto.neighbour_graph import SAME_IMAGE, NeighbourGraph, Smoothed
from ...heads.auto.settings import AutoSettings
from ...heads.auto.space import Inputs, Space
from ...heads.auto.text import TextEvidence
from ...heads.core.head import Head
from ...heads.core.scores import Scores
from ...heads.core.training import under
from ...heads.recovery.guide import TEMPERATURE, Guide

_RENAMED = {"reading.": "text.", "anchors.own": "anchors.plain", "own_weight": "self_weight"}
_NEAREST_EXEMPLARS = 3
_TEXT_SLOPE = 260  # From a margin to log-odds.


def scorer_of(version: int | None, method: type[Head]) -> type[Head]:
    """Version 1 lives on as the guide of semantic recovery."""
    scorers: dict[int | None, type[Head]] = {1: Guide, 2: SecondAuto, 3: ThirdAuto}
    return scorers.get(version, method)


def renamed_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    for old, new in _RENAMED.items():
        state = {name.replace(f"head.{old}", f"head.{new}"): value for name, value in state.items()}
    return state


class _EarlierAuto(Auto):
    """Its probabilities are not calibrated, and an image is never wholly taken for its anchor."""

    def _load_graph(self, state: dict[str, Tensor]) -> None:
        self.space = Space(**under("space", state))
        same = state["reach"].new_tensor(SAME_IMAGE)
        self.graph = NeighbourGraph(Smoothed(**under("anchors", state)), state["reach"], state["self_weight"], same)

    def _score_among(self, rows: Tensor, cosines: Tensor, nearest: Tensor) -> Scores:
        images = replace(self.graph.smooth(rows, cosines, nearest, self.settings, self.smoothing), plain=rows)
        fits, odds = self.judge(images)
        scores = Scores.of(fits / TEMPERATURE, (-odds).sigmoid(), self.embedding(images))
        return replace(scores, unsmoothed=rows.half())


class ThirdAuto(_EarlierAuto):
    """Two tests, of which the relative one has a weight of its own for the valley."""

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._load_graph(state)
        self.inputs = Inputs(**under("inputs", state))
        self.matches = Matches(**under("matches", state))
        self.tests = under("gates", state)
        self.task_values = state["task_values"]
        self.text = TextEvidence(**saved) if (saved := under("text", state)) else None

    def judge(self, images: Smoothed) -> tuple[Tensor, Tensor]:
        fits, measured, from_text = self.class_evidence(self.embedding(images))
        valley = self.matches.levels[1].expand(len(fits), 1)
        relative = weighed(torch.cat([measured[:, :1] + valley, valley], 1), self.tests["relative"])
        of_the_task = self.task_values[:2].expand(len(fits), -1)
        absolute = weighed(torch.cat([measured[:, 1:], of_the_task], 1), self.tests["absolute"])
        odds = -torch.logaddexp(-relative, -absolute)
        return fits, odds + ((from_text * self.text.slopes).sum(1) if self.text else 0)


class SecondAuto(_EarlierAuto):
    """Twelve kinds of evidence about an image and seven about its task, weighed by one small network."""

    @classmethod
    def reads_middle(cls, settings: AutoSettings) -> bool:
        return False

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._load_graph(state)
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
        fits, evidence = self._class_evidence(images)
        inputs = (evidence - self.network["mean"]) / self.network["spread"]
        linear = self.network["linear"]
        hidden = self.network["hidden"]
        odds = inputs @ linear[:-1] + linear[-1] + (inputs @ hidden[:-1] + hidden[-1]).tanh() @ self.network["output"]
        if not self.text:
            return fits, odds
        cosines = self.text.cosines((images.near + images.wide) / 2)
        by_name = cosines[:, : len(self.text.naming)]
        fits = fits + self.text.naming * (by_name - by_name.amax(1, keepdim=True))
        trust, least, most = self.text.trust
        return fits, odds + trust * (self.text.slopes * self.text.margin(cosines, fits.argmax(1))).clamp(least, most)

    def _class_evidence(self, images: Smoothed) -> tuple[Tensor, Tensor]:
        classes = self.classes
        near = normalize(images.near, dim=1)
        wide = normalize(images.wide, dim=1)
        fits = (near + wide) @ classes["refined"] / 2
        closest = fits.argmax(1)
        plain = wide @ classes["plain"]
        exemplars = classes["exemplars"].index_select(0, closest)
        cosines, plain_cosines = (torch.stack([near, images.plain], 1) @ exemplars.mT).unbind(1)
        cosines = cosines.masked_fill(~classes["exemplars"].any(2)[closest], -torch.inf)
        nearest = cosines.topk(min(_NEAREST_EXEMPLARS, cosines.shape[1])).values
        of_the_image = [
            (near * classes["refined"].T[closest]).sum(1),
            (wide * classes["refined"].T[closest]).sum(1),
            (images.plain * classes["plain"].T[closest]).sum(1) / classes["levels"][closest],
            plain.gather(1, closest[:, None])[:, 0] - plain.scatter(1, closest[:, None], -1).amax(1),
            nearest.masked_fill(nearest.isinf(), torch.nan).nanmean(1).nan_to_num(),
            (wide * classes["cores"][closest]).sum(1),
            torch.linalg.vector_norm(images.wide, dim=1),
            images.density[:, 0],
            (images.plain * wide).sum(1),
            torch.linalg.vector_norm(images.near, dim=1),
            fits.topk(2).values.diff()[:, 0].abs(),
            plain_cosines.amax(1),
        ]
        return fits, torch.cat([torch.stack(of_the_image, 1), classes["task"].expand(len(fits), -1)], 1)
