import copy
import json
import re
import urllib.error

import huggingface_hub
import numpy as np
import pytest
import torch
import torchvision
from samples import refusal, unida, write_backbone
from torch import nn

from unida import adapt, load
from unida.extract.backbones.backbones import CANDIDATES, PAPER_BACKBONE, find_backbone
from unida.extract.backbones.gradcam import grad_cam
from unida.extract.backbones.layers import Normalise
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.inference.calibration import calibration_pixels
from unida.extract.inference.encoder import Encoder
from unida.extract.inference.live import crop_and_flip

SMALL = Preprocessing(size=48, resize=48)
PIXELS = calibration_pixels(96)[2:6, 20:68, 30:78].copy()


def resnet(block):
    torch.manual_seed(0)
    network = torchvision.models.ResNet(block, [2, 1, 1, 1])
    network.fc = nn.Identity()
    with torch.no_grad():
        for _ in range(3):  # Gives batch norm statistics that are worth folding.
            network(Normalise(SMALL)(torch.from_numpy(PIXELS)))
    return network.eval()


@pytest.mark.parametrize("block", [torchvision.models.resnet.BasicBlock, torchvision.models.resnet.Bottleneck])
@pytest.mark.parametrize(
    ("precision", "device", "error"),
    [
        ("fp32", "cpu", 1e-4),
        ("bf16", "cpu", 0.03),
        pytest.param("bf16", "cuda", 0.03, marks=pytest.mark.gpu),
        pytest.param("fp16", "cuda", 0.01, marks=pytest.mark.gpu),
    ],
)
def test_torchs_own_fast_path_gives_the_plain_networks_features(block, precision, device, error):
    network = resnet(block)
    standard = torchvision.transforms.Normalize(SMALL.mean, SMALL.std)
    wanted = network(standard(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255)).detach().numpy()
    ours = Encoder(lambda: copy.deepcopy(network), SMALL, precision, torch.device(device)).forward(PIXELS)
    assert (np.linalg.norm(ours - wanted, axis=1) < error * np.linalg.norm(wanted, axis=1)).all()


@pytest.mark.parametrize(
    "options", [["--backbone", "w.pth"], ["--backbone", "torchvision/resnet18", "--weights", "w.pth"]]
)
def test_torchvision_weights_from_a_local_file(folders, options):
    torch.save(torchvision.models.resnet18().state_dict(), "w.pth")
    shown = unida(
        "extract", folders[0] / "red", "--out", "s.zarr", *options, "--preprocessing", "paper", "--image-size", 56
    )
    assert "8 images × 1 views × 512" in shown.stdout
    assert "resize to 64×64 (bilinear), crop 56" in shown.stdout
    message = refusal("extract", folders[0], "--out", "t.zarr", "--backbone", "resnet34", "--weights", "w.pth")
    assert "does not fit" in message


def test_a_transformers_model_gives_its_own_pooled_output(tmp_path, folders):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    model = transformers.Dinov2Model(config).eval()
    model.save_pretrained(tmp_path / "dino")
    steps = {"size": {"shortest_edge": 32}, "do_center_crop": True, "crop_size": {"height": 28, "width": 28}}
    (tmp_path / "dino/preprocessor_config.json").write_text(json.dumps(steps))
    backbone = find_backbone("./dino")
    images = torch.randn(2, 3, 28, 28)
    assert (backbone.preprocessing.resize, backbone.preprocessing.size) == (32, 28)
    assert torch.allclose(backbone.build()(images), model(images).pooler_output, atol=1e-5)
    unida("extract", folders[0], "--out", "s.zarr", "--backbone", "./dino")
    assert load("s.zarr").features.shape == (32, 1, 16)


def test_unreachable_weights_say_how_to_supply_them(tmp_path, folders, monkeypatch):
    def offline(*arguments, **options):
        raise urllib.error.URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments, **options: None)
    assert "give its folder as --backbone" in refusal("adapt", *folders, "--out", "run")
    assert "timm/resnet50.tv_in1k" in refusal("adapt", *folders, "--out", "run", "--end-to-end", "--recipe", "paper")
    message = refusal("adapt", *folders, "--out", "run", "--backbone", "torchvision/resnet50")
    assert "resnet50-0676ba61.pth" in message
    assert "--weights" in message
    assert not (tmp_path / "run").exists()


def test_a_push_to_the_hub_changes_no_built_in_backbone_and_no_run(tmp_path, folders, monkeypatch):
    hub = {"main": "first"}
    asked = []
    for seed, commit in enumerate(["first", "second"]):
        write_backbone(tmp_path / commit, seed)

    def download(repository, name, revision):
        asked.append(revision)
        return tmp_path / (revision if revision in ("first", "second") else hub["main"]) / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments, **options: None)
    run = adapt(*folders, "run", backbone="lab/tiny", precision="fp32", report=False)
    hub["main"] = "second"
    assert run.stored.record.features.revision == "first"
    assert find_backbone("lab/tiny").revision == "second"
    assert load("run").predictor()(folders[1] / "red/000.png")["closest"] == "red"
    asked.clear()
    for name in (*CANDIDATES, "facebook/dinov2-small", PAPER_BACKBONE, "resnet50.a1_in1k"):
        find_backbone(name)
    assert all(re.fullmatch("[0-9a-f]{40}", revision) for revision in asked)
    assert len(set(asked)) == 4


def test_a_pickled_model_is_never_loaded(folders):
    torch.save(nn.Linear(2, 2), "w.pth")
    assert "not a plain file of weights" in refusal("extract", folders[0], "--out", "s.zarr", "--backbone", "w.pth")


def test_random_crops_cover_every_place_and_flip():
    image = torch.arange(16).view(4, 4, 1)
    plain = [image[top : top + 2, left : left + 2] for top in range(3) for left in range(3)]
    wanted = torch.stack(plain + [crop.flip(1) for crop in plain])
    draws = torch.arange(len(wanted))
    crops = crop_and_flip(image.expand(len(wanted), -1, -1, -1), draws, 2)
    assert sorted(crops.tolist()) == sorted(wanted.tolist())


def test_grad_cam_points_at_the_channel_that_decides():
    layers = [nn.Conv2d(3, 3, 1, bias=False) for _ in range(2)]
    for layer in layers:
        nn.init.dirac_(layer.weight)
    image = torch.zeros(1, 3, 4, 4)
    image[0, 0, :2] = 1
    image[0, 1, 2:] = 1
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    heats = grad_cam(
        network, image, lambda features: {"top": features[:, 0], "bottom": features[:, 1] - features[:, 0]}
    )
    assert torch.equal(heats["top"], image[0, 0])
    assert torch.equal(heats["bottom"], image[0, 1])
