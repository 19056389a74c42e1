"""Training the top of a backbone on the cached output of its frozen trunk."""

import shutil
from collections import namedtuple
from pathlib import Path

import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file
from samples import refusal, write_backbone
from torch import nn

from unida import InputError, adapt, sweep
from unida.extract.backbones.building import _Pooled
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.inference.decoded_images import DecodedImages
from unida.extract.inference.live import LiveBackbone, crop_and_flip
from unida.extract.inference.trunks import TrunkFile, view_draws

STEPS = Preprocessing(32, 36, True)
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 5, "num_attention_heads": 2}
TOWER |= {"image_size": 32, "patch_size": 8}
# Each network, and how the names of the weights in its last block start.
NETWORKS = {
    "torchvision": (lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 2]), "layer4.1."),
    "vit": (lambda: timm.create_model("test_vit", img_size=32, num_classes=0, depth=5), "blocks.4."),
    "convnext": (lambda: timm.create_model("test_convnext", depths=(1, 1, 1, 2), num_classes=0), "stages.3.blocks.1."),
    "dinov2": (lambda: _Pooled(transformers.Dinov2Model(transformers.Dinov2Config(**TOWER)), False, 32), ".layer.4."),
    "siglip": (
        lambda: _Pooled(transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**TOWER)), False, 32),
        ".layers.4.",
    ),
}


def decoded_in(folder):
    pixels = torch.randint(256, (11, 36, 36, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return DecodedImages(folder / "some.pixels", pixels.numpy(), {bytes([row]) * 16: row for row in range(11)}, {})


@pytest.mark.parametrize("frozen_stages", [3, -1, 5])
@pytest.mark.parametrize(("kind", "precision"), [*((kind, "fp32") for kind in NETWORKS), ("vit", "bf16")])
def test_the_cached_trunk_gives_the_live_features_and_gradients(tmp_path, kind, precision, frozen_stages):
    live = LiveBackbone(NETWORKS[kind][0](), STEPS, precision, frozen_stages, frozen_norm=False)
    decoded, trained = decoded_in(tmp_path), [weight for weight in live.parameters() if weight.requires_grad]
    assert live.cut()
    file = TrunkFile(decoded, live, 3, "made")
    rows = torch.from_numpy(file.open(lambda done, total: None)[2::3].copy())
    assert file.path.stat().st_size == file.size
    live.train()
    cached = live(file.as_output(rows))
    whole = live(torch.from_numpy(decoded.pixels), view_draws(decoded.row, 3, STEPS.margin)[:, 2])
    tolerance = 1e-4 if precision == "fp32" else 3e-2
    assert (cached - whole).norm() < tolerance * whole.norm()
    if trained:
        along = torch.randn_like(whole)
        ours, theirs = (torch.autograd.grad(features, trained[0], along)[0] for features in (cached, whole))
        assert (ours - theirs).norm() < 10 * tolerance * theirs.norm()


@pytest.mark.parametrize("kind", NETWORKS)
def test_minus_one_trains_from_the_last_block_on(kind):
    build, last_block = NETWORKS[kind]
    weights = LiveBackbone(build(), STEPS, "fp32", -1, True).network.named_parameters()
    names, trained = zip(*((name, weight.requires_grad) for name, weight in weights), strict=True)
    first = next(place for place, name in enumerate(names) if last_block in name)
    assert not any(trained[:first])
    assert all(trained[first:])


def test_the_first_view_is_plain_and_odd_ones_are_mirrored(tmp_path):
    decoded = decoded_in(tmp_path)
    ramp = torch.arange(36).expand(11, 3, 36, 36).permute(0, 2, 3, 1)
    pixels, draws = torch.from_numpy(decoded.pixels), view_draws(decoded.row, 4, STEPS.margin)
    assert torch.equal(crop_and_flip(pixels, draws[:, 0], 32), pixels[:, 2:34, 2:34])
    for view in range(4):
        assert (crop_and_flip(ramp, draws[:, view], 32).diff(dim=2) == (-1) ** view).all()
    assert len(draws[:, 2].unique()) > 5


def test_a_network_whose_trunk_feeds_the_top_twice_is_not_cut():
    class Skipping(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(4))

        def forward(self, images):
            return self.blocks[3](self.blocks[1](self.blocks[0](images))).add(self.blocks[2](images)).mean((2, 3))

    assert not LiveBackbone(Skipping(), STEPS, "fp32", -1, True).cut()


@pytest.fixture
def tuned(folders, tmp_path):
    backbone = write_backbone(tmp_path / "deeper", layers=[1, 1, 1, 2])

    def run(out, steps=6, frozen_stages=-1, **options):
        settings = {"steps": steps, "epoch_steps": 3, "batch_size": 7, "frozen_stages": frozen_stages}
        given = {
            "backbone": backbone,
            "precision": "fp32",
            "device": "cpu",
            "end_to_end": True,
            "report": False,
        } | options
        adapt(*folders, out, settings=settings, **given)
        return load_file(f"{out}/backbone.safetensors")

    run.backbone = backbone
    return run


def trunk_bytes():
    return sum(file.stat().st_size for file in Path("cache").rglob("*.trunk"))


def test_the_size_is_stated_and_the_trunk_runs_once_for_all_runs(tuned, caplog, monkeypatch):
    stems, said_before = [], []
    convolve, write = nn.Conv2d._conv_forward, TrunkFile._write
    monkeypatch.setattr(TrunkFile, "_write", lambda *given: said_before.append(caplog.text) or write(*given))

    def counting(layer, images, *rest):
        stems.append(len(images) * (layer.in_channels == 3))
        return convolve(layer, images, *rest)

    monkeypatch.setattr(nn.Conv2d, "_conv_forward", counting)
    caplog.set_level("INFO", "unida")
    after, before = tuned("first"), load_file(tuned.backbone / "model.safetensors")
    assert trunk_bytes() == 64 * 4 * 96 * 4 == 98_304
    assert "98.3 kB" in said_before[0]
    assert {name[:8] for name in after if not torch.equal(before[name], after[name])} == {"layer4.1"}
    assert sum(stems) > 64 * 4
    stems.clear()
    tuned("second", steps=30, seed=1)
    assert sum(stems) < 10
    assert len(said_before) == 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_trunk_that_would_not_fit_runs_live_to_the_same_weights(tuned, caplog, monkeypatch, device):
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(100_000))
        live = tuned("live", device=device)
    assert not trunk_bytes()
    assert "run at every step" in caplog.text
    torch.testing.assert_close(tuned("cached", device=device), live, rtol=1e-3, atol=1e-5)


def test_a_shallow_trunk_stays_live(tuned):
    tuned("shallow", frozen_stages=2)
    assert not trunk_bytes()


def test_the_paper_recipe_keeps_the_cache(tuned):
    tuned("paper", recipe="paper", image_size=64)
    assert trunk_bytes()


def test_other_weights_depths_and_views_have_their_own_cache(tuned, tmp_path, folders):
    tuned("first")
    tuned("depth", frozen_stages=4)
    tuned("weights", backbone=write_backbone(tmp_path / "other", seed=1, layers=[1, 1, 1, 2]))
    tuned("views", views=2)
    assert len(list(Path("cache").rglob("*.trunk"))) == 8
    with pytest.raises(InputError, match="already holds another run"):
        tuned("views", views=3)
    live = "--end-to-end", "--set=frozen_stages=4", "--backbone", tuned.backbone
    assert "--views must be between" in refusal("adapt", *folders, "--out", "none", "--views=0", *live)


def test_a_trunk_file_that_was_cut_short_is_written_again(tuned):
    whole = tuned("first")
    file = next(Path("cache").rglob("*.trunk"))
    file.write_bytes(file.read_bytes()[:-4])
    torch.testing.assert_close(tuned("second"), whole, rtol=0, atol=0)


def test_a_sweep_shares_the_trunk_and_keeps_no_backbone(tuned):
    plan = f'domains = ["source", "target"]\nbackbone = "{tuned.backbone}"\nviews = 2\nprecision = "fp32"\n'
    options = {"end_to_end": True, "settings": {"steps": 2, "frozen_stages": -1}, "report": False}
    Path("plan.toml").write_text(plan + '[variants.m]\nmethod = "mlnet"\n')
    assert len(sweep("plan.toml", "out", **options).results) == 2
    assert trunk_bytes() == 64 * 2 * 96 * 4
    for_choosing_again = {Path("out/runs", f"{run.name}.safetensors") for run in Path("out/predictions").iterdir()}
    assert set(Path("out").rglob("*.safetensors")) == for_choosing_again
