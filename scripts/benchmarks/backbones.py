"""Each backbone's rate: in fp32, in native bf16, with --fast, and under OpenVINO where that is installed."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from unida.data.opening.image_options import ImageOptions
from unida.extract.inference.encoder import Request
from unida.extract.kernels import winograd
from unida.extract.networks.backbones import DEFAULT_BACKBONE
from unida.extract.networks.text import TEXT_BACKBONE
from unida.system.devices import fastest_precision

from . import synthetic
from .measuring import Table, measure

# As many images as each takes a few seconds for.
BACKBONES = {DEFAULT_BACKBONE: 64, "facebook/dinov2-small": 48, TEXT_BACKBONE: 16}


def ours(backbone: str, precision: str, files: list[Path], with_winograd: bool = True) -> Callable[[], object]:
    """Decoding and the network, once it is built and warm."""
    if not with_winograd:
        winograd.suits = lambda conv: False
    encoder = ImageOptions(backbone=backbone, precision=precision, device="cpu").extractor().encoder
    return lambda: list(encoder.encode(Request(file, None, [0]) for file in files))


def openvino(backbone: str, count: int) -> Callable[[], object]:
    """In fp32, tuned for throughput. It is given images that are ready, so it pays for no decoding."""
    import openvino as ov

    extractor = ImageOptions(backbone=backbone, device="cpu").extractor()
    image = torch.randn(1, 3, *[extractor.provenance.preprocessing.size] * 2)
    with torch.no_grad():
        model = ov.convert_model(extractor.backbone.build(), example_input=image, input=list(image.shape))
    hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    queue = ov.AsyncInferQueue(ov.Core().compile_model(model, "CPU", hints))

    def work() -> None:
        for _ in range(count):
            queue.start_async(np.asarray(image))
        queue.wait_all()

    work()
    return work


def backbone_rows(table: Table, scratch: Path) -> None:
    every = sorted(synthetic.images(scratch / "few", max(BACKBONES.values())).iterdir())
    for backbone, count in BACKBONES.items():
        files, title = every[:count], f"{backbone.split('/')[1]}, {count} images"
        peer = ("OpenVINO", measure(openvino, backbone, count)) if importlib.util.find_spec("openvino") else None
        plain = measure(ours, backbone, "fp32", files)
        table.row(title, plain, peer)
        if fastest_precision(torch.device("cpu")) == "bf16":
            table.row("  in bf16", measure(ours, backbone, "bf16", files), ("fp32", plain))
        table.row("  with --fast", measure(ours, backbone, "int8", files), ("fp32", plain))
        if backbone == DEFAULT_BACKBONE and torch.backends.cpu.get_cpu_capability() == "AVX2":
            table.row("  Winograd's part", plain, ("without it", measure(ours, backbone, "fp32", files, False)))
