"""Cached mode: a frozen backbone's features, from the cache. No target label takes part in choosing the backbone."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from ..backbones.options import ImageOptions
from ..domains.opening import with_features
from ..extract.images import ImageSet
from ..formats.run_record import RunRecord
from ..heads.auto.head import Auto
from ..heads.auto.settings import AutoSettings
from ..heads.core.features import Task
from ..methods.experiment import Experiment
from ..system.flags import as_flags
from ..tasks.pair import DomainPair, PairingRules
from .backbone_choice import choose_backbones

NEAR = 0.55  # Of the clear level: half as much again as that under which a run warns of far domains.
SKIPPED = "--refine took no second pass: the domains already match well, and their colours help to tell classes apart."


class FrozenBackbone:
    """This is where the options become the one backbone, joined and refined or not, that a run uses."""

    def __init__(
        self, experiment: Experiment, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions
    ) -> None:
        choice = choose_backbones(experiment, listed, rules, options)
        options = experiment.image_options(choice.options, listed)
        self._reasons = [choice.reason] if choice.reason else []
        if _refining_is_needless(listed, rules, options):
            options = replace(options, refine=False)
            self._reasons.append(SKIPPED)
        self._experiment = experiment
        self._device = options.torch_device
        self.warnings = list(map(as_flags, choice.missing))
        self.images = with_features(
            listed, options, experiment.method.views_wanted if options.views is None else options.views
        )
        self.provenance = self.images[0].origin.provenance

    def noted_in(self, record: RunRecord) -> RunRecord:
        return replace(record, backbone_choice=" ".join(self._reasons) or None)

    def task(self, pair: DomainPair) -> Task:
        views = 1 if pair.earlier else self._experiment.views_read  # A run remembers one view.
        return pair.cached_task(views, self._device, self._experiment.reads_middle)

    def training(self) -> AbstractContextManager[None]:
        return nullcontext()

    def save(self, run: Path) -> None:
        """Nothing of it has changed."""


def already_near(task: Task) -> bool:
    head = Auto(AutoSettings(text=False), task.source.device)
    head.fit_evidence(task)
    return head.matches.clear_level >= NEAR


def _refining_is_needless(listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions) -> bool:
    """This is the first pass, whose features the second one uses too. Stores that the user gives stay as they are."""
    if not options.refine or any(images.origin.parts for images in listed):
        return False
    pair = PairingRules(rules.split, rules.unlabelled).pair(with_features(listed, replace(options, refine=False)))
    return already_near(pair.cached_task(1, options.torch_device, middle=True))
