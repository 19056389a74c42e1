"""Cached mode: a frozen backbone's features, from the cache. No target label takes part in choosing the backbone."""

import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace

import numpy as np
import torch

from ..backbones.options import ImageOptions, automatic_choice
from ..domains.opening import with_digests, with_features
from ..domains.waiting import say_how_long
from ..extract.backbones.backbones import backbone_names
from ..extract.backbones.text import reads_text
from ..extract.images import ImageSet
from ..extract.inference.negatives import Negatives
from ..heads.auto.head import NEAR, Auto
from ..heads.auto.settings import AutoSettings
from ..heads.core.features import Features, Task
from ..heads.core.linear import place_in_class
from ..heads.core.training import Monitor
from ..methods.experiment import Experiment
from ..runs.record import RunRecord
from ..system.notes import as_flags
from ..system.places import cache_folder
from ..tasks.features import features_of
from ..tasks.pair import DomainPair, PairingRules
from ..tasks.wording import with_words

SKIPPED = "--refine took no second pass: the domains already match well, and their colours help to tell classes apart."
LARGE_TARGET = 5000  # Below this, choosing on a sample would save little.
SAMPLE = 1000  # Images of each domain.
_LEAST_A_CLASS = 5
_AGREEING = 0.97  # One backbone will do if it gives this share of the sample the answers that both give.


class FrozenBackbone:
    """This is where the options become the one backbone, joined and refined or not, that a run uses."""

    def __init__(
        self, experiment: Experiment, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions
    ) -> None:
        views = experiment.views_wanted if options.views is None else options.views
        self._experiment = experiment
        self._device = options.torch_device
        self._reasons = list[str]()
        self.warnings = list[str]()
        stored = next((images.origin for images in listed if images.origin.parts), None)
        chooses = options.automatic and not stored
        if options.automatic and stored:
            options = replace(options, backbone=None)
            self._reasons.append(f"--backbone auto kept the features of {stored.path}.")
        elif chooses:
            options, missing = automatic_choice(options)
            self.warnings = list(map(as_flags, missing))
        options = replace(experiment.image_options(options, listed), views=views)
        if not stored:
            say_how_long(listed, options.extractor(), views)
        if chooses:
            names, reason = _worth_running(experiment, listed, rules, options)
            options = replace(options, backbone="+".join(names))
            self._reasons.append(f"--backbone auto chose {' and '.join(names)}: {reason}.")
        with ExitStack() as files:
            if options.refine and not stored:
                cache_folder().mkdir(parents=True, exist_ok=True)
                file = files.enter_context(tempfile.TemporaryFile(dir=cache_folder()))
                options = replace(options, negatives=Negatives(file))
                if _refining_is_needless(listed, rules, options):
                    options = replace(options, refine=False, negatives=None)
                    self._reasons.append(SKIPPED)
            self.images = with_features(listed, options, views, announce=bool(stored))
        self.provenance = self.images[0].origin.provenance

    def noted_in(self, record: RunRecord) -> RunRecord:
        return replace(record, backbone_choice=" ".join(self._reasons) or None)

    def task(self, pair: DomainPair) -> Task:
        views = 1 if pair.earlier else self._experiment.views_read  # A run remembers one view.
        return pair.cached_task(views, self._device, self._experiment.reads_middle)

    def features(self, images: ImageSet) -> Features:
        return features_of(images, 1, self._device, self._experiment.reads_middle)

    def training(self) -> AbstractContextManager[None]:
        return nullcontext()


def already_near(task: Task) -> bool:
    head = Auto(AutoSettings(text=False), task.source.device)
    head.fit_evidence(task)
    return head.matches.clear_level >= NEAR


def _refining_is_needless(listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions) -> bool:
    """This is the first pass, whose features the second one uses too. Large domains are judged by a sample."""
    rules = PairingRules(rules.split, rules.unlabelled)
    if sum(map(len, listed)) > LARGE_TARGET:
        listed = _sample(listed, rules)
        rules = PairingRules()
    pair = rules.pair(with_features(listed, replace(options, refine=False), options.views or 1, announce=False))
    return already_near(pair.cached_task(1, options.torch_device, middle=True))


def _worth_running(
    experiment: Experiment, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions
) -> tuple[Sequence[str], str]:
    """Joined backbones are more accurate than any one on average, so only a large target is worth trying fewer."""
    names = backbone_names(str(options.backbone))
    if len(names) == 1:
        return names, "it is the only one that can be had here"
    if len(listed[-1]) <= LARGE_TARGET:
        return names, "together they are usually more accurate than either"
    sample = _sample(listed, rules)
    device = options.torch_device

    def answers(backbone: str) -> torch.Tensor:
        images = with_features(sample, replace(options, backbone=backbone), options.views or 1, announce=False)
        pair = with_words(PairingRules().pair(images), device, rules.vocabulary if reads_text(backbone) else None)
        head = Auto(Auto.Settings(text=experiment.settings.text), device)
        return head.fit(pair.cached_task(1, device, middle=True), Monitor()).prediction(head.threshold)

    needs_text = experiment.method.needs_words or rules.vocabulary or (rules.table and not rules.table.classes)
    together = answers(str(options.backbone))
    most = 0.0
    tried = f"on a sample of {len(together):,} target images"
    for name in names:
        if reads_text(name) or not needs_text:
            most = max(most, float((answers(name) == together).float().mean()))
            if most >= _AGREEING:
                return [name], f"{tried}, it gave {most:.0%} of the answers of both together, and it is quicker"
    return names, f"{tried}, either alone gave at most {most:.0%} of the same answers"


def _sample(listed: Sequence[ImageSet], rules: PairingRules) -> list[ImageSet]:
    """The images are in the order of their digests, so the first are a fair sample. The target's lose their labels."""
    pair = rules.pair(list(map(with_digests, listed)))
    places = place_in_class(torch.from_numpy(np.unique(pair.source.labels, return_inverse=True)[1])).numpy()
    source = pair.source.only(np.flatnonzero(places < max(_LEAST_A_CLASS, SAMPLE // len(pair.classes))))
    target = pair.target.only(np.arange(min(SAMPLE, len(pair.target))))
    return [source.as_sample(), target.relabelled([""] * len(target)).as_sample()]
