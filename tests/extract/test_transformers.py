import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from samples import refusal, unida, write_text_model

from unida import adapt, load
from unida.extract.backbones.backbones import find_backbone
from unida.extract.backbones.positions import ResizedEmbeddings
from unida.extract.inference import encoder
from unida.extract.inference.plain_blocks import blocks_of, rebuild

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


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_a_vision_language_model_takes_another_size_and_is_tuned_at_it(folders, kind):
    given = {"settings": {"steps": 2, "batch_size": 4}, "precision": "fp32", "report": False, "image_size": 64}
    run = adapt(*folders, "run", backbone=write_text_model(Path(kind), kind), end_to_end=True, **given)
    for old, new in zip(run.predictions, run.predict(folders[1]), strict=True):
        assert new == pytest.approx(old, abs=2e-3)


def test_siglips_positions_are_interpolated_as_the_library_does_but_a_long_one_stays_whole():
    embeddings = small_transformer("SiglipVision").model.embeddings
    images = torch.randn(2, 3, 32, 32)
    with torch.no_grad():
        wanted = embeddings(images, interpolate_pos_encoding=True)
        assert torch.allclose(ResizedEmbeddings(embeddings, 32)(images), wanted, atol=1e-5)
        positions = embeddings.position_embedding.weight.fill_(1)
        positions[2 * 8 + 7] = 50  # Row 2 and column 7 of 8 lie in row 1 and column 3 of 4.
        patches = embeddings.patch_embedding(images).flatten(2).transpose(1, 2)
        wanted = torch.cat([patches + 1, patches[:, [1 * 4 + 3]] + 50], 1)
        assert torch.allclose(ResizedEmbeddings(embeddings, 32)(images), wanted, atol=1e-4)


def test_a_masked_autoencoder_sees_the_whole_image():
    config = transformers.ViTMAEConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=32)
    network = saved(transformers.ViTMAEModel(config), "mae", {"size": 32}).build()
    images = torch.randn(2, 3, 32, 32)
    assert network(images).shape == (2, 16)
    assert torch.allclose(network(images), network(images), atol=1e-5)


@pytest.mark.parametrize(("size", "resize", "squash"), [(224, 256, False), (384, 384, True)])
def test_convnext_is_cropped_when_small_and_warped_when_large(size, resize, squash):
    config = transformers.ConvNextConfig(hidden_sizes=[4] * 4, depths=[1] * 4)
    backbone = saved(transformers.ConvNextModel(config), "next", {"size": {"shortest_edge": size}, "crop_pct": 0.875})
    assert backbone.preprocessing.resize == resize
    assert backbone.preprocessing.squash == squash


def small_transformer(kind):
    """`kind` is the name of one of timm's models, or the start of the name of one of transformers' classes."""
    torch.manual_seed(0)
    if kind.islower():
        sized = {"img_size": 64, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2, "num_classes": 0}
        return timm.create_model(kind, **sized).eval()
    sized = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 64, "patch_size": 8}
    config = getattr(transformers, f"{kind}Config")(**sized, intermediate_size=64)
    return saved(getattr(transformers, f"{kind}Model")(config), kind, {"size": 64}).build()


@pytest.mark.parametrize(
    ("kind", "class_token"),
    [("Dinov2", True), ("CLIPVision", True), ("ViT", True), ("SiglipVision", False), ("vit_tiny_patch16_224", True)],
)
def test_rebuilt_blocks_give_the_librarys_features(kind, class_token):
    network = small_transformer(kind)
    images = torch.randn(2, 3, 64, 64)
    blocks = blocks_of(network)
    with torch.no_grad():
        wanted = network(images)
        assert rebuild(network, torch.randn(1, 3, 64, 64))
        assert blocks[0].class_token == class_token
        assert torch.allclose(network(images), wanted, atol=1e-4)


def test_blocks_that_do_more_than_the_plain_ones_are_left_as_they_are():
    network = small_transformer("beit_base_patch16_224")
    images = torch.randn(2, 3, 64, 64)
    with torch.no_grad():
        wanted = network(images)
        assert not rebuild(network, images[:1])
        assert torch.equal(network(images), wanted)


@needs_x86
def test_fast_is_recorded_close_to_fp32_and_the_same_among_other_images(folders):
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=4, num_attention_heads=2, image_size=84)
    saved(transformers.Dinov2Model(config), "dino", {"size": 84})

    def extract(images, out, option):
        return unida("extract", images, "--out", out, "--backbone", "./dino", option).stdout

    extract(folders[0], "plain", "--precision=fp32")
    extract(folders[0], "fast", "--fast")
    assert "int8" in extract(folders[0] / "red", "red", "--fast")
    plain = torch.from_numpy(load("plain").features[:, 0])
    fast = torch.from_numpy(load("fast").features[:, 0])
    assert 0.98 < torch.cosine_similarity(plain, fast).min() < 1
    np.testing.assert_array_equal(load("red").features, load("fast").features[-8:])
    assert "--fast" in refusal("adapt", "plain", "fast", "--out", "run")


@pytest.mark.parametrize("kind", ["Dinov2", "SiglipVision", "vit_tiny_patch16_224"])
def test_bf16_weights_give_what_autocast_alone_does(kind):
    network = small_transformer(kind)
    images = torch.randn(2, 3, 64, 64)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        wanted = network(images).float()
    found = encoder._accelerate(network, images.device, "bf16")(images).float()
    assert (found - wanted).norm() < 0.02 * wanted.norm()
