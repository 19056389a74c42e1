"""What the encoder does to a network in torch, and what it says when it cannot."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from unida import InputError
from unida.extract.backbones.middle import WithMiddle
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.inference import encoder, runtime
from unida.extract.inference.encoder import Encoder
from unida.extract.inference.folding import fold_batch_norm

STEPS = Preprocessing(size=32, resize=32)
CPU = torch.device("cpu")


def norms(network):
    return sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())


class Small(nn.Module):
    """A convolution, and whatever `decide` does with the network and those maps."""

    def __init__(self, decide):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.decide = decide
        self.norm.running_mean += 1
        self.eval()

    def forward(self, images):
        return self.decide(self, self.convolution(images)).mean((2, 3))


@pytest.mark.parametrize("full", [False, True])
def test_all_of_a_resnets_batch_norm_is_folded(full):
    network = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4)
    images = torch.randn(4, 3, 64, 64)
    network.fc = nn.Identity()
    with torch.no_grad():
        network(images)  # Gives batch norm statistics that are worth folding.
        network = WithMiddle(network, full).eval()
        wanted = network(images)
        assert fold_batch_norm(network) == []
        assert norms(network) == 0
        assert torch.allclose(network(images), wanted, atol=1e-4)


def test_a_convolution_that_is_also_read_without_its_norm_stays():
    network = Small(lambda self, maps: self.norm(maps) + maps)
    images = torch.randn(2, 3, 8, 8)
    wanted = network(images)
    assert fold_batch_norm(network) == []
    assert torch.equal(network(images), wanted)


def test_what_cannot_be_folded_or_compiled_runs_and_is_said_once(caplog, monkeypatch):
    network = Small(lambda self, maps: self.norm(maps) if maps.shape[2] > 1 else maps)
    monkeypatch.setattr(runtime, "suits_the_processor", lambda: True)
    Path("cache").write_text("not a folder")
    made = Encoder(lambda: copy.deepcopy(network), STEPS, "fp32", CPU, Path("cache"), name="odd")
    assert made.forward(np.zeros((2, 32, 32, 3), np.uint8)).shape == (2, 4)
    assert [message.split(",")[0] for message in caplog.messages] == ["odd runs in torch", "odd runs a little slower"]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_wrong_size_is_blamed_on_the_size(precision):
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 2))
    if precision == "int8" and not runtime.suits_the_processor():
        pytest.skip("needs x86")
    with pytest.raises(InputError, match="does not take images of 32 pixels"):
        Encoder(lambda: network, STEPS, precision, CPU, Path("cache"))


def test_a_fault_of_the_device_is_blamed_on_the_device(monkeypatch):
    def broken(*arguments):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with more flags")

    monkeypatch.setattr(encoder, "_accelerate", broken)
    with pytest.raises(
        InputError, match=r"not on meta: CUDA error: no kernel image is available\. Check that the driver"
    ):
        Encoder(lambda: Small(lambda self, maps: maps), STEPS, "fp32", torch.device("meta"))


@pytest.mark.parametrize(("use", "sizes"), [("store", [128, 128, 128]), ("service", [1, 4, 128])])
def test_a_service_pads_its_batches_only_to_a_power_of_two(monkeypatch, use, sizes):
    seen = []
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    monkeypatch.setattr(encoder, "batch_for", lambda device, size: 128)
    made = Encoder(lambda: network, STEPS, "fp32", CPU, use=use)
    assert [len(made.forward(np.zeros((count, 32, 32, 3), np.uint8))) for count in (1, 3, 65)] == [1, 3, 65]
    assert seen[-3:] == sizes
