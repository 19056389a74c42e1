"""Cached mode: a frozen backbone's features, from the cache."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from ..backbones.loading import available_backbones
from ..backbones.options import ImageOptions
from ..domains.opening import with_features
from ..domains.waiting import say_how_long
from ..extract.images import ImageSet, Origin
from ..extract.inference.negatives import Negatives
from ..heads.core.features import Features, Task
from ..methods.experiment import Experiment
from ..runs.record import RunRecord
from ..system.notes import as_flags
from ..system.places import cache_folder
from ..tasks.features import features_of
from ..tasks.pair import DomainPair, PairingRules
from .backbone_trials import refining_is_needless, worth_running

SKIPPED = "--refine took no second pass: the domains already match well, and their colours help to tell classes apart."


class FrozenBackbone:
    """Gives the `listed` images their features, as `images`. If any have features already, those settle the kind."""

    def __init__(
        self, experiment: Experiment, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions
    ) -> None:
        self._experiment = experiment
        self._device = options.torch_device
        self._views = experiment.views_wanted if options.views is None else options.views
        self._reasons: list[str] = []
        self.warnings: list[str] = []
        options = replace(experiment.image_options(options, listed), views=self._views)
        stored = next((images.origin for images in listed if images.origin.parts), None)
        if stored:
            self.images = self._like_the_stored(listed, stored, options)
        else:
            self.images = self._extracted(listed, rules, options)
        self.provenance = self.images[0].origin.provenance

    def _like_the_stored(self, listed: Sequence[ImageSet], stored: Origin, options: ImageOptions) -> list[ImageSet]:
        if options.automatic:
            options = replace(options, backbone=None)
            self._reasons.append(f"--backbone auto kept the features of {stored.path}.")
        return with_features(listed, options, self._views)

    def _extracted(self, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions) -> list[ImageSet]:
        automatic = options.automatic
        if automatic:
            options, missing = available_backbones(options)
            self.warnings = [as_flags(message) for message in missing]
        say_how_long(listed, options.extractor(), self._views)
        if automatic:
            names, reason = worth_running(self._experiment, listed, rules, options)
            options = replace(options, backbone="+".join(names))
            self._reasons.append(f"--backbone auto chose {' and '.join(names)}: {reason}.")
        if not options.refine:
            return with_features(listed, options, self._views, announce=False)

        with _kept_negatives() as negatives:
            if not refining_is_needless(listed, rules, options, negatives):
                return with_features(listed, options, self._views, announce=False, negatives=negatives)
        self._reasons.append(SKIPPED)
        return with_features(listed, replace(options, refine=False), self._views, announce=False)

    def noted_in(self, record: RunRecord) -> RunRecord:
        return replace(record, backbone_choice=" ".join(self._reasons) or None)

    def task(self, pair: DomainPair) -> Task:
        views = 1 if pair.earlier else self._experiment.views_read  # A run remembers one view.
        return pair.cached_task(views, self._device, self._experiment.reads_middle)

    def features(self, images: ImageSet) -> Features:
        return features_of(images, 1, self._device, self._experiment.reads_middle)

    def training(self) -> AbstractContextManager[None]:
        return nullcontext()


@contextmanager
def _kept_negatives() -> Iterator[Negatives]:
    """Where the first pass leaves each image's negative, so that the second need not decode it again."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        yield Negatives(file)
