"""The compiled networks of the CPU, and int8."""

import configparser
import importlib.util
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import ROOT, unida
from torch import nn

from unida import adapt, load
from unida.extract.backbones.layers import Normalise
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.inference import quantisation, runtime
from unida.extract.inference.calibration import photographs
from unida.extract.inference.encoder import Encoder

pytestmark = pytest.mark.skipif(not runtime.suits_the_processor(), reason="needs OpenVINO on x86")
STEPS = Preprocessing(size=32, resize=32)
CPU = torch.device("cpu")
PIXELS = photographs(32, 3)


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.SiLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 8, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten()).eval()


def never():
    raise AssertionError("The network was built again.")


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("int8", 0.03)])
def test_a_network_is_converted_once_and_again_if_its_file_is_damaged(precision, error):
    wanted = network()(Normalise(STEPS)(torch.from_numpy(PIXELS))).detach().numpy()
    first = Encoder(network, STEPS, precision, CPU, Path("cache")).forward(PIXELS)
    assert 0 < np.linalg.norm(first - wanted) < error * np.linalg.norm(wanted)
    np.testing.assert_array_equal(Encoder(never, STEPS, precision, CPU, Path("cache")).forward(PIXELS), first)
    (weights,) = Path("cache").glob("*/*.bin")
    weights.write_bytes(bytes(weights.stat().st_size))
    np.testing.assert_array_equal(Encoder(network, STEPS, precision, CPU, Path("cache")).forward(PIXELS), first)


def test_without_the_runtime_torch_does_the_work_and_says_so(monkeypatch, caplog):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "openvino" else find(name))
    assert Encoder(network, STEPS, "fp32", CPU, Path("cache")).forward(PIXELS).shape == (3, 32)
    assert caplog.text.count("slower, and not in OpenVINO: the package openvino is missing") == 1


def test_another_processor_imitates_int8(monkeypatch, caplog):
    wanted = Encoder(network, STEPS, "int8", CPU, Path("cache")).forward(PIXELS)
    exact = Encoder(network, STEPS, "fp32", CPU, Path("cache")).forward(PIXELS)
    monkeypatch.setattr(runtime, "suits_the_processor", lambda: False)
    found = Encoder(network, STEPS, "int8", CPU, Path("cache")).forward(PIXELS)
    assert np.linalg.norm(found - wanted) < 0.1 * np.linalg.norm(exact - wanted)
    assert "imitated" in caplog.text


def test_the_runtimes_telemetry_is_never_loaded():
    Encoder(network, STEPS, "fp32", CPU, Path("cache"))
    assert "openvino.tools.ovc.telemetry_stub" in sys.modules
    assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]


@pytest.mark.parametrize("seed", range(3))
def test_carried_rounding_errors_cancel_better_than_plain_ones(seed):
    torch.manual_seed(seed)
    inputs = torch.randn(4000, 20) @ torch.randn(20, 150) + 0.3 * torch.randn(4000, 150)  # They vary together.
    wanted = 15 * torch.randn(9, 150)
    levels = quantisation._rounded(wanted.clone(), inputs.T.cov())
    assert torch.equal(levels, levels.round())
    carried_error = (inputs @ (levels - wanted).T).norm()
    plain_error = (inputs @ (wanted.round() - wanted).T).norm()
    assert carried_error < 0.5 * plain_error


def test_an_int8_layer_stays_close_despite_an_outlying_channel():
    torch.manual_seed(0)
    layer = nn.Sequential(nn.Linear(64, 32))
    tokens = torch.randn(9, 50, 64)
    layer[0].weight.data[:, 3] /= 100
    tokens[..., 3] = 300 + 30 * tokens[..., 3]
    wanted = layer(tokens[-1:])
    quantised = quantisation.quantise(layer, tokens[:-1])
    assert 0 < (quantised(tokens[-1:]) - wanted).norm() < 0.04 * wanted.norm()


def test_what_the_earlier_int8_made_still_works(folders, backbone):
    options = ["--backbone", backbone, "--fast"]
    for name, folder in zip("ab", folders, strict=True):
        unida("extract", folder, "--out", name, *options)
        saved = json.loads(Path(name, "zarr.json").read_text())
        del saved["attributes"]["unida"]["recipe"]["int8_version"]
        Path(name, "zarr.json").write_text(json.dumps(saved))
    run = adapt("a", "b", "run", report=False)
    shutil.rmtree("cache")
    assert "int8 features of an earlier version" in unida("predict", "run", folders[1], "--out", "new.csv").stderr
    assert [row["prediction"] for row in run.predict(folders[1])] == [row["prediction"] for row in run.predictions]
    assert "32 extracted now" in unida("extract", folders[0], "--out", "a", *options).stderr
    assert load("a")._store.provenance.int8_version == 2


def test_the_requirements_without_a_gpu_are_the_declared_ones():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    declared = setup["options"]["install_requires"].strip().splitlines()
    wanted = {line for line in declared if not line.startswith(("torch", "faiss"))}
    listed = {line for line in (ROOT / "requirements-cpu.txt").read_text().splitlines() if not line.startswith("#")}
    assert listed == wanted | {"faiss-cpu>=1.12"}
