"""The default rule: several kinds of evidence about each image, weighed by one model."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..features import Features, Task
from ..head import Head, Scores, in_one_shape, runner_up, small_blocks
from ..training import Monitor, under
from . import doubts
from .centring import own_centres
from .evidence import Classes
from .reading import Reading
from .settings import AutoSettings
from .space import Space
from .surroundings import LEAST_NEIGHBOURS, Placed, Surroundings
from .weighing import Weighing

_BLOCK = 2048
_SEARCHED_TOGETHER = 512  # Small blocks.
_STEEPNESS = 3  # A strictness of 0.6 in place of 0.5 asks for about three times the odds.


class EvidenceRule(Head[AutoSettings]):
    def fit(self, task: Task, monitor: Monitor) -> Scores:
        anchor_of, self.weighing = self.survey(task), Weighing.fitted(self.device)
        self.reading = Reading.fit(task, self.space) if task.words and self.settings.text else None
        anchors, strictness = self.surroundings.anchors, self.settings.strictness
        rows = torch.arange(len(anchor_of), device=self.device).split(_BLOCK)
        scores = Scores.gather(((part, self._scores(anchors[anchor_of[part]])) for part in rows), len(anchor_of))
        self.threshold = (1 - strictness) ** _STEEPNESS / ((1 - strictness) ** _STEEPNESS + strictness**_STEEPNESS)
        rejected = float((scores.unknown_score > self.threshold).float().mean())
        self.findings.unknown_range = doubts.unknown_range(scores.unknown_score)
        self.findings.warnings = doubts.warnings_for(
            doubts.is_unclear(scores.unknown_score), rejected, len(anchors.own)
        )
        return scores

    def survey(self, task: Task) -> Tensor:
        """Fit all that the evidence needs, and return each target image's anchor."""
        settings, search = self.settings, self.search
        self.space, source, anchors, anchor_of = Space.fit(task, settings, search, own_centres, LEAST_NEIGHBOURS)
        self.surroundings = Surroundings.fit(anchors, settings, search)
        self.classes = Classes.fit(source, task.labels, self.surroundings.anchors, settings)
        return anchor_of

    def place(self, features: Tensor) -> Placed:
        rows = self.space.project(features)
        return self.surroundings.place(rows, *self._nearest(rows), self.settings)

    def score_all(self, features: Features) -> Scores:
        """As `score` block by block, but many images are searched at once, which an index does far more quickly."""

        def scored(rows: Tensor, cosines: Tensor, found: Tensor) -> Scores:
            return self._scores(self.surroundings.place(rows, cosines, found, self.settings))

        def parts() -> Iterator[tuple[Tensor, Scores]]:
            projected = (
                (numbers, in_one_shape(self.space.project, block)) for numbers, block in small_blocks(features)
            )
            while many := list(islice(projected, _SEARCHED_TOGETHER)):
                nearest = self._nearest(torch.cat([rows for _, rows in many]))
                own = (part.split([len(rows) for _, rows in many]) for part in nearest)
                for (numbers, rows), cosines, found in zip(many, *own, strict=True):
                    yield numbers, in_one_shape(scored, rows, cosines, found)

        return Scores.gather(parts(), features.rows)

    def _nearest(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        anchors = self.surroundings.anchors.own
        found = self.search.among(rows, anchors, self.settings.neighbours)[1]
        # Worked out again row by row, because a search rounds differently with the number of its queries.
        parts = zip(rows.split(_BLOCK), found.split(_BLOCK), strict=True)
        return torch.cat([(anchors[own] * part[:, None]).sum(2) for part, own in parts]), found

    def score(self, features: Tensor) -> Scores:
        return self._scores(self.place(features))

    def embed_source(self, features: Tensor) -> Tensor:
        return self.space.project(features, of_source=True)

    def _scores(self, images: Placed) -> Scores:
        fits, evidence = self.classes.evidence(images)
        odds = self.weighing(evidence)
        if self.reading:
            cosines = self.reading.cosines(images)
            fits = fits + self.reading.for_classes(cosines)
            odds = odds + self.reading.for_known(cosines, fits.argmax(1))
        closest, confidence = fits.argmax(1), (fits / doubts.TEMPERATURE).softmax(1).amax(1)
        embedding = normalize(normalize(images.near, dim=1) + normalize(images.wide, dim=1), dim=1)
        second, unsmoothed = runner_up(fits, closest), images.own.half()  # Half precision, to save memory.
        return Scores(closest, (-odds).sigmoid(), confidence, embedding, runner_up=second, unsmoothed=unsmoothed)

    def state(self) -> dict[str, Tensor]:
        """With the weighing, so that a stored run keeps its predictions when a release fits that again."""
        around = self.surroundings
        parts = {"space": self.space, "anchors": around.anchors, "classes": self.classes, "weighing": self.weighing}
        parts |= {"reading": self.reading} if self.reading else {}
        state = {f"{prefix}.{name}": value for prefix, part in parts.items() for name, value in vars(part).items()}
        return state | {"reach": around.reach, "own_weight": around.own_weight}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.space, self.classes = Space(**under("space", state)), Classes(**under("classes", state))
        self.surroundings = Surroundings(Placed(**under("anchors", state)), state["reach"], state["own_weight"])
        self.weighing = Weighing(**under("weighing", state))
        self.reading = Reading(**saved) if (saved := under("reading", state)) else None
