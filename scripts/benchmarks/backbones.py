"""Each backbone's rate, exact and with --fast, against OpenVINO's rate for the network alone."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from unida.backbones.options import ImageOptions
from unida.extract.backbones.backbones import DEFAULT_BACKBONE, TEXT_BACKBONE
from unida.extract.inference import runtime
from unida.system.devices import fastest_precision

from . import synthetic

# As many images as each takes a few seconds for.
BACKBONES = {DEFAULT_BACKBONE: 48, "facebook/dinov2-small": 32, TEXT_BACKBONE: 10}
IN_FULL = "+".join(BACKBONES)
_ROUNDS = 5


def ours(backbone: str, precision: str | None, files: list[Path]) -> Callable[[], object]:
    """Decoding and the network, once it is compiled."""
    extractor = ImageOptions(backbone=backbone, precision=precision, device="cpu").extractor()
    return lambda: list(extractor.encode((file, None) for file in files))


def peer(backbone: str, precision: str, count: int) -> Callable[[], object]:
    """The library's own network, tuned for throughput. It is given images that are ready, and pays for no decoding."""
    openvino = runtime.openvino()
    extractor = ImageOptions(backbone=backbone, device="cpu").extractor()
    image = torch.randn(1, 3, *[extractor.provenance.preprocessing.size] * 2)
    with torch.no_grad():
        model = openvino.convert_model(extractor.backbone.build(), example_input=image, input=list(image.shape))
    hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    queue = openvino.AsyncInferQueue(openvino.Core().compile_model(model, "CPU", hints))

    def work() -> None:
        for _ in range(count):
            queue.start_async(image.numpy())
        queue.wait_all()

    return work


def in_turns(works: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
    """Seconds for each round. Taking turns lets a busy machine slow them all alike. The first round only warms up."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(_ROUNDS + 1):
        for name, work in works.items():
            started = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - started)
    return {name: own[1:] for name, own in times.items()}


def ratio(slower: list[float], quicker: list[float]) -> float:
    return statistics.median(theirs / own for theirs, own in zip(slower, quicker, strict=True))


def backbone_rows(scratch: Path) -> None:
    every = sorted(synthetic.images(scratch / "few", max(BACKBONES.values())).iterdir())
    exact = dict.fromkeys(["fp32", fastest_precision(torch.device("cpu"))])
    for backbone, count in BACKBONES.items():
        works = {f"peer {precision}": peer(backbone, precision, count) for precision in exact}
        times = in_turns(
            works | {precision: ours(backbone, precision, every[:count]) for precision in [*exact, "int8"]}
        )
        for precision in [*exact, "int8"]:
            against = precision if precision in exact else "fp32"
            rate = count / statistics.median(times[precision])
            gain = ratio(times[f"peer {against}"], times[precision])
            print(
                f"{backbone:<34}{precision:<6}{rate:6.1f} images/s, {gain:.2f} of OpenVINO's rate in {against}",
                flush=True,
            )


def setting_rows(scratch: Path) -> None:
    """The rate of each setting that the manual lets a user choose among."""
    files = sorted(synthetic.images(scratch / "few", 48).iterdir())[:48]
    floats = fastest_precision(torch.device("cpu"))
    settings = [
        (DEFAULT_BACKBONE, "int8"),
        (DEFAULT_BACKBONE, floats),
        ("auto", "int8"),
        ("auto", floats),
        (IN_FULL, floats),
    ]
    times = in_turns({f"{name}, {precision}": ours(name, precision, files) for name, precision in settings})
    for setting, own in times.items():
        rate = len(files) / statistics.median(own)
        gain = ratio([*times.values()][-1], own)
        print(f"{rate:6.1f} images/s, {gain:4.1f}× the last: {setting}")
