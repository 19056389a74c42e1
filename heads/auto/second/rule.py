"""Several kinds of evidence about each image, weighed by one small network."""

from torch import Tensor

from ...core.features import Task
from ...core.scores import Scores
from ...core.training import Monitor, under
from .. import warnings as doubts
from ..anchored import AnchoredRule
from ..neighbour_graph import LEAST_NEIGHBOURS, Placed, Surroundings
from ..space import Sample, Space
from .centring import own_centres
from .evidence import Classes
from .reading import Reading
from .weighing import Weighing

_UNCLEAR = 0.42  # Of the mean of 4 u (1 - u), which is 1 where every unknown score u is a half.
_SURELY = 0.95, 0.1  # The unknown scores of the surely unknown and the surely known.


class EvidenceRule(AnchoredRule):
    def fit(self, task: Task, monitor: Monitor) -> Scores:
        settings, search = self.settings, self.search
        self.space, source, anchors, anchor_of = Space.fit(
            task, Sample.of(task), settings, search, own_centres, LEAST_NEIGHBOURS
        )
        self.surroundings = Surroundings.fit(
            anchors, *search.graph(anchors, settings.neighbours), settings, self.smoothing
        )
        self.classes = Classes.fit(source, task.labels, self.surroundings.anchors, settings)
        self.weighing = Weighing.fitted(self.device)
        self.reading = Reading.fit(task, self.project) if task.words and settings.text else None
        scores = self.score_target(anchor_of)
        unknown = scores.unknown_score
        unclear = float((4 * unknown * (1 - unknown)).mean()) > _UNCLEAR
        rejected = float((unknown > self.threshold).float().mean())
        self.findings.unknown_range = doubts.unknown_range(unknown, *_SURELY)
        self.findings.warnings = doubts.warnings_for(unclear, rejected, len(anchors))
        return scores

    def judge(self, images: Placed) -> tuple[Tensor, Tensor]:
        fits, evidence = self.classes.evidence(images)
        if not self.reading:
            return fits, self.weighing(evidence)
        cosines = self.reading.cosines((images.near + images.wide) / 2)
        fits = fits + self.reading.for_classes(cosines)
        return fits, self.weighing(evidence) + self.reading.for_known(cosines, fits.argmax(1))

    def state(self) -> dict[str, Tensor]:
        return self.state_with(classes=self.classes, weighing=self.weighing, reading=self.reading)

    def load_state(self, state: dict[str, Tensor]) -> None:
        super().load_state(state)
        self.classes, self.weighing = Classes(**under("classes", state)), Weighing(**under("weighing", state))
        self.reading = Reading(**saved) if (saved := under("reading", state)) else None
