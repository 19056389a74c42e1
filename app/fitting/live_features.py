"""A set of images, with a backbone in training, as a source of features."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ..extract.images import ImageSet, Origin
from ..extract.inference.canvases import Canvases
from ..extract.inference.encoder import batch_for
from ..extract.inference.live import LiveBackbone
from ..heads.core import features
from ..heads.core.transfers import on_host, upload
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
            found = torch.cat([self.backbone(self.pixels.take(part)) for part in mine.split(self._batch)])
        return (self.processes.gather(found, len(rows)) if shared else found)[:, None]

    def batches(self, mapping: features.Mapping, augment: bool = True) -> features.Batches:
        def forward(rows: Tensor, draws: Tensor) -> Tensor:
            self.backbone.train()
            mine = self.processes.share(rows.shape[1])
            found = self.parallel(self.pixels.take(on_host(rows)[0, mine]), draws[0, mine] if augment else None)
            return mapping(self.processes.gather(found, rows.shape[1]))[None]

        return forward
