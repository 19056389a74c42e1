"""How long a command will take, told before any network is built or any image is decoded."""

import time
from collections.abc import Sequence
from contextlib import suppress

import torch

from ..extract.backbones.text import reads_text
from ..extract.backbones.weights import weights_bytes
from ..extract.cores import usable_cores
from ..extract.errors import InputError, log
from ..extract.extraction.extractor import Extractor
from ..extract.files.archives import status_of
from ..extract.files.file_kinds import split_box
from ..extract.images import ImageSet
from ..extract.inference.encoder import DTYPES
from ..extract.stores.store import Store
from ..system.devices import fastest_precision
from ..system.progress import duration
from .cache import cache_path

WORTH_SAYING = 30  # Seconds.
_USES_OF_A_WEIGHT = 200  # For an image of 224 pixels. It is 160 in ResNet-50, 190 in SigLIP and 280 in DINOv2-S.
_SLOWEST = 2e10  # Multiply-adds a second. Work that is short even at this rate is not worth timing.

# These are rough figures from timing extraction on a CPU.
_OF_THE_PEAK = 0.8  # The share of one convolution's rate that a whole network reaches.
_INT8_GAIN = 1.7
_DECODED_BYTES = 1e8  # A second, on one core.
_COMPILING = 3e4  # It takes as long as so many multiply-adds for each weight.
_COMPILING_IN_INT8 = 1.4e5
_FITTING_SECONDS = 10  # With writing the run.
_FITTING_SECONDS_AN_IMAGE = 0.002


def say_how_long(sets: Sequence[ImageSet], extractor: Extractor, views: int) -> None:
    images, seconds = work_ahead(sets, extractor, views)
    if seconds >= WORTH_SAYING:
        log.info("Up to %s images need features, so this takes roughly %s.", f"{images:,}", duration(seconds))


def work_ahead(sets: Sequence[ImageSet], extractor: Extractor, views: int, anew: bool = False) -> tuple[int, float]:
    """How many images need features, and the seconds for that, or 0 if it is quick. `anew` disregards the cache."""
    parts = extractor.each_part
    count = 0
    multiply_adds = 0.0
    decoding = 0.0
    for images in sets:
        if images.origin.parts:
            continue
        missing = [len(images) if anew else lacking(images, part, views) for part in parts]
        for part, of_the_part in zip(parts, missing, strict=True):
            multiply_adds += views * of_the_part * _multiply_adds(part)
        if any(missing):  # An image is decoded once for all the parts.
            count += max(missing)
            decoding += max(missing) * _typical_bytes(images) / (_DECODED_BYTES * usable_cores())
    if multiply_adds / _SLOWEST + decoding < WORTH_SAYING:
        return count, 0.0

    rate = _rate(extractor.device, extractor.provenance.precision)
    running = multiply_adds / rate
    if extractor.device.type == "cpu":
        seconds = running + decoding + _compiling(extractor) / rate
    else:
        seconds = max(running, decoding)  # The cores decode while the GPU runs.
    return count, seconds + _FITTING_SECONDS + _FITTING_SECONDS_AN_IMAGE * count


def _compiling(extractor: Extractor) -> float:
    """The multiply-adds that take as long as compiling those networks that are not yet in the cache."""
    parts = extractor.each_part
    fresh = {part.compiled_in: part for part in parts if part.compiled_in and not part.compiled_in.exists()}
    weights = sum(_image_weights(part) for part in fresh.values())
    return weights * (_COMPILING_IN_INT8 if extractor.provenance.precision == "int8" else _COMPILING)


def lacking(images: ImageSet, part: Extractor, views: int) -> int:
    """About how many of the images are not in their store in the cache."""
    with suppress(InputError, OSError):
        store = Store(cache_path(images, part.provenance, views))
        extracted = store.rows if store.finished else store.count_extracted()
        return max(0, len(images) - extracted)
    return len(images)


def _image_weights(part: Extractor) -> float:
    """The number of weights that images pass, at four bytes each. About half of a model that reads text is for that."""
    weights = weights_bytes(part.backbone.weights) / 4
    return weights / 2 if reads_text(part.provenance.backbone) else weights


def _multiply_adds(part: Extractor) -> float:
    return _image_weights(part) * _USES_OF_A_WEIGHT * (part.provenance.preprocessing.size / 224) ** 2


def _typical_bytes(images: ImageSet) -> float:
    sizes = []
    for image in range(0, len(images), max(1, len(images) // 20)):
        with suppress(InputError, OSError, ValueError):  # What is wrong with it is said when it is read.
            file, _ = split_box(images.file(image))
            sizes.append(status_of(file).size)
    return sum(sizes) / max(1, len(sizes))


def _rate(device: torch.device, precision: str) -> float:
    """The multiply-adds a second that a network will get, from the quickest of a few convolutions."""
    dtype = DTYPES[fastest_precision(device) if precision == "int8" else precision]
    on_cpu = device.type == "cpu"
    maps = torch.ones(1 if on_cpu else 128, 42, 42, 256, device=device, dtype=dtype).permute(0, 3, 1, 2)
    weights = maps.new_ones(256, 256, 3, 3)  # On one thread, torch gives 1×1 filters to a slower library.
    times = []
    cores = torch.get_num_threads()
    torch.set_num_threads(1)  # As in extraction. Threads that wait for each other would time whatever else is running.
    try:
        for _ in range(8):
            started = time.perf_counter()
            torch.nn.functional.conv2d(maps, weights, padding=1)[0, 0, 0, 0].item()
            times.append(time.perf_counter() - started)
    finally:
        torch.set_num_threads(cores)
    peak = weights[0].numel() * maps.numel() / min(times)
    if on_cpu:
        peak *= cores
    if precision == "int8":
        peak *= _INT8_GAIN
    return _OF_THE_PEAK * peak
