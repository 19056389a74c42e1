"""Weights as other tools save them."""

import argparse
import collections
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from unida import InputError
from unida.extract.backbones.backbones import find_backbone

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class Arguments(dict):
    """As Lightning's hyperparameters are."""


class Trap:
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
    return lambda *given: torch.equal(find_backbone(*given).build()(IMAGES), wanted)


@pytest.mark.parametrize("tool", WRAPPED)
def test_a_checkpoint_gives_the_same_features_and_runs_no_code(backbone, same, tool):
    torch.save(WRAPPED[tool](load_file(backbone / "model.safetensors")), "ck.pth.tar")
    assert same(str(backbone), Path("ck.pth.tar")) and not Path("ran").exists()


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
