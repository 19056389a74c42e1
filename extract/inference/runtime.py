"""A frozen network under OpenVINO, which runs it faster on an x86 CPU than torch does. It is converted only once."""

import functools
import importlib
import importlib.util
import json
import platform
import queue
import shutil
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..backbones.layers import Normalise
from ..backbones.preprocessing import Preprocessing
from ..errors import log
from ..files.writing import locked, new_folder
from .calibration import calibration_pixels, photographs
from .plain_blocks import rebuild
from .quantisation import quantise

_VERSION = 1  # Raised whenever `_convert` writes something else.
_GRAPH = "network.xml"
_NOTE = "network.json"
_PROBE = "probe.npy"  # A picture whose features from torch are in the note, to check the compiled network against.
# How far from torch's the probe's features may lie, as a share of their length. These allow for the rounding of each
# precision, and are only there to catch a network that is wrong.
_TOLERANCES = {"fp32": 1e-3, "bf16": 0.1, "int8": 0.5}


class Unconvertible(Exception):
    """OpenVINO cannot run this network, or does not give its features."""


def suits_the_processor() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def _require_support(precision: str) -> None:
    if not importlib.util.find_spec("openvino"):
        raise Unconvertible("the package openvino is missing")
    if not _has_precision(precision):
        raise Unconvertible(f"it has no {precision} on this processor")


def _has_precision(precision: str) -> bool:
    if precision == "bf16":
        return "BF16" in openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return precision in _TOLERANCES


@functools.cache
def openvino() -> Any:
    """The library, which reports its use to its makers unless its telemetry package cannot be imported."""
    modules: dict[str, Any] = sys.modules
    before = modules.get("openvino_telemetry")
    modules["openvino_telemetry"] = None  # This makes its import fail.
    try:
        importlib.import_module("openvino.tools.ovc")
        return modules["openvino"]
    finally:
        del modules["openvino_telemetry"]
        if before:
            modules["openvino_telemetry"] = before


class Compiled:
    """From (images, size, size, 3) bytes to features. `streams` threads may call it at once, and share the cores.

    The converted network is kept in a subfolder of `cache`, so that `build` is only called the first time.
    """

    def __init__(
        self, build: Callable[[], nn.Module], preprocessing: Preprocessing, precision: str, cache: Path, streams: int
    ) -> None:
        _require_support(precision)
        self._precision = precision
        self._streams = streams
        int8 = precision == "int8"
        kind = "int8" if int8 else "float"
        release = openvino().__version__.split("-")[0]
        folder = cache / f"{kind}-{_VERSION}-{release}"
        with locked(folder):
            with suppress(Unconvertible):  # It is missing or damaged.
                self._load(folder)
                return
            _convert(build(), preprocessing, int8, folder)
            self._load(folder)

    def _load(self, folder: Path) -> None:
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if self._precision == "bf16" else "f32",
            "NUM_STREAMS": str(self._streams),
            "INFERENCE_NUM_THREADS": str(torch.get_num_threads()),
            "ENABLE_CPU_PINNING": "NO",
            "ENABLE_HYPER_THREADING": "YES",
        }
        try:
            note = json.loads((folder / _NOTE).read_bytes())
            network = openvino().Core().compile_model(folder / _GRAPH, "CPU", options)
            probe = np.load(folder / _PROBE)
            wanted = np.array(note["probe"])
            self.middle = int(note["middle"])
        except (OSError, ValueError, KeyError, EOFError, RuntimeError) as error:
            raise Unconvertible(str(error)) from None

        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self._streams):
            self._idle.put(network.create_infer_request())
        self.width = len(wanted)

        distance = np.linalg.norm(self(probe)[0] - wanted)
        is_close = distance <= _TOLERANCES[self._precision] * np.linalg.norm(wanted)
        if not is_close:
            raise Unconvertible("its features differ from torch's")

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        features = np.empty((len(pixels), self.width), np.float32)
        request = self._idle.get()
        try:
            for row, view in enumerate(pixels):  # One at a time is the quickest, since it stays in the core's cache.
                request.get_input_tensor().data[0] = view
                request.start_async()
                request.wait()
                features[row] = request.get_output_tensor().data[0]
        finally:
            self._idle.put(request)
        return features


@torch.no_grad()
def prepare(network: nn.Module, preprocessing: Preprocessing, int8: bool) -> list[float]:
    """Rebuild the network's blocks in place, and with `int8` quantise it. Returns its exact features of the probe."""
    normalise = Normalise(preprocessing)
    probe = normalise(torch.from_numpy(_probe_pixels(preprocessing)))
    rebuild(network, probe)
    exact = network(probe)[0].tolist()
    if int8:
        pixels = torch.from_numpy(calibration_pixels(preprocessing.size))
        quantise(network, normalise(pixels))
    return exact


def _probe_pixels(preprocessing: Preprocessing) -> np.ndarray:
    return photographs(preprocessing.size, 1)


def _convert(network: nn.Module, preprocessing: Preprocessing, int8: bool, folder: Path) -> None:
    """Write the folder that `Compiled` loads."""
    probe = _probe_pixels(preprocessing)
    log.info("Compiling a backbone for this kind of processor. This is done only once.")
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            exact = prepare(network, preprocessing, int8)
            whole = nn.Sequential(Normalise(preprocessing), network).eval()
            graph = _graph_of(whole, torch.from_numpy(probe))
        except MemoryError:
            raise
        except Exception as error:  # Tracing fails in many ways.
            first_line = str(error).strip().partition("\n")[0]
            raise Unconvertible(first_line) from None

    note = {"probe": exact, "middle": getattr(network, "middle", 0)}
    shutil.rmtree(folder, ignore_errors=True)
    with new_folder(folder) as staged:
        try:
            openvino().save_model(graph, staged / _GRAPH, compress_to_fp16=False)
        except RuntimeError as error:
            raise Unconvertible(f"{folder.parent} cannot be written: {error}") from None
        (staged / _NOTE).write_text(json.dumps(note))
        np.save(staged / _PROBE, probe)


def _graph_of(network: nn.Module, example: torch.Tensor) -> Any:
    shapes = [list(example.shape)]
    if hasattr(torch.jit, "trace"):  # OpenVINO's usual way, which is gone from torch 2.16.
        return openvino().convert_model(network, example_input=example, input=shapes)
    exported = torch.export.export(network, (example,))
    return openvino().convert_model(exported, input=shapes)
