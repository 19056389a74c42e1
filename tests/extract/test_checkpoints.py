"""Weights as other tools save them."""

import argparse
import collections
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file

from unida import InputError
from unida.extract.backbones.backbones import find_backbone

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class Arguments(dict):
    """As Lightning's hyperparameters are."""


class Trap:
    """Unpickling it makes the file `ran`."""

    def __reduce__(self):
        return open, ("ran", "w")


def under(prefix, state, factor=1):
    return {prefix + name: factor * value for name, value in state.items()}


WRAPPED = {
    "DataParallel": lambda s: under("module.", s),
    "compiled": lambda s: {"model": under("_orig_mod.module.", s), "epoch": 3},
    "Lightning": lambda s: {"state_dict": under("model.backbone.", s), "hyper_parameters": Arguments()},
    "MoCo": lambda s: {
        "state_dict": under("module.encoder_k.", s, 2) | under("module.encoder_q.", s) | {"module.queue": IMAGES}
    },
    "DINO": lambda s: {"student": under("module.backbone.", s, 2), "teacher": under("backbone.", s)},
    "timm": lambda s: {
        "state_dict_ema": under("", s, 2),
        "state_dict": s,
        "args": argparse.Namespace(lr=0.1, out=Path("x")),
        "metric": np.float64(0.5),
        "seen": collections.defaultdict(list, a=[1]),
    },
    "trap": lambda s: {"state_dict": s, "trap": Trap()},
}


@pytest.fixture
def same(backbone):
    wanted = find_backbone(str(backbone)).build()(IMAGES)

    def gives_the_same_features(*arguments):
        return torch.equal(find_backbone(*arguments).build()(IMAGES), wanted)

    return gives_the_same_features


@pytest.mark.parametrize("tool", WRAPPED)
def test_a_checkpoint_gives_the_same_features_and_runs_no_code(backbone, same, tool):
    torch.save(WRAPPED[tool](load_file(backbone / "model.safetensors")), "ck.pth.tar")
    assert same(str(backbone), Path("ck.pth.tar"))
    assert not Path("ran").exists()


def test_a_link_to_a_file_without_a_suffix(backbone, same):
    shutil.copy(backbone / "model.safetensors", "0a1b")
    Path("model.safetensors").symlink_to("0a1b")
    assert same(str(backbone), Path("model.safetensors").resolve())


@pytest.mark.parametrize(("name", "save"), [("model.safetensors", save_file), ("pytorch_model.bin", torch.save)])
@pytest.mark.parametrize("shards", [0, 2])
def test_a_models_folder_with_shards_or_only_bin_weights(backbone, same, name, save, shards):
    Path("model").mkdir()
    shutil.copy(backbone / "config.json", "model")
    state = load_file(backbone / "model.safetensors")
    places = {key: f"{number % shards}-{name}" if shards else name for number, key in enumerate(state)}
    for file in set(places.values()):
        save({key: value for key, value in state.items() if places[key] == file}, f"model/{file}")
    if shards:
        Path(f"model/{name}.index.json").write_text(json.dumps({"weight_map": places}))
    assert same("./model")


def test_a_git_lfs_pointer_is_called_one(backbone):
    Path("w.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(InputError, match="Git LFS pointer"):
        find_backbone(str(backbone), Path("w.safetensors")).build()


@pytest.mark.parametrize("prefix", ["", "features.", "feature_extractor.module.features."])
def test_a_resnet_that_was_saved_as_numbered_layers(backbone, same, prefix):
    numbered = torch.nn.Sequential(*find_backbone(str(backbone)).build().children())
    torch.save(under(prefix, numbered.state_dict()) | {"classifier.0.weight": IMAGES}, "final.pkl")
    assert same(str(backbone), Path("final.pkl"))


def test_numbered_layers_are_a_backbone_by_themselves():
    network = torchvision.models.resnet18().eval()
    numbered = torch.nn.Sequential(*list(network.children())[:-1])
    torch.save(numbered.state_dict(), "features.pth")
    assert torch.equal(find_backbone("features.pth").build()(IMAGES), numbered(IMAGES).flatten(1))


def transformer(folder, architecture, stated=32, **arguments):
    """A model's folder, and its network for 32 pixels."""
    arguments = {"embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": 8} | arguments
    network = timm.create_model(architecture, **{"img_size": 32, "num_classes": 0} | arguments).eval()
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    inputs = {"input_size": [3, stated, stated], "fixed_input_size": True, "interpolation": "bicubic"}
    inputs |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    Path(folder).mkdir()
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": inputs}
    Path(folder, "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), f"{folder}/model.safetensors")
    return network


@pytest.mark.parametrize("size", [{}, {"img_size": 32}, {"img_size": [32, 32], "stated": 224}])
def test_a_timm_folder_has_its_own_size(size):
    network = transformer("model", "vit_tiny_patch16_224", **size)
    found = find_backbone("./model")
    assert found.preprocessing.size == 32
    assert torch.equal(found.build()(IMAGES), network(IMAGES))


def as_open_clip(state):
    names = {
        "patch_embed.proj": "conv1",
        "norm_pre": "ln_pre",
        "blocks": "transformer.resblocks",
        r"^norm\.": "ln_post.",
        r"norm(\d)": r"ln_\1",
        r"qkv\.": "in_proj_",
        r"attn\.proj": "attn.out_proj",
        "fc1": "c_fc",
        "fc2": "c_proj",
    }
    tower = {"class_embedding": state.pop("cls_token")[0, 0], "positional_embedding": state.pop("pos_embed")[0]}
    for name, value in state.items():
        for ours, theirs in names.items():
            name = re.sub(ours, theirs, name)
        tower[name] = value
    return under("visual.", tower | {"proj": torch.ones(16, 4)}) | {"positional_embedding": torch.ones(77, 4)}


def test_open_clips_image_tower_and_never_that_of_another_patch_size():
    network = transformer("model", "vit_base_patch16_clip_224")
    torch.save({"epoch": 3, "state_dict": under("module.", as_open_clip(network.state_dict()))}, "epoch_3.pt")
    assert torch.equal(find_backbone("./model", Path("epoch_3.pt")).build()(IMAGES), network(IMAGES))
    transformer("coarser", "vit_base_patch16_clip_224", patch_size=16)
    with pytest.raises(InputError, match="does not fit .* patch_embed"):
        find_backbone("./coarser", Path("epoch_3.pt")).build()


@pytest.mark.parametrize("architecture", ["vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2"])
def test_dinov2s_teacher_from_training(architecture):
    network = transformer("model", architecture)
    state = {re.sub(r"^blocks\.(\d)", r"blocks.\1.\1", name): value for name, value in network.state_dict().items()}
    if "reg_token" in state:  # Its class token has a position, which timm adds to that token.
        state["register_tokens"] = state.pop("reg_token")
        state["pos_embed"] = torch.cat([torch.zeros(1, 1, 16), state["pos_embed"]], 1)
    state["mask_token"] = torch.zeros(1, 16)
    torch.save({"model": under("student.backbone.", state, 2) | under("teacher.backbone.", state)}, "ck.pth")
    assert torch.equal(find_backbone("./model", Path("ck.pth")).build()(IMAGES), network(IMAGES))


def test_registers_are_never_dropped():
    state = transformer("model", "vit_small_patch14_dinov2").state_dict()
    torch.save(state | {"register_tokens": torch.ones(1, 4, 16), "mask_token": torch.zeros(1, 16)}, "ck.pth")
    with pytest.raises(InputError, match="does not fit .*register_tokens"):
        find_backbone("./model", Path("ck.pth")).build()


def test_a_transformer_runs_at_the_size_that_its_checkpoint_was_trained_at():
    network = transformer("small", "vit_small_patch14_dinov2")
    transformer("model", "vit_small_patch14_dinov2", img_size=64)
    found = find_backbone("./model", Path("small/model.safetensors"))
    assert found.build()(torch.zeros(1, 3, 64, 64)).shape == (1, 16)
    assert torch.equal(replace(found, preprocessing=found.preprocessing.at_size(32)).build()(IMAGES), network(IMAGES))
