import json
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import refusal, unida, write_text_model
from torch import nn

from unida import adapt, load
from unida.extract import fusion
from unida.extract.backbones import find_backbone
from unida.extract.transformer_int8 import Int8Linear, merge_tokens

transformers = pytest.importorskip("transformers")
needs_x86 = pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86")


def saved(model, name, steps):
    model.eval().save_pretrained(name)
    Path(name, "preprocessor_config.json").write_text(json.dumps(steps))
    return find_backbone(f"./{name}")


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_a_tuned_vision_language_model_reloads(folders, kind):
    given = {"settings": {"steps": 3, "batch_size": 4}, "precision": "fp32", "report": False}
    run = adapt(*folders, "run", backbone=write_text_model(Path(kind), kind), end_to_end=True, **given)
    for old, new in zip(run.predictions, run.predict(folders[1]), strict=True):
        assert new == pytest.approx(old, abs=2e-3)


def test_another_size_for_siglip_is_refused_in_words(folders):
    options = ["--backbone", write_text_model(Path("siglip"), "siglip"), "--image-size", 64]
    assert "Leave out --image-size" in refusal("extract", folders[0], "--out", "s.zarr", *options)


def test_a_masked_autoencoder_sees_the_whole_image():
    config = transformers.ViTMAEConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=32)
    network, images = saved(transformers.ViTMAEModel(config), "mae", {"size": 32}).build(), torch.randn(2, 3, 32, 32)
    assert network(images).shape == (2, 16) and torch.allclose(network(images), network(images), atol=1e-5)


@pytest.mark.parametrize(("size", "wanted"), [(224, (256, False)), (384, (384, True))])
def test_convnext_is_cropped_when_small_and_warped_when_large(size, wanted):
    config = transformers.ConvNextConfig(hidden_sizes=[4] * 4, depths=[1] * 4)
    steps = saved(transformers.ConvNextModel(config), "next", {"size": {"shortest_edge": size}, "crop_pct": 0.875})
    assert (steps.preprocessing.resize, steps.preprocessing.squash) == wanted


@needs_x86
def test_an_int8_layer_stays_close_despite_an_outlying_channel():
    torch.manual_seed(0)
    layer, tokens = nn.Linear(64, 32), torch.randn(2, 50, 64)
    layer.weight.data[:, 3] /= 100
    tokens[..., 3] *= 300
    with torch.no_grad():
        error = Int8Linear(layer, tokens[0])(tokens[1:]) - layer(tokens[1:])
        assert error.norm() < 0.04 * layer(tokens[1:]).norm()


def test_merging_joins_the_tokens_that_are_alike():
    tokens = torch.eye(12)[None].clone()
    tokens[0, 10] = 0.5 * tokens[0, 9]
    assert torch.equal(
        merge_tokens(tokens, 0.1)[0],
        torch.eye(12)[[*range(10), 11]] - 0.25 * (torch.arange(11) == 9)[:, None] * torch.eye(12)[9],
    )


@needs_x86
def test_fast_is_recorded_close_to_fp32_and_blind_to_company(folders):
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=4, num_attention_heads=2, image_size=84)
    saved(transformers.Dinov2Model(config), "dino", {"size": 84})
    for name, images, option in (
        ("plain", folders[0], "--precision=fp32"),
        ("fast", folders[0], "--fast"),
        ("red", folders[0] / "red", "--fast"),
    ):
        shown = unida("extract", images, "--out", name, "--backbone", "./dino", option).stdout
    plain, fast = (torch.from_numpy(load(name).features[:, 0]) for name in ("plain", "fast"))
    assert "int8" in shown and 0.98 < torch.cosine_similarity(plain, fast).min() < 1
    np.testing.assert_array_equal(load("red").features, load("fast").features[-8:])
    assert "--fast" in refusal("adapt", "plain", "fast", "--out", "run")


def test_a_torch_without_the_private_operators_is_only_slower(folders, backbone, monkeypatch):
    options = ["--backbone", backbone, "--precision=fp32", "--device=cpu"]
    unida("extract", folders[0], "--out", "with.zarr", *options)
    monkeypatch.setattr(fusion, "packing_works", fusion.packing_works.__wrapped__)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    unida("extract", folders[0], "--out", "without.zarr", *options)
    np.testing.assert_allclose(load("without.zarr").features, load("with.zarr").features, atol=1e-4)
