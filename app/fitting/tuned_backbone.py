"""End-to-end mode: the same methods on live features, with gradients into the backbone."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from rich.filesize import decimal
from torch import nn

from ..backbones.options import ImageOptions
from ..domains.opening import report_skipped, with_digests
from ..extract.errors import InputError, counted, log
from ..extract.extraction.digests import without
from ..extract.extraction.extractor import Extractor
from ..extract.extraction.updating import require_views
from ..extract.images import ImageSet, Origin
from ..extract.inference.decoded_images import DecodedImages
from ..extract.inference.encoder import convolutions_in, precision_on
from ..extract.inference.live import LiveBackbone
from ..extract.inference.trunks import TrunkFile, view_draws
from ..heads.core.features import Features, Task
from ..methods.experiment import TRAINING_VIEWS, Experiment
from ..runs.record import RunRecord
from ..system.devices import choose_device, training_precision
from ..system.files import fingerprint, write_tensors
from ..system.places import cache_folder
from ..system.progress import progress_bar
from ..system.run_files import BACKBONE
from ..tasks.pair import DomainPair
from .live_features import LiveFeatures, MappedRows, Pixels, TrunkOutputs
from .processes import Processes

_SHALLOW = (0, 1, 2)  # So few frozen stages take a tenth of a step, and their output is the largest.
_OF_THE_FREE_DISK = 0.8  # The rest is left for checkpoints and for everything else.


def trunk_views(experiment: Experiment, options: ImageOptions) -> int | None:
    """How many views of each image the top trains on. None is a new one at every step, as the papers have it."""
    settings: Any = experiment.settings
    if not experiment.end_to_end or settings.frozen_stages in _SHALLOW:
        return None
    views = TRAINING_VIEWS if options.views is None else options.views
    require_views(views)
    return views if settings.augment else 1


def starting_backbone(experiment: Experiment, listed: Sequence[ImageSet], options: ImageOptions) -> Extractor:
    """The backbone that the options or the provenance name, or else the one that made the given stores."""
    like = next((images.origin.provenance for images in listed if images.origin.store), None)
    options = experiment.image_options(options, listed)
    if options.automatic:
        raise InputError("Fine-tuning takes one backbone, and not auto. Name it with `backbone=`.")
    if options.precision not in (None, "fp32", "bf16"):
        raise InputError(f"`end_to_end=True` cannot train in {options.precision}. Use `precision='bf16'` or fp32.")
    options = options.where_silent(precision=training_precision(choose_device(options.device)))
    extractor = options.extractor(like).single("Fine-tuning")
    steps = replace(extractor.provenance.preprocessing, tiles=False)  # A training step takes one square of each image.
    provenance = replace(extractor.provenance, preprocessing=steps)
    backbone = replace(extractor.backbone, preprocessing=steps)
    return replace(extractor, backbone=backbone, provenance=provenance)


class TunedBackbone:
    """A backbone that trains with the head, so the images are only decoded beforehand."""

    warnings: Sequence[str] = ()

    def __init__(
        self, experiment: Experiment, listed: Sequence[ImageSet], options: ImageOptions, run: Path, processes: Processes
    ) -> None:
        self._processes = processes
        self._settings: Any = experiment.settings
        self._views = trunk_views(experiment, options)
        self._start = starting_backbone(experiment, listed, options)
        if self._start.backbone.weights.resolve().parent == run.resolve():
            raise InputError(f"{run} holds the backbone that this run starts from. Choose another `out=`.")
        self.provenance = self._start.provenance
        self.images: list[ImageSet] = []
        self._decoded: dict[Origin, DecodedImages] = {}
        for images in map(with_digests, listed):
            self._decode(images)
            report_skipped(images.origin.path, self.images[-1].origin.skipped, options.strict)

    def _decode(self, images: ImageSet) -> None:
        """Images that turn out to be unreadable are skipped."""
        digests = list(map(bytes, images.digests))
        files = {digest: images.file(image) for image, digest in enumerate(digests)}
        with progress_bar(f"Decoding {images.origin.short_name}", "images") as progress:
            decoded = DecodedImages.of(files, self.provenance.preprocessing, cache_folder() / "pixels", progress)
        failed = decoded.unreadable
        problems = {
            path: failed[digest] for path, digest in zip(images.paths, digests, strict=True) if digest in failed
        }
        images = without(images, problems)
        self.images.append(images)
        self._decoded[images.origin] = decoded

    def noted_in(self, record: RunRecord) -> RunRecord:
        return replace(record, architecture=self._start.backbone.architecture, processes=self._processes.count)

    def task(self, pair: DomainPair) -> Task:
        settings = self._settings
        processes = self._processes
        device = processes.device
        network = self._start.backbone.build()
        steps = self.provenance.preprocessing
        precision = precision_on(device, self.provenance.precision)
        self._live = LiveBackbone(network, steps, precision, settings.frozen_stages, settings.frozen_batch_norm)
        self._live.to(device)
        inputs = self._inputs([pair.target, pair.source])
        example = inputs[pair.source].plain(torch.zeros(1, dtype=torch.long))
        parallel = processes.parallel(self._live, example, min(settings.batch_size, len(pair.target)))
        if settings.compile_backbone:
            torch.compiler.reset()  # In a sweep, the graphs of earlier runs would hold on to their memory.
            # A GPU runs a small batch's kernels faster than Python starts them. This mode replays them as one graph.
            parallel = cast(nn.Module, torch.compile(parallel, mode="reduce-overhead"))
        return pair.task(lambda images: LiveFeatures(inputs[images], self._live, parallel, processes))

    def features(self, images: ImageSet) -> Features:
        """The features of any of its images, by the backbone as it is now. Call `task` first."""
        return LiveFeatures(self._inputs([images])[images], self._live, self._live, self._processes)

    def _inputs(self, sets: Sequence[ImageSet]) -> Mapping[ImageSet, Pixels | TrunkOutputs]:
        """A trunk that cannot be cached runs live on the same views, so that no result depends on the disk."""
        views = self._views
        decoded = self._decoded
        device = self._processes.device
        trunks = self._trunks(views) if views else None
        if views and trunks:
            files = {}
            for origin, trunk in trunks.items():
                with progress_bar(f"Frozen stages of {origin.short_name}", "images") as progress:
                    files[origin] = trunk.open(progress)
            rows = {images: MappedRows(images, decoded, files, views, device) for images in sets}
            as_output = trunk.as_output  # It is the same for every domain.
            return {images: TrunkOutputs(rows[images], as_output) for images in sets}

        pixels = {origin: part.pixels for origin, part in decoded.items()}
        inputs = {}
        for images in sets:
            draws = view_draws(map(bytes, images.digests), views, self._live.margin) if views else None
            inputs[images] = Pixels(MappedRows(images, decoded, pixels, 1, device), draws)
        return inputs

    def _trunks(self, views: int) -> dict[Origin, TrunkFile] | None:
        """Each domain's file, if what is missing of them can be written."""
        if not self._live.cut():
            log.warning("The frozen stages run at every step, because this backbone cannot be cut in two after them.")
            return None
        made = replace(self.provenance, backbone="", weights_file=None).to_json()
        made_by = fingerprint([made, self._start.backbone.architecture, self._settings.frozen_stages])
        trunks = {origin: TrunkFile(part, self._live, views, made_by) for origin, part in self._decoded.items()}
        missing = {trunk.path: trunk.size for trunk in trunks.values() if not trunk.is_whole}
        if not missing:
            return trunks
        size = sum(missing.values())
        folder = next(iter(missing)).parent
        free = shutil.disk_usage(folder).free
        of_what = f"{counted(views, 'view')} of each image"
        takes = f"The frozen stages' output for {of_what} takes {decimal(size)} in {folder}"
        if size > _OF_THE_FREE_DISK * free:
            log.warning("%s, where only %s are free. They run at every step instead.", takes, decimal(free))
            return None
        if self._processes.leads:
            log.info("%s.", takes)
        return trunks

    @contextmanager
    def training(self) -> Iterator[None]:
        from torch._dynamo.exc import TorchDynamoException  # Slow to import, and only training needs it.

        device = self._processes.device
        cards = [device] if device.type == "cuda" else []
        rounding = "ieee" if self.provenance.precision == "fp32" else "tf32"
        with torch.random.fork_rng(cards), convolutions_in(rounding, quickest_kernels=True):
            try:
                yield
            except TorchDynamoException as error:
                if not self._settings.compile_backbone:
                    raise
                cause = str(error).strip().splitlines()[0]
                raise InputError(f"torch cannot compile the backbone: {cause}. Leave out compile_backbone.") from None

    def save(self, run: Path) -> None:
        write_tensors(run / BACKBONE, self._live.network.state_dict())
