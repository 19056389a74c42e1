"""End-to-end mode: the same methods on live features, with gradients into the backbone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backbones.options import ImageOptions
from ..domains.opening import report_skipped, with_digests
from ..extract.errors import InputError
from ..extract.extraction.digests import without
from ..extract.extraction.extractor import Extractor
from ..extract.images import ImageSet, Origin
from ..extract.inference.canvases import Canvases
from ..extract.inference.encoder import batch_for
from ..extract.inference.live import LiveBackbone
from ..formats.files import write_tensors
from ..formats.run_files import BACKBONE
from ..formats.run_record import RunRecord
from ..heads.core import features
from ..heads.core.features import Task
from ..heads.gradient.sampling import on_host, upload
from ..methods.experiment import Experiment
from ..system.places import cache_folder
from ..system.progress import progress_bar
from ..tasks.pair import DomainPair
from .processes import Processes

_FOR_TRAINING = 16 << 30  # Of a GPU's memory. The MLNet paper's step needs half of this in fp32.


class Pixels:
    """The canvases of some images. They move to the GPU if that leaves it room to train."""

    def __init__(self, images: ImageSet, canvases: Mapping[Origin, Canvases], device: torch.device) -> None:
        self.device = device
        self.origin_of = images.origin_of
        of_origin = [canvases[origin] for origin in images.origins]
        self.files = [part.pixels for part in of_origin]
        pairs = zip(images.origin_of, images.digests, strict=True)
        self.places = np.array([of_origin[origin].row[bytes(digest)] for origin, digest in pairs])
        self.held = None
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        size = self.files[0][0].nbytes
        if len(images) * size < free - max(_FOR_TRAINING, free // 2):
            held = torch.empty(len(images), *self.files[0].shape[1:], dtype=torch.uint8, device=device)
            for rows in torch.arange(len(images)).split(1024):
                held[int(rows[0]) : int(rows[-1]) + 1] = self.take(rows)
            self.held = held

    def take(self, rows: Tensor) -> Tensor:
        """`rows` are on the host."""
        if self.held is not None:
            return self.held[upload(rows, self.device)]
        pixels = np.stack([self.files[self.origin_of[row]][self.places[row]] for row in rows.tolist()])
        return upload(torch.from_numpy(pixels), self.device)


class LiveFeatures(features.Features):
    """`parallel` is `backbone`, or its distributed wrapper."""

    backbone: LiveBackbone

    def __init__(self, pixels: Pixels, backbone: LiveBackbone, parallel: nn.Module, processes: Processes) -> None:
        self.pixels, self.backbone, self.parallel, self.processes = pixels, backbone, parallel, processes
        self.device, self.rows, self.views = processes.device, len(pixels.places), 1
        self._batch = batch_for(self.device, backbone.size, on_cpu=16)
        self.dimension = self.take(self.spread(1)).shape[1]

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.arange(self.rows, device=self.device).split(4096):
            yield rows, self.take_views(rows, 1)

    def take_views(self, rows: Tensor, views: int) -> Tensor:
        self.processes.copy_leaders_buffers(self.backbone.eval())
        shared = len(rows) >= self.processes.count
        mine = rows.cpu()[self.processes.share(len(rows))] if shared else rows.cpu()
        with torch.no_grad():
            computed = torch.cat([self.backbone(self.pixels.take(part)) for part in mine.split(self._batch)])
        return (self.processes.gather(computed, len(rows)) if shared else computed)[:, None]

    def batches(self, mapping: features.Mapping, augment: bool = True) -> features.Batches:
        def forward(rows: Tensor, draws: Tensor) -> Tensor:
            self.backbone.train()
            mine = self.processes.share(rows.shape[1])
            computed = self.parallel(self.pixels.take(on_host(rows)[0, mine]), draws[0, mine] if augment else None)
            return mapping(self.processes.gather(computed, rows.shape[1]))[None]

        return forward


def starting_backbone(experiment: Experiment, listed: Sequence[ImageSet], options: ImageOptions) -> Extractor:
    """The backbone that the options or the provenance name, or else the one that made the given stores."""
    like = next((images.origin.provenance for images in listed if images.origin.store), None)
    options = experiment.image_options(options, listed)
    if options.automatic:
        raise InputError("Fine-tuning takes one backbone, and not auto. Name it with `backbone=`.")
    if options.precision not in (None, "fp32", "bf16"):
        raise InputError(f"`end_to_end=True` cannot train in {options.precision}. Use `precision='bf16'` or fp32.")
    extractor = options.extractor(like and replace(like, precision=options.precision or "bf16")).single("Fine-tuning")
    steps = replace(extractor.provenance.preprocessing, tiles=False)  # A training step takes one square of each image.
    provenance = replace(extractor.provenance, preprocessing=steps)
    if provenance.precision == "fp16":  # Gradients underflow in it.
        provenance = replace(provenance, precision="fp32")
    return replace(extractor, backbone=replace(extractor.backbone, preprocessing=steps), provenance=provenance)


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
        problems = {
            path: failed[digest] for path, digest in zip(images.paths, digests, strict=True) if digest in failed
        }
        images = without(images, problems)
        self.images.append(images)
        self._canvases[images.origin] = canvases

    def noted_in(self, record: RunRecord) -> RunRecord:
        return replace(record, architecture=self._start.backbone.architecture, processes=self._processes.count)

    def task(self, pair: DomainPair) -> Task:
        settings, processes = self._settings, self._processes
        device = processes.device
        network = self._start.backbone.build()
        steps = self.provenance.preprocessing
        precision = self.provenance.precision
        self._live = LiveBackbone(network, steps, precision, settings.frozen_stages, settings.frozen_batch_norm)
        self._live.to(device)
        pixels = {images: Pixels(images, self._canvases, device) for images in (pair.target, pair.source)}
        example = pixels[pair.source].take(torch.zeros(1, dtype=torch.long))
        parallel = processes.parallel(self._live, example, min(settings.batch_size, len(pair.target)))
        return pair.task(lambda images: LiveFeatures(pixels[images], self._live, parallel, processes))

    @contextmanager
    def training(self) -> Iterator[None]:
        device = self._processes.device
        cards = [device] if device.type == "cuda" else []
        may_round = self.provenance.precision != "fp32"
        quickest_kernels = torch.backends.cudnn.flags(True, benchmark=True, allow_tf32=may_round)
        with torch.random.fork_rng(cards), quickest_kernels:
            yield

    def save(self, run: Path) -> None:
        write_tensors(run / BACKBONE, self._live.network.state_dict())
