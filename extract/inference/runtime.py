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

_VERSION = 1  # Of what `_convert` writes.
_GRAPH = "network.xml"
_NOTE = "network.json"
_PROBE = "probe.npy"
_TOLERANCES = {"fp32": 1e-3, "bf16": 0.1, "int8": 0.5}  # How far from torch's features those of a probe may lie.


class Unconvertible(Exception):
    """OpenVINO cannot run this network, or does not give its features."""


def suits_the_processor() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def _require_support(precision: str) -> None:
    if not importlib.util.find_spec("openvino"):
        raise Unconvertible("the package openvino is missing")
    lacks_it = precision == "bf16" and "BF16" not in openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if lacks_it or precision not in _TOLERANCES:
        raise Unconvertible(f"it has no {precision} on this processor")


@functools.cache
def openvino() -> Any:
    """The library, which reports its use to its makers unless its telemetry package cannot be imported."""
    modules: dict[str, Any] = sys.modules
    before = modules.get("openvino_telemetry")
    modules["openvino_telemetry"] = None
    try:
        importlib.import_module("openvino.tools.ovc")
        return modules["openvino"]
    finally:
        del modules["openvino_telemetry"]
        modules |= {"openvino_telemetry": before} if before else {}


class Compiled:
    """From (images, size, size, 3) bytes to features. `streams` threads may call it at once, and share the cores.

    The converted network is kept in a subfolder of `cache`, so that `build` is only called the first time.
    """

    def __init__(
        self, build: Callable[[], nn.Module], steps: Preprocessing, precision: str, cache: Path, streams: int
    ) -> None:
        _require_support(precision)
        kind = "int8" if precision == "int8" else "float"
        folder = cache / f"{kind}-{_VERSION}-{openvino().__version__.split('-')[0]}"
        self._precision = precision
        self._streams = streams
        with locked(folder):
            with suppress(Unconvertible):  # It is missing or damaged.
                self._load(folder)
                return
            _convert(build(), steps, kind == "int8", folder)
            self._load(folder)

    def _load(self, folder: Path) -> None:
        options = {"INFERENCE_PRECISION_HINT": "bf16" if self._precision == "bf16" else "f32"}
        options |= {"NUM_STREAMS": str(self._streams), "INFERENCE_NUM_THREADS": str(torch.get_num_threads())}
        options |= {"ENABLE_CPU_PINNING": "NO", "ENABLE_HYPER_THREADING": "YES"}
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
        if not np.linalg.norm(self(probe)[0] - wanted) <= _TOLERANCES[self._precision] * np.linalg.norm(wanted):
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
def prepare(network: nn.Module, steps: Preprocessing, int8: bool) -> list[float]:
    """Change the network in place. Returns its exact features of the probe."""
    normalise = Normalise(steps)
    probe = normalise(torch.from_numpy(photographs(steps.size, 1)))
    rebuild(network, probe)
    exact = network(probe)[0].tolist()
    if int8:
        quantise(network, normalise(torch.from_numpy(calibration_pixels(steps.size))))
    return exact


def _convert(network: nn.Module, steps: Preprocessing, int8: bool, folder: Path) -> None:
    probe = photographs(steps.size, 1)
    library = openvino()
    normalise = Normalise(steps)
    example = torch.from_numpy(probe)
    log.info("Compiling a backbone for this kind of processor. This is done only once.")
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            note = {"probe": prepare(network, steps, int8), "middle": getattr(network, "middle", 0)}
            whole = nn.Sequential(normalise, network).eval()
            if hasattr(torch.jit, "trace"):  # OpenVINO's usual way, which is gone from torch 2.16.
                graph = library.convert_model(whole, example_input=example, input=[list(example.shape)])
            else:
                graph = library.convert_model(torch.export.export(whole, (example,)), input=[list(example.shape)])
        except MemoryError:
            raise
        except Exception as error:  # Tracing fails in many ways.
            raise Unconvertible(str(error).strip().partition("\n")[0]) from None
    shutil.rmtree(folder, ignore_errors=True)
    with new_folder(folder) as staged:
        try:
            library.save_model(graph, staged / _GRAPH, compress_to_fp16=False)
        except RuntimeError as error:
            raise Unconvertible(f"{folder.parent} cannot be written: {error}") from None
        (staged / _NOTE).write_text(json.dumps(note))
        np.save(staged / _PROBE, probe)
