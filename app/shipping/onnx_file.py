"""A run as one ONNX file, which needs neither torch nor unida. This module needs the extra `onnx`."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from PIL import Image
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from ..extract.backbones.preprocessing import TILES
from ..extract.errors import InputError, counted, log, some
from ..extract.extraction.extractor import Extractor
from ..extract.files.writing import replacing
from ..extract.images import digest_array, starts_of
from ..extract.inference.calibration import photographs
from ..heads.model.model import Model
from ..heads.model.recognition import Recogniser
from ..predicting.checked_images import recogniser_of
from ..runs.stored import StoredRun
from ..system.version import __version__
from .one_image import OneImageFeatures, outputs
from .onnx_graph import FILTERS, OPSET, for_batches
from .onnx_rewriting import portable, write_model

_MOST_BYTES = 2**31 - (64 << 20)  # Protocol buffers end at 2 GB.
Decision = Callable[[Tensor], tuple[Tensor, ...]]
_TRIALS = 4
_TOLERANCE = 0.02


def write_onnx(run: StoredRun, model: Model, extractor: Extractor, out: Path, root: str | Path | None) -> Path:
    """The file is only written if onnxruntime gives some trial images the unknown scores that torch gives them."""
    if out.suffix.lower() != ".onnx" or (out.exists() and not _is_ours(out)):
        raise InputError(f"{out} must end in .onnx, and hold no other model. Choose another `onnx=`.")
    what = f"{run.record.method} on {extractor.provenance.title} cannot be exported"
    for part in extractor.provenance.plain_parts:
        if (kind := part.preprocessing.interpolation) not in FILTERS:
            raise InputError(f"{what}: ONNX has no {kind} resizing. Use `unida serve`.")
    if extractor.provenance.precision == "int8":
        log.warning("This run's features are int8. The file computes in fp32, so some doubtful answers will differ.")
    model.head.search.backend = "torch"
    features = OneImageFeatures(extractor, model.reads_middle).eval()
    if sum(4 * weight.numel() for weight in features.parameters()) > _MOST_BYTES:
        raise InputError(f"{what}: one ONNX file holds at most 2 GB. Use a smaller backbone, or `unida serve`.")
    recogniser = _recogniser(run, model, features, root)
    decision = partial(outputs, replace(model, describer=None, sure_from=None), recogniser)
    with _exporting(what):
        views = features.inputs(Image.new("RGB", (TILES, 1)))  # Long enough for tiles.
        one_image, weights = _traced(features, decision, views)
        graph = for_batches(one_image, features.steps)
    onnx.helper.set_model_props(graph, _metadata(run, features))
    with replacing(out) as unfinished:
        write_model(unfinished, graph, weights)
        with _exporting(what):
            _try_out(unfinished, features, decision)
    return out


@contextlib.contextmanager
def _exporting(what: str) -> Iterator[None]:
    try:
        with torch.no_grad(), _quietly():
            yield
    except MemoryError:
        raise
    except Exception as error:  # Tracing fails in many ways.
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        raise InputError(f"{what}: {str(error).strip().partition(chr(10))[0][:300]}. Use `unida serve`.") from error


def _is_ours(file: Path) -> bool:
    with file.open("rb") as opened:
        return b"unida" in opened.read(64)


def _recogniser(run: StoredRun, model: Model, features: OneImageFeatures, root: str | Path | None) -> Recogniser | None:
    """The file never sees an image's digest, so it knows a checked image by its features."""
    in_int8 = features.provenance.precision == "int8"  # Such features can be as far from fp32 as another image's are.
    recogniser, missing = recogniser_of(run, model, features.of, root, afresh=in_int8)
    lacking = f"{counted(len(missing), 'checked image')} that the run does not remember and that cannot be found"
    paths = some([answer.path for answer in missing], 3)
    if np.isin(starts_of(digest_array(answer.digest for answer in missing)), starts_of(run.digests)).any():
        raise InputError(
            f"The file would lose the labels of {lacking}: {paths}. Give the target's folder with `root=`."
        )
    if missing:  # They had already gone when their labels were handed in.
        log.warning("The file cannot know %s: %s.", lacking, paths)
    return recogniser


class _Whole(nn.Module):
    def __init__(self, features: nn.Module, decision: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.decision = decision

    def forward(self, *views: Tensor) -> Any:
        return self.decision(self.features(*views))


def _traced(features: nn.Module, decision: Decision, views: tuple[Tensor, ...]) -> tuple[onnx.ModelProto, list[Any]]:
    # A head reads numbers out of its fitted tensors, which torch.export cannot follow. A real run of it can.
    flat = make_fx(lambda rows: decision(rows), _error_on_data_dependent_ops=False)(features(*views))
    for node in flat.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
        if any(isinstance(bound, float) for bound in node.args):  # The exporter refuses a whole bound beside it.
            node.args = tuple(float(bound) if isinstance(bound, int) else bound for bound in node.args)
    flat.graph.eliminate_dead_code()
    flat.recompile()
    squares = torch.export.Dim("squares")  # Only a long image has more than one.
    shapes = tuple({0: squares} if len(view) > 1 else {} for view in views)
    whole = _Whole(features, flat).eval()
    program = torch.onnx.export(whole, views, dynamic_shapes=(shapes,), opset_version=OPSET, dynamo=True, verbose=False)
    return portable(program)


def _try_out(file: Path, features: OneImageFeatures, decision: Decision) -> None:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_prepacking", "1")  # That would copy the weights, only for speed.
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    images = photographs(features.steps[0].resize, 2 * _TRIALS)[::2]
    for pixels, score in zip(images, session.run(["unknown_score"], {"images": images})[0], strict=True):
        wanted = float(decision(features.of(Image.fromarray(pixels)))[1])
        if not abs(score - wanted) <= _TOLERANCE * max(1, abs(wanted)):
            raise ValueError("the file's answers differ from the run's, as they do if a method branches on an image")


def _metadata(run: StoredRun, features: OneImageFeatures) -> dict[str, str]:
    takes = "uint8 RGB, upright, as [N, H, W, 3] of any one size. The file resizes, cuts and standardises them itself."
    steps = {
        "input": takes,
        "backbones": [preprocessing.to_json() for preprocessing in features.steps],
        "negatives": features.provenance.refined,
    }
    meanings = {
        "label": "an index into classes, or -1 for unknown",
        "unknown_score": "higher is more likely unknown",
        "group": "an unknown image's group from 1, 0 for an outlier, and -1 for a known image",
    }
    record = run.record
    values = {
        "classes": record.class_names,
        "preprocessing": steps,
        "outputs": meanings,
        "group_names": record.group_names,
    }
    return {key: json.dumps(value) for key, value in values.items()} | {"run": record.identity, "unida": __version__}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
