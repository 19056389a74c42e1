"""A ResNet's middle features, and stores from before they were kept."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import zarr
from samples import refusal, unida

from unida import load
from unida.extract.backbones.building import WithMiddle
from unida.extract.backbones.layers import Normalise
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.inference.calibration import calibration_pixels
from unida.extract.inference.encoder import Encoder

STEPS, PIXELS = Preprocessing(size=96, resize=96), calibration_pixels(96)[2:6].copy()


def network_of(library):
    torch.manual_seed(0)
    if library == "timm":
        return timm.create_model("resnet18", layers=[1] * 4, num_classes=0, zero_init_last=False).eval()
    network = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1] * 4)
    network.fc = torch.nn.Identity()
    return network.eval()


@pytest.mark.parametrize(("library", "precision", "error"), [("torchvision", "fp32", 1e-4), ("timm", "int8", 0.1)])
def test_they_are_the_centre_of_the_third_stage_and_leave_the_final_ones_alone(library, precision, error):
    if precision == "int8" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("int8 needs an x86 CPU")
    network, seen = network_of(library), []
    network.layer3.register_forward_hook(lambda layer, given, maps: seen.append(maps.detach()))
    network(Normalise(STEPS)(torch.from_numpy(PIXELS)))
    wanted = seen[0][:, :, 2:4, 2:4].mean((2, 3)).numpy()
    made = {"plain": lambda: network_of(library), "both": lambda: WithMiddle(network_of(library), full=False)}
    plain, both = (
        Encoder(build, STEPS, precision, torch.device("cpu"), Path(cache)).forward(PIXELS)
        for cache, build in made.items()
    )
    np.testing.assert_allclose(both[:, : plain.shape[1]], plain, rtol=1e-3, atol=1e-4)
    assert np.linalg.norm(both[:, plain.shape[1] :] - wanted) < error * np.linalg.norm(wanted)


def make_old(store):
    """As a store of format 1 is."""
    group = zarr.open_group(store)
    group.attrs["unida"] = {key: value for key, value in group.attrs["unida"].items() if key != "middle"} | {
        "format_version": 1
    }
    shutil.rmtree(Path(store, "middle"))


def scores(rows):
    return pytest.approx([row["unknown_score"] for row in rows], abs=1e-3)


def test_an_old_store_serves_without_them_until_it_is_overwritten(folders, backbone):
    def extract(number, *more):
        return unida("extract", folders[number], "--out", f"{number}.zarr", "--backbone", backbone, *more).stderr

    def adapt(out, *more):
        unida("adapt", "0.zarr", "1.zarr", "--out", out, "--no-report", *more)
        return [row["unknown_score"] for row in load(out).predictions]

    extract(0), extract(1)
    with_them, without = adapt("new"), adapt("off", "--set=middle=0")
    assert with_them != pytest.approx(without, abs=1e-3)
    make_old("1.zarr")
    assert " 0 extracted now" in extract(1)
    assert adapt("mixed") == pytest.approx(without, abs=1e-3)
    assert [row["closest"] for row in load("new").predict("1.zarr") if "red" in row["path"]] == ["red"] * 8
    assert "32 extracted now" in extract(1, "--overwrite")
    assert adapt("again") == pytest.approx(with_them, abs=1e-3)


def test_an_old_cache_is_extracted_again_with_them(tmp_path, folders, backbone):
    given = "adapt", *folders, "--backbone", backbone, "--no-report", "--out"
    unida(*given, "first")
    for manifest in tmp_path.glob("cache/**/middle"):
        make_old(manifest.parent)
    assert unida(*given, "second").stderr.count("32 extracted now") == 2
    run = load("second")
    for rows in (run.predictions, run.predictor()([folders[1] / row["path"] for row in run.predictions])):
        assert [row["unknown_score"] for row in load("first").predictions] == scores(rows)


def test_damage_to_them_is_found_and_repaired(folders, backbone):
    command = "extract", folders[0], "--out", "s.zarr", "--backbone", backbone
    unida(*command)
    whole = zarr.open_group("s.zarr")["middle"][:]
    Path("s.zarr/middle/c/0/0/0").unlink()
    assert "damaged" in refusal("adapt", "s.zarr", "s.zarr", "--out", "run")
    unida(*command)
    assert (zarr.open_group("s.zarr")["middle"][:] == whole).all()
