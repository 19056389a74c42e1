"""A selection of images, with a backbone in training, as a source of features."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ..extract.live import Canvases, LiveBackbone
from ..heads.features import Batches, Features, Mapping
from .processes import Processes


class LiveFeatures(Features):
    """`places` holds each row's place among the canvases. `parallel` is `backbone`, or its distributed wrapper."""

    backbone: LiveBackbone

    def __init__(
        self, canvases: Canvases, places: Tensor, backbone: LiveBackbone, parallel: nn.Module, processes: Processes
    ) -> None:
        self.canvases, self.backbone, self.parallel, self.processes = canvases, backbone, parallel, processes
        self.device, self.places = processes.device, places.to(processes.device)
        self.rows, self.views = len(places), 1
        self._batch = 16 if self.device.type == "cpu" else 256
        self.dimension = self.take(self.spread(1)).shape[1]

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.arange(self.rows, device=self.device).split(4096):
            yield rows, self.take_views(rows, 1)

    def take_views(self, rows: Tensor, views: int) -> Tensor:
        self.processes.copy_leaders_buffers(self.backbone.eval())
        shared = len(rows) >= self.processes.count
        mine = self.places[rows[self.processes.share(len(rows))] if shared else rows]
        with torch.no_grad():
            features = torch.cat([self.backbone(self.canvases.take(part)) for part in mine.split(self._batch)])
        return (self.processes.gather(features, len(rows)) if shared else features)[:, None]

    def batches(self, mapping: Mapping, augment: bool = True) -> Batches:
        def forward(rows: Tensor, draws: Tensor) -> Tensor:
            self.backbone.train()
            mine = self.processes.share(rows.shape[1])
            features = self.parallel(
                self.canvases.take(self.places[rows[0, mine]]), draws[0, mine] if augment else None
            )
            return mapping(self.processes.gather(features, rows.shape[1]))[None]

        return forward
