"""End-to-end mode: the same methods on live features, with gradients into the backbone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..backbones.options import ImageOptions
from ..domains.opening import report_skipped, with_digests
from ..extract.errors import InputError
from ..extract.extraction.digests import without
from ..extract.extraction.extractor import Extractor
from ..extract.images import ImageSet, Origin
from ..extract.inference.canvases import Canvases
from ..extract.inference.live import LiveBackbone
from ..formats.files import write_tensors
from ..formats.run_files import BACKBONE
from ..formats.run_record import RunRecord
from ..heads.core.features import Task
from ..methods.experiment import Experiment
from ..system.places import cache_folder
from ..system.progress import progress_bar
from ..tasks.pair import DomainPair
from .live_features import LiveFeatures, Pixels
from .processes import Processes


def starting_backbone(experiment: Experiment, listed: Sequence[ImageSet], options: ImageOptions) -> Extractor:
    """The backbone that the options or the provenance name, or else the one that made the given stores."""
    like = next((images.origin.provenance for images in listed if images.origin.store), None)
    options = experiment.image_options(options, listed)
    if options.automatic:
        raise InputError("Fine-tuning takes one backbone, and not auto. Name it with `backbone=`.")
    if options.precision not in (None, "fp32", "bf16"):
        raise InputError(f"`end_to_end=True` cannot train in {options.precision}. Use `precision='bf16'` or fp32.")
    extractor = options.extractor(like and replace(like, precision=options.precision or "bf16")).single("Fine-tuning")
    if extractor.provenance.precision == "fp16":  # Gradients underflow in it.
        return replace(extractor, provenance=replace(extractor.provenance, precision="fp32"))
    return extractor


class TunedBackbone:
    """It trains with the head, so the images are only decoded beforehand."""

    warnings: Sequence[str] = ()

    def __init__(
        self, experiment: Experiment, listed: Sequence[ImageSet], options: ImageOptions, run: Path, processes: Processes
    ) -> None:
        self._processes = processes
        self._settings: Any = experiment.settings
        self._start = starting_backbone(experiment, listed, options)
        if self._start.backbone.weights.resolve().parent == run.resolve():
            raise InputError(f"{run} holds the backbone that this run starts from. Choose another `out=`.")
        self.provenance = self._start.provenance
        self.images: list[ImageSet] = []
        self._canvases: dict[Origin, Canvases] = {}
        for images in map(with_digests, listed):
            self._decode(images)
            report_skipped(images.origin.path, self.images[-1].origin.skipped, options.strict)

    def _decode(self, images: ImageSet) -> None:
        """Images that turn out to be unreadable are skipped."""
        digests = list(map(bytes, images.digests))
        files = {digest: images.file(image) for image, digest in enumerate(digests)}
        with progress_bar(f"Decoding {images.origin.path.name}", "images") as progress:
            canvases = Canvases.of(files, self.provenance.preprocessing, cache_folder() / "pixels", progress)
        failed = canvases.unreadable
        images = without(
            images, {path: failed[key] for path, key in zip(images.paths, digests, strict=True) if key in failed}
        )
        self.images.append(images)
        self._canvases[images.origin] = canvases

    def noted_in(self, record: RunRecord) -> RunRecord:
        return replace(record, architecture=self._start.backbone.architecture, processes=self._processes.count)

    def task(self, pair: DomainPair) -> Task:
        settings, processes = self._settings, self._processes
        device = processes.device
        self._live = LiveBackbone(
            self._start.backbone.build(),
            self.provenance.preprocessing,
            self.provenance.precision,
            settings.frozen_stages,
            settings.frozen_batch_norm,
        ).to(device)
        pixels = {images: Pixels(images, self._canvases, device) for images in (pair.target, pair.source)}
        example = pixels[pair.source].take(torch.zeros(1, dtype=torch.long))
        parallel = processes.parallel(self._live, example, min(settings.batch_size, len(pair.target)))
        return pair.task(lambda images: LiveFeatures(pixels[images], self._live, parallel, processes))

    @contextmanager
    def training(self) -> Iterator[None]:
        device = self._processes.device
        cards = [device] if device.type == "cuda" else []
        quickest_kernels = torch.backends.cudnn.flags(
            True, benchmark=True, allow_tf32=self.provenance.precision != "fp32"
        )
        with torch.random.fork_rng(cards), quickest_kernels:
            yield

    def save(self, run: Path) -> None:
        write_tensors(run / BACKBONE, self._live.network.state_dict())
