"""Features that a backbone computes while it trains: from the decoded images, or from its trunk's cached output."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..extract.images import ImageSet, Origin
from ..extract.inference.decoded_images import DecodedImages
from ..extract.inference.encoder import batch_for
from ..extract.inference.live import LiveBackbone
from ..heads.core import features
from ..heads.gradient.sampling import on_host, upload
from .processes import Processes

_MOST_KEPT = 30_000  # Images of a domain whose features are kept. With ResNet-50, that is 250 MB.
_FOR_TRAINING = 16 << 30  # Of a GPU's memory. The MLNet paper's step needs half of this in fp32.


def _spare_memory(device: torch.device) -> int:
    """The bytes of a GPU's free memory that training can do without."""
    if device.type != "cuda":
        return 0
    free, _ = torch.cuda.mem_get_info(device)
    return free - max(_FOR_TRAINING, free // 2)


class MappedRows:
    """Some images' rows of mapped files, `views` for each. They move to the GPU if that leaves it room to train."""

    def __init__(
        self,
        images: ImageSet,
        decoded: Mapping[Origin, DecodedImages],
        files: Mapping[Origin, np.ndarray],
        views: int,
        device: torch.device,
    ) -> None:
        self.device = device
        self.views = views
        self.origin_of = images.origin_of
        self.files = [files[origin] for origin in images.origins]
        row_of = [decoded[origin].row for origin in images.origins]
        pairs = zip(images.origin_of, images.digests, strict=True)
        self.places = np.array([row_of[origin][bytes(digest)] for origin, digest in pairs])
        self.held: Tensor | None = None
        count = len(images) * views
        if count * self.files[0][0].nbytes < _spare_memory(device):
            self.held = self._all_on_the_device(count)

    def _all_on_the_device(self, count: int) -> Tensor:
        held = torch.empty(count, *self.files[0].shape[1:], dtype=torch.uint8, device=self.device)
        for rows in torch.arange(count).split(1024):
            held[int(rows[0]) : int(rows[-1]) + 1] = self.take(rows // self.views, rows % self.views)
        return held

    def take(self, images: Tensor, views: Tensor) -> Tensor:
        """One view of each of these images, on the device. The arguments are on the host."""
        if self.held is not None:
            return self.held[upload(images * self.views + views, self.device)]
        pairs = zip(images.tolist(), views.tolist(), strict=True)
        rows = [self.files[self.origin_of[image]][self.places[image] * self.views + view] for image, view in pairs]
        return upload(torch.from_numpy(np.stack(rows)), self.device)


@dataclass(frozen=True)
class Pixels:
    """Decoded images, which the backbone crops at random, or as one of each image's `view_draws` says."""

    rows: MappedRows
    view_draws: Tensor | None = None

    @property
    def can_augment(self) -> bool:
        return self.view_draws is None or self.view_draws.shape[1] > 1

    def __call__(self, images: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        if self.view_draws is not None:
            draws = self.view_draws[images, draws % self.view_draws.shape[1]]
        return self.rows.take(images, torch.zeros_like(images)), upload(draws, self.rows.device)

    def plain(self, images: Tensor) -> Tensor:
        return self.rows.take(images, torch.zeros_like(images))


@dataclass(frozen=True)
class TrunkOutputs:
    """What the trunk made of the same views."""

    rows: MappedRows
    as_output: Callable[[Tensor], Tensor]

    @property
    def can_augment(self) -> bool:
        return self.rows.views > 1

    def __call__(self, images: Tensor, draws: Tensor) -> tuple[Tensor]:
        return (self.as_output(self.rows.take(images, draws % self.rows.views)),)

    def plain(self, images: Tensor) -> Tensor:
        return self(images, torch.zeros_like(images))[0]


class LiveFeatures(features.Features):
    """`inputs` gives the backbone's arguments for images and draws. `parallel` is `backbone`, or its wrapper."""

    backbone: LiveBackbone

    def __init__(
        self, inputs: Pixels | TrunkOutputs, backbone: LiveBackbone, parallel: nn.Module, processes: Processes
    ) -> None:
        self.inputs = inputs
        self.backbone = backbone
        self.parallel = parallel
        self.processes = processes
        self.device = processes.device
        self.rows = len(inputs.rows.places)
        self.views = 1
        self._batch = batch_for(self.device, backbone.size, on_cpu=16)
        self.dimension = self._computed(torch.zeros(1, dtype=torch.long)).shape[1]
        room = self.rows if self.rows <= _MOST_KEPT else 0
        self._kept = torch.empty(room, self.dimension, device=self.device)
        self._is_kept = torch.zeros(room, dtype=torch.bool)
        self._kept_at = backbone.revision

    @property
    def can_augment(self) -> bool:
        return self.inputs.can_augment

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.arange(self.rows, device=self.device).split(4096):
            yield rows, self.take_views(rows, 1)

    def take_views(self, rows: Tensor, views: int) -> Tensor:
        """The bank, the predictions and the run's memory all ask for the same images, so their features are kept."""
        self.processes.copy_leaders_buffers(self.backbone.eval())
        rows = rows.cpu()
        if self.rows > _MOST_KEPT:
            return self._computed(rows)[:, None]
        revision = self.backbone.revision
        if revision != self._kept_at:
            self._is_kept[:] = False
            self._kept_at = revision
        missing = rows[~self._is_kept[rows]]
        if len(missing):
            self._kept[missing] = self._computed(missing)
            self._is_kept[missing] = True
        return self._kept[rows, None]

    def _computed(self, rows: Tensor) -> Tensor:
        """The (rows, dimension) features of the plain view. The processes share the work if there is enough of it."""
        shared = len(rows) >= self.processes.count
        mine = rows[self.processes.share(len(rows))] if shared else rows
        self.backbone.eval()
        with torch.no_grad():
            computed = torch.cat([self.backbone(self.inputs.plain(part)) for part in mine.split(self._batch)])
        return self.processes.gather(computed, len(rows)) if shared else computed

    def batches(self, mapping: features.Mapping, augment: bool = True) -> features.Batches:
        def forward(rows: Tensor, draws: Tensor) -> Tensor:
            self.backbone.begin_training_pass()
            mine = self.processes.share(rows.shape[1])
            images = on_host(rows)[0, mine]
            inputs = self.inputs(images, on_host(draws)[0, mine]) if augment else [self.inputs.plain(images)]
            whole_batch = self.processes.gather(self.parallel(*inputs), rows.shape[1])
            return mapping(whole_batch)[None]

        return forward
