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
from unida.extract.backbones.layers import Normalise
from unida.extract.backbones.middle import WithMiddle
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.inference.calibration import calibration_pixels
from unida.extract.inference.encoder import Encoder

STEPS = Preprocessing(size=96, resize=96)
PIXELS = calibration_pixels(96)[2:6].copy()


def network_of(library):
    torch.manual_seed(0)
    if library == "timm":
        return timm.create_model("resnet18", layers=[1] * 4, num_classes=0, zero_init_last=False).eval()
    network = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1] * 4)
    network.fc = torch.nn.Identity()
    return network.eval()


@pytest.mark.parametrize(("library", "precision", "error"), [("torchvision", "fp32", 1e-4), ("timm", "int8", 0.1)])
@pytest.mark.slow(after=1)
def test_they_are_the_centre_of_the_third_stage_and_leave_the_final_ones_alone(library, precision, error):
    if precision == "int8" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("int8 needs an x86 CPU")
    network = network_of(library)
    seen = []
    network.layer3.register_forward_hook(lambda layer, given, maps: seen.append(maps.detach()))
    network(Normalise(STEPS)(torch.from_numpy(PIXELS)))
    wanted = seen[0][:, :, 2:4, 2:4].mean((2, 3)).numpy()

    def features(build, cache):
        return Encoder(build, STEPS, precision, torch.device("cpu"), Path(cache)).forward(PIXELS)

    plain = features(lambda: network_of(library), "plain")
    both = features(lambda: WithMiddle(network_of(library), full=False), "both")
    final, middle = np.split(both, [plain.shape[1]], axis=1)
    np.testing.assert_allclose(final, plain, rtol=1e-3, atol=1e-4)
    assert np.linalg.norm(middle - wanted) < error * np.linalg.norm(wanted)


def make_old(store):
    """Turn the store into one of format 1, which had no middle features."""
    group = zarr.open_group(store)
    manifest = group.attrs["unida"] | {"format_version": 1}
    del manifest["middle"]
    group.attrs["unida"] = manifest
    shutil.rmtree(Path(store, "middle"))


def scores(rows):
    return pytest.approx([row["unknown_score"] for row in rows], abs=1e-3)


def test_an_old_store_serves_without_them_until_it_is_overwritten(folders, backbone):
    def extract(number, *more):
        return unida("extract", folders[number], "--out", f"{number}.zarr", "--backbone", backbone, *more).stderr

    def adapt(out, *more):
        unida("adapt", "0.zarr", "1.zarr", "--out", out, "--no-report", *more)
        return [row["unknown_score"] for row in load(out).predictions]

    extract(0)
    extract(1)
    with_them = adapt("new")
    without = adapt("off", "--set=middle=0")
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
    for array in tmp_path.glob("cache/**/middle"):
        make_old(array.parent)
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
