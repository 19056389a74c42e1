"""Without a GPU: real CPU tensors are marked as being on a device, and any call that mixes the two kinds is noted."""

import sys
import threading
import traceback
from dataclasses import replace

import pytest
import torch
from device_paths import PATHS, Scene
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from unida import adapt, sweep  # noqa: F401 (these modules choose devices)
from unida.api import estimators, run  # noqa: F401 (these modules choose devices)
from unida.heads.contract import Trial
from unida.heads.core.features import UNCHECKED, Checked
from unida.heads.core.training import Monitor
from unida.heads.gradient import sampling
from unida.heads.methods import METHODS
from unida.heads.model.fitting import fit_model
from unida.heads.model.model import Model

CPU, DEVICE = torch.device("cpu"), torch.device("xpu")
# These may take tensors from both sides.
MOVING = {"to", "copy_", "__set__", "_has_compatible_shallow_copy_type"}


def marked(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


class PretendDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.faults, self.calls_on_the_device = set(), 0

    def around(self, work, *arguments):
        """A new thread has no mode of its own."""
        with self:
            work(*arguments)

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        leaves = tree_leaves((arguments, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        named = [str(leaf) for leaf in leaves if isinstance(leaf, torch.device | str) and str(leaf) in ("cpu", "xpu")]
        derived = any(map(marked, tensors))
        self.calls_on_the_device += derived
        if function == torch.Tensor.device.__get__:
            return DEVICE if derived else function(*arguments)
        # A device tensor takes indices from the host, and a number from anywhere.
        operands = (
            [arguments[0], *arguments[2:]]
            if name in ("__getitem__", "__setitem__") and marked(arguments[0])
            else tensors
        )
        hosted = any(isinstance(one, torch.Tensor) and one.ndim and one.numel() and not marked(one) for one in operands)
        wants_device = named[0] == "xpu" if named else derived and name != "cpu"
        wrong_generator = wants_device and isinstance(options.get("generator"), torch.Generator)
        if (
            (derived and hosted and name not in MOVING)
            or (derived and name in ("numpy", "__array__"))
            or wrong_generator
        ):
            place = [frame for frame in traceback.extract_stack()[:-1] if "site-packages/torch" not in frame.filename][
                -1
            ]
            self.faults.add(f"{name} at {place.filename}:{place.lineno}")
        arguments, options = tree_map(self._on_host, (arguments, options))
        result = function(*arguments, **options)
        if name in ("to", "cpu", "as_tensor") and wants_device != marked(result):
            result = result.clone()
        if name not in ("copy_", "__setitem__"):
            for tensor in tree_leaves(result):
                if (
                    wants_device
                    and isinstance(tensor, torch.Tensor)
                    and not (tensor.ndim == 0 and tensor in set(tensors))
                ):
                    tensor.untyped_storage().on_device = True
        return result

    @staticmethod
    def _on_host(leaf):
        return "cpu" if isinstance(leaf, torch.device | str) and str(leaf) == "xpu" else leaf


@pytest.fixture(autouse=True)
def devices_pass_through_modules(monkeypatch):
    def to(module, device=None, **rest):
        return module._apply(lambda tensor: tensor.to(device)) if isinstance(device, torch.device) else module

    monkeypatch.setattr(torch.nn.Module, "to", to)
    # The optimiser groups tensors by their real device, in C++.
    for kind in ("SGD", "Adam"):
        monkeypatch.setattr(getattr(torch.optim, kind), "step", lambda optimiser: None)


def faults_of(name, **settings):
    trial = Trial(METHODS[name], {"search_backend": "torch"} | settings)
    with PretendDevice() as mode:
        task, rows = trial.task_on(DEVICE), torch.arange(0, 175, 3, device=DEVICE)
        labels = torch.full((175,), UNCHECKED, device=DEVICE).index_fill(0, rows, 0)
        task = replace(task, checked=Checked(labels, rows, rows >= 0, 6, 0.9))
        heads = [METHODS[name](trial.head(105 if name == "uniot" else 6).settings, DEVICE) for _ in range(2)]
        model, _ = fit_model(heads[0], task, Monitor())
        assert marked(Model.from_state(heads[1], model.state()).predict(task.target).prediction)
    return mode.faults


@pytest.mark.parametrize("name", METHODS)
def test_no_method_mixes_devices(name):
    assert not faults_of(name)


@pytest.mark.parametrize("settings", [{"max_neighbours": 0}, {"max_neighbours": 3}, {"neighbours": 3}])
def test_no_kind_of_neighbourhood_mixes_devices(settings):
    assert not faults_of("mlnet", **settings)


@pytest.mark.parametrize("name", ["mlnet", "dance", "recovery"])
def test_a_stand_in_mixes_no_devices(name):
    assert not faults_of(name, stand_in_width=8)


@pytest.mark.parametrize("name", PATHS)
def test_no_path_of_a_command_mixes_devices(name, tmp_path, monkeypatch):
    monkeypatch.setattr("unida.backbones.text_cache.general_names", lambda pieces: {"lemon": 9, "lime": 9})
    for module in list(sys.modules.values()):
        if getattr(module, "__name__", "").startswith("unida") and "choose_device" in vars(module):
            monkeypatch.setattr(module, "choose_device", lambda name: CPU if name == "cpu" else DEVICE)
    with PretendDevice() as mode:
        run_thread = threading.Thread.run
        monkeypatch.setattr(threading.Thread, "run", lambda thread: mode.around(run_thread, thread))
        assert PATHS[name](Scene(tmp_path, str(DEVICE)))
    assert mode.calls_on_the_device
    assert not mode.faults


def test_a_planted_mix_up_is_caught(monkeypatch):
    monkeypatch.setattr(sampling, "upload", lambda tensor, device: tensor)
    assert any("mlnet" in fault for fault in faults_of("mlnet"))
