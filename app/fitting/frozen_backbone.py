"""Cached mode: a frozen backbone's features, from the cache. No target label takes part in choosing the backbone."""

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ..backbones.options import ImageOptions, available_backbones
from ..domains.opening import with_digests, with_features
from ..extract.backbones.backbones import CANDIDATES
from ..extract.backbones.text import reads_text
from ..extract.images import ImageSet, Origin
from ..formats.run_record import RunRecord
from ..heads.auto.head import NEAR, Auto
from ..heads.auto.settings import AutoSettings
from ..heads.core.features import Task
from ..heads.core.linear import place_in_class
from ..heads.core.training import Monitor
from ..methods.experiment import Experiment
from ..system.notes import as_flags
from ..tasks.pair import DomainPair, PairingRules
from ..tasks.wording import with_words

SKIPPED = "--refine took no second pass: the domains already match well, and their colours help to tell classes apart."
LARGE_TARGET = 5000  # Below this, choosing on a sample would save little.
SAMPLE = 1000  # Images of each domain.
_LEAST_A_CLASS = 5
_AGREEING = 0.97  # Fewer backbones will do if they give this share of the sample the answers that all of them give.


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
        views = experiment.method.views_wanted if options.views is None else options.views
        self.images = with_features(listed, options, views)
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


@dataclass(frozen=True)
class BackboneChoice:
    options: ImageOptions
    reason: str | None = None
    missing: Sequence[str] = ()


def choose_backbones(
    experiment: Experiment, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions
) -> BackboneChoice:
    """Joined backbones are more accurate than any one on average, so only a large target is worth trying fewer."""
    if not options.automatic:
        return BackboneChoice(options)
    if ready := next((images.origin for images in listed if images.origin.parts), None):
        return BackboneChoice(replace(options, backbone=None), f"--backbone auto kept the features of {ready.path}.")
    names, missing = available_backbones()
    if len(names) == 1:
        reason = "it is the only one that can be had here"
    elif len(listed[-1]) <= LARGE_TARGET:
        reason = f"together they are usually the most accurate, and a target of up to {LARGE_TARGET:,} images gets all"
    else:
        names, reason = _quickest_that_agree(names, experiment, listed, rules, options)
    chosen = replace(options, backbone="+".join(names))
    return BackboneChoice(chosen, f"--backbone auto chose {_in_words(names)}: {reason}.", missing)


def _quickest_that_agree(
    names: list[str], experiment: Experiment, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions
) -> tuple[list[str], str]:
    sample = _sample(rules.pair(list(map(with_digests, listed))))

    def answers(some: Sequence[str]) -> torch.Tensor:
        device = options.torch_device
        pair = PairingRules().pair(with_features(sample, replace(options, backbone="+".join(some))))
        pair = with_words(pair, device, rules.vocabulary if any(map(reads_text, some)) else None)
        head = Auto(Auto.Settings(text=experiment.settings.text), device)
        return head.fit(pair.cached_task(1, device, middle=True), Monitor()).prediction(head.threshold)

    needs_text = experiment.method.needs_words or rules.vocabulary or (rules.table and not rules.table.classes)
    fewer = [list(some) for count in range(1, len(names)) for some in itertools.combinations(names, count)]
    together, most = answers(names), 0.0
    for some in sorted(fewer, key=lambda some: sum(CANDIDATES[name] for name in some)):
        if any(map(reads_text, some)) or not needs_text:
            agreeing = float((answers(some) == together).float().mean())
            most = max(most, agreeing)
            if agreeing >= _AGREEING:
                return some, (
                    f"on a sample of {len(together):,} target images, that gave {agreeing:.0%} of the answers of all "
                    f"{len(names)} backbones together, and it is quicker"
                )
    return names, f"on a sample of {len(together):,} target images, fewer gave at most {most:.0%} of the same answers"


def _sample(pair: DomainPair) -> list[ImageSet]:
    """The images are in the order of their digests, so the first are a fair sample. The target's lose their labels."""
    places = place_in_class(torch.from_numpy(np.unique(pair.source.labels, return_inverse=True)[1])).numpy()
    source = pair.source.only(np.flatnonzero(places < max(_LEAST_A_CLASS, SAMPLE // len(pair.classes))))
    target = pair.target.only(np.arange(min(SAMPLE, len(pair.target))))
    return [_listed(source, source.labels), _listed(target, [""] * len(target))]


def _listed(images: ImageSet, labels: list[str]) -> ImageSet:
    origin = Origin(images.origin.path / "sample", images.origin.root)
    return ImageSet.of(origin, [str(images.file(image)) for image in range(len(images))], labels)


def _in_words(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
