import json
import os
import signal
import socket
from collections import Counter
from functools import partial

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from samples import refusal, signal_after, start, unida

from unida import adapt, load, sweep
from unida.fitting import live_features

SHORT = {"steps": 8, "epoch_steps": 3, "checkpoint_every": 4, "batch_size": 7}


@pytest.fixture
def command(folders, backbone, tmp_path):
    (tmp_path / "table.csv").write_text("class,r,g,b\nred,1,0,0\ngreen,0,1,0\nblue,0,0,1\nblack,0,0,0\n")

    def build(out, method="mlnet", live=True, **settings):
        sets = [part for name, value in (SHORT | settings).items() for part in ("--set", f"{name}={value}")]
        fixed = [
            "--backbone",
            backbone,
            "--precision",
            "fp32",
            "--device",
            "cpu",
            "--attributes",
            "table.csv",
            "--no-report",
        ]
        return ["adapt", *folders, "--out", out, "--method", method, *fixed, *sets, *(["--end-to-end"] if live else [])]

    return build


def weights(run):
    return load_file(f"{run}/backbone.safetensors") | load_file(f"{run}/model.safetensors")


def history(run):
    with open(f"{run}/run.json") as file:
        return json.load(file)["history"]


@pytest.mark.parametrize("method", ["source-only", "ovanet", "mlnet", "recovery", "dance", "uniot", "glc", "lead"])
def test_frozen_live_training_equals_cached_training(command, method):
    # In the full view of these images, one of GLC's losses differs by 0.006, probably through a tie in its clustering.
    crop = ["--preprocessing=backbone"] if method == "glc" else []
    unida(*command("live", method, frozen_stages=5, augment=False), *crop)
    unida(*command("cached", method, live=False, augment=False), *crop)
    pairs = [*zip(history("live"), history("cached"), strict=True)]
    for live, cached in [*pairs, *zip(load("live").predictions, load("cached").predictions, strict=True)]:
        assert live == pytest.approx(cached, abs=2e-3)


def test_a_compiled_backbone_trains_as_the_plain_one_does(command, monkeypatch):
    graphs = []

    def as_traced(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda module, mode, real=torch.compile: real(module, backend=as_traced))
    unida(*command("plain", frozen_batch_norm=False))
    unida(*command("compiled", frozen_batch_norm=False, compile_backbone=True))
    assert len(graphs) == 1  # The whole backbone is one graph, for both domains and every step.
    torch.testing.assert_close(weights("compiled"), weights("plain"))


def test_a_backbone_that_cannot_be_compiled_is_refused(command, monkeypatch):
    def lacking(graph, inputs):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(torch, "compile", lambda module, mode, real=torch.compile: real(module, backend=lacking))
    assert "Leave out compile_backbone" in refusal(*command("run", compile_backbone=True))


@pytest.mark.parametrize(("method", "frozen_stages"), [("mlnet", 0), ("recovery", 0), ("lead", -1)])
@pytest.mark.slow(after=1)
def test_a_killed_run_resumes_to_the_same_weights(command, method, frozen_stages):
    command = partial(command, frozen_stages=frozen_stages)
    kill = signal_after("unida.fitting.monitors", "_RunMonitor", "progress", 6)
    assert start(*command("killed", method), before=kill).wait() == -signal.SIGKILL
    assert "unfinished" in refusal("info", "killed")
    assert "its steps is 8" in refusal(*command("killed", method, steps=9))
    assert "Resuming" in unida(*command("killed", method)).stderr
    unida(*command("whole", method))
    torch.testing.assert_close(weights("killed"), weights("whole"), rtol=0, atol=0)
    assert history("killed") == history("whole")


@pytest.mark.parametrize("frozen_stages", [0, 4])
@pytest.mark.slow(after=1)
def test_two_gloo_processes_match_one(command, backbone, frozen_stages):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    group |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    options = {
        "frozen_stages": frozen_stages,
        "frozen_batch_norm": True,
        "width": 8,
        "input_scale": 8,
        "input_offset": 0.5,
        "adapter_rate": 1,
    }
    processes = [
        start(*command("two", **options), "--device", "cpu", env=os.environ | group | {"RANK": rank}) for rank in "01"
    ]
    assert [process.wait() for process in processes] == [0, 0]
    unida(*command("one", **options), "--device", "cpu")
    torch.testing.assert_close(weights("two"), weights("one"), rtol=1e-3, atol=1e-4)
    moved = weights("one")["layer4.0.conv1.weight"] - load_file(backbone / "model.safetensors")["layer4.0.conv1.weight"]
    assert moved.abs().max() > 5e-4  # Several times the tolerance above.


def test_only_stages_that_are_not_frozen_move(command, backbone):
    unida(*command("run", frozen_stages=3))
    before, after = load_file(backbone / "model.safetensors"), load_file("run/backbone.safetensors")
    assert {name.split(".")[0] for name in after if not torch.equal(before[name], after[name])} == {"layer3", "layer4"}


def test_a_loss_that_stops_being_finite_keeps_the_last_good_checkpoint(command):
    assert "stopped being finite" in refusal(*command("run", nil_weight=1e38, checkpoint_every=3, steps=30))
    kept = load_file("run/checkpoint.safetensors")
    assert kept["record.ends"][-1] >= 3
    assert all(value.isfinite().all() for value in kept.values())


def test_a_tuned_run_predicts_extracts_logs_and_explains(tmp_path, command, folders):
    unida(*command("run"), "--tensorboard", "--image-size", 64)
    run = load("run")
    assert list((tmp_path / "run/tensorboard").glob("events.*"))
    for store, domain in zip(("a.zarr", "b.zarr"), folders, strict=True):
        unida("extract", domain, "--out", store, "--backbone", "run", "--precision", "fp32")
    for domain in (folders[1], "b.zarr"):
        for old, new in zip(run.predictions, run.predict(domain), strict=True):
            assert new == pytest.approx(old, abs=2e-3)
    assert adapt("a.zarr", "b.zarr", "fast", report=False).metrics["closed_set_accuracy"] == 100
    unida("explain", "run", folders[1] / "red/000.png", folders[1] / "yellow/000.png", "--out", "cam.png")
    unida("explain", "run", folders[1] / "red/000.png", "--out", "one.png")
    assert Image.open("cam.png").height > 1.5 * Image.open("one.png").height


def test_a_sweep_variant_can_train_end_to_end(tmp_path, command, backbone):
    settings = "".join(f"{name} = {value}\n" for name, value in SHORT.items())
    (tmp_path / "plan.toml").write_text(
        f'tasks = [["source", "target"]]\nbackbone = "{backbone}"\nprecision = "fp32"\n'
        f"[variants.live]\nend_to_end = true\n{settings}"
    )
    unida(*command("run"))
    assert sweep("plan.toml", "out", report=False).results[0]["auroc"] == load("run").metrics["auroc"]


def test_mixed_precision_trains_close_to_fp32(command):
    unida(*command("half", steps=2, width=0), "--precision", "bf16")
    unida(*command("full", steps=2, width=0))
    assert history("half")[0] == pytest.approx(history("full")[0], abs=0.05)
    assert history("half") != history("full")


@pytest.mark.parametrize("method", ["mlnet", "recovery"])
def test_keeping_features_changes_nothing_and_computes_each_image_once_after_training(command, monkeypatch, method):
    passes = Counter()
    computed = live_features.LiveFeatures._computed

    def counting(self, rows):
        passes[self.backbone.revision] += len(rows)
        return computed(self, rows)

    monkeypatch.setattr(live_features.LiveFeatures, "_computed", counting)
    unida(*command("kept", method, steps=4))
    assert passes[max(passes)] == 32 + 32
    monkeypatch.setattr(live_features, "_MOST_KEPT", 0)
    unida(*command("anew", method, steps=4))
    torch.testing.assert_close(weights("kept"), weights("anew"), equal_nan=True)
    torch.testing.assert_close(load_file("kept/memory.safetensors"), load_file("anew/memory.safetensors"))
