"""Each backbone's rate, exact and with --fast, against OpenVINO's rate for the network alone."""

import statistics
import time
from pathlib import Path

import torch

from unida.backbones.options import ImageOptions
from unida.extract.backbones.backbones import DEFAULT_BACKBONE, TEXT_BACKBONE
from unida.extract.images import Picture
from unida.extract.inference import runtime
from unida.system.devices import fastest_precision

from . import synthetic
from .measuring import Work

# As many images as each takes a few seconds for.
BACKBONES = {DEFAULT_BACKBONE: 48, "facebook/dinov2-small": 32, TEXT_BACKBONE: 10}
IN_FULL = "+".join(BACKBONES)
_ROUNDS = 5


def our_encoder(backbone: str, precision: str | None, files: list[Path]) -> Work:
    """Decoding and the network, once it is compiled."""
    extractor = ImageOptions(backbone=backbone, precision=precision, device="cpu").extractor()
    return lambda: list(extractor.encode(map(Picture, files)))


def openvino_alone(backbone: str, precision: str, count: int) -> Work:
    """OpenVINO's own conversion, tuned for throughput. It is given ready images, and pays for no decoding."""
    openvino = runtime.openvino()
    extractor = ImageOptions(backbone=backbone, device="cpu").extractor()
    size = extractor.provenance.preprocessing.size
    image = torch.randn(1, 3, size, size)
    with torch.no_grad():
        model = openvino.convert_model(extractor.backbone.build(), example_input=image, input=list(image.shape))
    hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    compiled = openvino.Core().compile_model(model, "CPU", hints)
    queue = openvino.AsyncInferQueue(compiled)

    def work() -> None:
        for _ in range(count):
            queue.start_async(image.numpy())
        queue.wait_all()

    return work


def in_turns(works: dict[str, Work]) -> dict[str, list[float]]:
    """Seconds for each round. Taking turns lets a busy machine slow them all alike. The first round only warms up."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(_ROUNDS + 1):
        for name, work in works.items():
            started = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - started)
    return {name: seconds[1:] for name, seconds in times.items()}


def speed_up(ours: list[float], theirs: list[float]) -> float:
    """The median over the rounds of how many times as fast ours was."""
    return statistics.median(other / own for own, other in zip(ours, theirs, strict=True))


def backbone_rows(scratch: Path) -> None:
    files = sorted(synthetic.images(scratch / "few", max(BACKBONES.values())).iterdir())
    floats = list(dict.fromkeys(["fp32", fastest_precision(torch.device("cpu"))]))
    precisions = [*floats, "int8"]
    for backbone, count in BACKBONES.items():
        works = {f"OpenVINO {precision}": openvino_alone(backbone, precision, count) for precision in floats}
        works |= {precision: our_encoder(backbone, precision, files[:count]) for precision in precisions}
        times = in_turns(works)
        for precision in precisions:
            against = precision if precision in floats else "fp32"
            rate = count / statistics.median(times[precision])
            gain = speed_up(times[precision], times[f"OpenVINO {against}"])
            figures = f"{rate:6.1f} images/s, {gain:.2f} of OpenVINO's rate in {against}"
            print(f"{backbone:<34}{precision:<6}{figures}", flush=True)


def setting_rows(scratch: Path) -> None:
    """The rate of each setting that the manual lets a user choose among."""
    files = sorted(synthetic.images(scratch / "few", 48).iterdir())[:48]
    fastest = fastest_precision(torch.device("cpu"))
    settings = [
        (DEFAULT_BACKBONE, "int8"),
        (DEFAULT_BACKBONE, fastest),
        ("auto", "int8"),
        ("auto", fastest),
        (IN_FULL, fastest),
    ]
    times = in_turns({f"{name}, {precision}": our_encoder(name, precision, files) for name, precision in settings})
    *_, of_the_last = times.values()
    for setting, seconds in times.items():
        rate = len(files) / statistics.median(seconds)
        print(f"{rate:6.1f} images/s, {speed_up(seconds, of_the_last):4.1f}× the last: {setting}")
