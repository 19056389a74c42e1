import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image
from runtimes import IN_TENSORRT, RUNTIMES, operators_of, types_beside
from samples import ROOT, picture, refusal, write_text_model

from unida import InputError, adapt
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.files.decoding import decode
from unida.heads.auto.head import Auto
from unida.heads.contract import Trial
from unida.heads.core.features import ArrayFeatures
from unida.heads.core.training import Monitor
from unida.heads.methods import METHODS
from unida.heads.model.fitting import fit_model
from unida.shipping import onnx_graph
from unida.shipping.one_image import outputs
from unida.shipping.onnx_rewriting import write_model
from unida.shipping.onnx_tracing import traced


def session_that_cuts(steps):
    """Only the part of the file's graph that goes from images to their squares."""
    helper = onnx.helper
    node = onnx_graph._Nodes()
    names = onnx_graph._squares(node, node.floats("images"), steps)
    images = helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, None)
    graph = helper.make_graph(node.nodes, "views", [images], list(map(helper.make_empty_tensor_value_info, names)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", onnx_graph.OPSET)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("kind", ["crop", "squash", "tiles"])
def test_the_graph_resizes_and_cuts_as_pillow_does(interpolation, kind):
    steps = Preprocessing(32, 37, kind == "squash", interpolation)
    if kind == "tiles":
        steps = steps.in_full(tiles=True)
    session = session_that_cuts(steps)
    for height, width in ((37, 37), (20, 31), (200, 133), (90, 301), (37, 80), (80, 40), (399, 50)):
        # Pillow rounds and clips between its two passes, whose order depends on the image and on its version.
        pixels = np.random.default_rng(height).integers(64, 192, (height, width, 3), np.uint8)
        wanted = steps.squares(Image.fromarray(pixels), 0, b"")
        squares, *shares = (batch[0] for batch in session.run(None, {"images": pixels[None]}))
        assert squares.shape == wanted.pixels.shape
        gaps = np.abs(squares.astype(int) - wanted.pixels)
        assert gaps.max() <= 2
        assert gaps.mean() < 0.3
        if kind == "tiles":
            assert shares[0] == pytest.approx(wanted.shares)


class Rows(torch.nn.Module):
    """Stands in for the backbones: a view is a row of features."""

    def forward(self, row):
        return row


@pytest.mark.parametrize(("method", "settings"), [*((name, {}) for name in METHODS), ("mlnet", {"stand_in_width": 8})])
@pytest.mark.slow(after=4)
def test_every_method_can_be_traced(method, settings):
    trial = Trial(METHODS[method], settings)
    model = fit_model(trial.head(9, reject="0.4"), trial.task, Monitor())[0]
    rows = trial.target.array[::9, 1]
    wanted = model.predict(ArrayFeatures(rows))

    model.head.search.backend = "torch"
    vars(model.head.search).pop("faiss", None)
    decision = partial(outputs, replace(model, describer=None), None)
    with torch.no_grad():
        graph = traced(Rows(), decision, (torch.ones_like(rows[:1]),))
    write_model(Path("head.onnx"), graph.model, graph.large_weights)

    assert operators_of("head.onnx") <= IN_TENSORRT
    for runtime in RUNTIMES:
        run = runtime("head.onnx")
        label, score, _ = np.array([[value.item() for value in run(row[None].numpy())] for row in rows]).T
        assert label.tolist() == wanted.prediction.tolist(), runtime.__name__
        assert score == pytest.approx(wanted.scores.unknown_score, abs=1e-3), runtime.__name__


@pytest.mark.slow
def test_transformers_run_in_every_runtime(on_images, folders):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64, "patch_size": 8}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained("dino")
    Path("dino/preprocessor_config.json").write_text('{"size": {"height": 32, "width": 32}, "resample": 3}')
    backbones = ["./dino", *(write_text_model(Path(kind), kind) for kind in ("siglip", "clip"))]
    run = on_images("run", backbone="+".join(map(str, backbones)), settings={"text": False})
    images = np.stack([Image.open(folders[1] / row["path"]) for row in run.predictions])
    assert operators_of(run.to_onnx("model.onnx")) <= IN_TENSORRT
    assert types_beside("model.onnx", "Shape") == {onnx.TensorProto.FLOAT}
    assert types_beside("model.onnx", "Scan", outputs=True) == {onnx.TensorProto.FLOAT}
    for runtime in RUNTIMES:
        scores = runtime("model.onnx")(images)[1].ravel()
        assert scores == pytest.approx([row["unknown_score"] for row in run.predictions], abs=0.02), runtime.__name__


def test_what_cannot_be_exported_is_named(on_images, stores):
    class Outside(Auto):
        def score(self, features):
            scores = super().score(features)
            return replace(scores, unknown_score=torch.from_numpy(np.cos(99 * features.numpy().sum(1))))

    with pytest.raises(InputError, match="Outside on .* cannot be exported"):
        on_images("own", method=Outside).to_onnx("own.onnx", method=Outside)
    adapt(*stores, "imported", report=False)
    assert "has no backbone" in refusal("export", "imported", "--onnx", "a.onnx")
    assert not list(Path().glob("*.onnx"))


@pytest.mark.parametrize("kind", ["grey 16", "grey 12", "colour 16", "colour 12", "transparent"])
def test_the_manuals_program_reads_a_png_as_unida_does(kind):
    import imagecodecs  # A host with a GPU may lack it, and must still collect the tests.

    manual = {}
    exec(re.search(r"(?s)(import json.*?)\nsession =", (ROOT / "docs/shipping.md").read_text())[1], manual)
    colours = np.asarray(picture((200, 90, 30)))
    if kind == "transparent":
        values = np.dstack([colours, colours[..., 1]])
    else:
        channels, bits = kind.split()
        values = colours[..., 0] if channels == "grey" else colours
        values = values.astype(np.uint16) << (int(bits) - 8)
    Path("a.png").write_bytes(imagecodecs.png_encode(values))
    assert np.array_equal(manual["pixels_of"]("a.png"), decode(Path("a.png"), 99))
