"""A run as one ONNX file, which needs neither torch nor unida. This module needs the extra `onnx`."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from PIL import Image

from ..extract.backbones.preprocessing import TILES
from ..extract.errors import InputError, counted, log, some
from ..extract.extraction.extractor import Extractor
from ..extract.files.writing import replacing
from ..extract.images import digest_array, starts_of
from ..extract.inference.calibration import photographs
from ..heads.model.model import Model
from ..heads.model.recognition import Recogniser
from ..predicting.checked_images import checked_images_of
from ..runs.stored import StoredRun
from ..system.version import __version__
from .one_image import OneImageFeatures, outputs
from .onnx_graph import FILTERS, for_batches
from .onnx_rewriting import write_model
from .onnx_tracing import Decision, quietly, traced

_MOST_WEIGHT_BYTES = 2**31 - (64 << 20)  # Protocol buffers end at 2 GB, and the head needs some room.
_TRIAL_IMAGES = 4
_TOLERANCE = 0.02  # Of an unknown score. The file's resizing may round a pixel the other way than Pillow's does.
_LONGEST_REASON = 300  # Characters. The exporter's messages can run to pages.


def write_onnx(run: StoredRun, model: Model, extractor: Extractor, out: Path, root: str | Path | None) -> Path:
    """The file is only written if onnxruntime gives some trial images the unknown scores that torch gives them."""
    if out.suffix.lower() != ".onnx" or (out.exists() and not _is_ours(out)):
        raise InputError(f"{out} must end in .onnx, and hold no other model. Choose another `onnx=`.")
    refusal = f"{run.record.method} on {extractor.provenance.title} cannot be exported"
    features = _exportable_features(extractor, model.reads_middle, refusal)

    model.head.search.backend = "torch"  # FAISS cannot be traced.
    recogniser = _recogniser(run, model, features, root)
    without_attributes_or_status = replace(model, describer=None, sure_from=None)
    decision = partial(outputs, without_attributes_or_status, recogniser)

    with _exporting(refusal):
        example = Image.new("RGB", (TILES, 1))  # Long enough for tiles.
        one_image = traced(features, decision, features.inputs(example))
        graph = for_batches(one_image.model, features.steps)
    onnx.helper.set_model_props(graph, _metadata(run, features))

    with replacing(out) as unfinished:
        write_model(unfinished, graph, one_image.large_weights)
        with _exporting(refusal):
            _try_out(unfinished, features, decision)
    return out


def _is_ours(file: Path) -> bool:
    """Whether unida wrote the file. The name of an ONNX file's producer is among its first bytes."""
    with file.open("rb") as opened:
        return b"unida" in opened.read(64)


def _exportable_features(extractor: Extractor, middle: bool, refusal: str) -> OneImageFeatures:
    for part in extractor.provenance.plain_parts:
        interpolation = part.preprocessing.interpolation
        if interpolation not in FILTERS:
            raise InputError(f"{refusal}: ONNX has no {interpolation} resizing. Use `unida serve`.")
    if extractor.provenance.precision == "int8":
        log.warning("This run's features are int8. The file computes in fp32, so some doubtful answers will differ.")
    features = OneImageFeatures(extractor, middle).eval()
    fp32_bytes = 4 * sum(weight.numel() for weight in features.parameters())
    if fp32_bytes > _MOST_WEIGHT_BYTES:
        raise InputError(f"{refusal}: one ONNX file holds at most 2 GB. Use a smaller backbone, or `unida serve`.")
    return features


def _recogniser(run: StoredRun, model: Model, features: OneImageFeatures, root: str | Path | None) -> Recogniser | None:
    """The file never sees an image's digest, so it knows a checked image by its features."""
    in_int8 = features.provenance.precision == "int8"  # Such features can be as far from fp32 as another image's are.
    recogniser, missing = checked_images_of(run, model, features.of, root, afresh=in_int8)

    lacking = f"{counted(len(missing), 'checked image')} that the run does not remember and that cannot be found"
    paths = some([answer.path for answer in missing], 3)
    missing_digests = digest_array(answer.digest for answer in missing)
    in_the_target = np.isin(starts_of(missing_digests), starts_of(run.digests))
    if in_the_target.any():
        raise InputError(
            f"The file would lose the labels of {lacking}: {paths}. Give the target's folder with `root=`."
        )
    if missing:  # They had already gone when their labels were handed in.
        log.warning("The file cannot know %s: %s.", lacking, paths)
    return recogniser


@contextlib.contextmanager
def _exporting(refusal: str) -> Iterator[None]:
    """Turn any failure into the `refusal`, followed by the first line of the deepest cause."""
    try:
        with torch.no_grad(), quietly():
            yield
    except MemoryError:
        raise
    except Exception as error:  # Tracing fails in many ways.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        first_line, _, _ = str(cause).strip().partition("\n")
        raise InputError(f"{refusal}: {first_line[:_LONGEST_REASON]}. Use `unida serve`.") from cause


def _try_out(file: Path, features: OneImageFeatures, decision: Decision) -> None:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_prepacking", "1")  # That would copy the weights, only for speed.
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    images = photographs(features.steps[0].resize, 2 * _TRIAL_IMAGES)[::2]
    (scores,) = session.run(["unknown_score"], {"images": images})
    for pixels, score in zip(images, scores, strict=True):
        in_torch = decision(features.of(Image.fromarray(pixels)))
        wanted = float(in_torch.unknown_score)
        agrees = abs(score - wanted) <= _TOLERANCE * max(1, abs(wanted))  # False for a NaN too.
        if not agrees:
            raise ValueError("the file's answers differ from the run's, as they do if a method branches on an image")


def _metadata(run: StoredRun, features: OneImageFeatures) -> dict[str, str]:
    record = run.record
    preprocessing = {
        "input": "uint8 RGB, upright, as [N, H, W, 3] of any one size. "
        "The file resizes, cuts and standardises them itself.",
        "backbones": [steps.to_json() for steps in features.steps],
        "negatives": features.provenance.refined,
    }
    meanings = {
        "label": "an index into classes, or -1 for unknown",
        "unknown_score": "higher is more likely unknown",
        "group": "an unknown image's group from 1, 0 for an outlier, and -1 for a known image",
    }
    return {
        "classes": json.dumps(record.class_names),
        "preprocessing": json.dumps(preprocessing),
        "outputs": json.dumps(meanings),
        "group_names": json.dumps(record.group_names),
        "run": record.identity,
        "unida": __version__,
    }
