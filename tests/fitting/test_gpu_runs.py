"""What a machine with GPUs would do, with stand-ins for the cards and for Slurm."""

import json
import os
import subprocess
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file
from samples import refusal, unida

from unida import InputError, adapt, load, sweep
from unida.backbones.options import ImageOptions
from unida.extract.backbones.backbones import find_backbone
from unida.extract.inference import decoded_images, encoder
from unida.extract.inference.live import LiveBackbone
from unida.fitting import processes
from unida.fitting.monitors import _RunMonitor
from unida.heads.gradient.projection import Projection
from unida.heads.gradient.sampling import Sampler, on_host
from unida.sweeps import runner, running
from unida.system import devices, slurm

SHORT = {"steps": 4, "epoch_steps": 2, "batch_size": 4, "checkpoint_every": 2}


@pytest.fixture
def plan(folders, backbone):
    settings = "".join(f"{name} = {value}\n" for name, value in SHORT.items())
    Path("plan.toml").write_text(
        f'domains = ["source", "target"]\nbackbone = "{backbone}"\n[variants.a]\nend_to_end = true\n{settings}'
    )
    return "plan.toml"


@pytest.mark.parametrize(
    ("available", "capability", "cause"),
    [(False, (9, 0), "driver is too old"), (True, (7, 0), "no code for the V100"), (True, (12, 0), "no code for the")],
)
def test_a_card_that_torch_cannot_use(monkeypatch, caplog, available, capability, cause):
    card = {
        "is_available": available,
        "device_count": 1,
        "get_device_capability": capability,
        "get_device_name": "V100",
    }
    for name, value in (card | {"get_arch_list": ["sm_75", "sm_90a", "sm_100"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    with pytest.raises(InputError, match=f"{cause}.*pip install"):
        devices.choose_device("cuda")
    assert ("cu126" in devices._unusable(0)) == (capability < (10, 0))
    assert devices.choose_device(None).type == "cpu"
    assert cause in caplog.text
    assert not devices.every_card(None)


def test_mps_is_accepted_as_untried(monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    device = devices.choose_device("mps")
    assert (device.type, devices.for_heads(device).type) == ("mps", "cpu")
    assert "untried" in caplog.text


@pytest.mark.parametrize(("gigabytes", "size", "batch"), [(80, 224, 128), (7, 224, 128), (7, 518, 32), (0, 224, 1)])
def test_batches_follow_the_free_memory_and_the_image_size(monkeypatch, gigabytes, size, batch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (gigabytes << 30, 0))
    assert encoder.batch_for(torch.device("cuda"), size) == batch


def test_tf32_is_off_while_features_are_computed():
    with encoder.convolutions_in("ieee"):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.allow_tf32  # The old switch raises an error unless all is as it was.


def test_a_full_card_gets_a_message(plan, folders, backbone, monkeypatch):
    def full(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Projection, "fit", full)
    assert "frozen_stages" in refusal("adapt", *folders, "--out", "run", "--backbone", backbone, "--end-to-end")
    assert "frozen_stages" in sweep(plan, "out", report=False).failures[0]


def test_a_batchs_rows_are_at_hand_on_the_host():
    rows = Sampler(torch.arange(4), 9, 3, [0])(5).target
    assert on_host(rows) is rows.host_copy
    assert torch.equal(on_host(rows), rows)


def test_a_sweeps_runs_decode_each_image_once_and_old_pixels_make_way(plan, monkeypatch):
    Path("cache/pixels").mkdir(parents=True)
    Path("cache/pixels/old.pixels").touch()
    os.utime("cache/pixels/old.pixels", (0, time.time() - 8 * 24 * 3600))
    decoded, decode = [], decoded_images.decode
    monkeypatch.setattr(decoded_images, "decode", lambda file, *rest: decoded.append(file) or decode(file, *rest))
    assert len(sweep(plan, "out", report=False).results) == 2
    assert len(decoded) == 64
    assert len(list(Path("cache/pixels").glob("*.pixels"))) == 2


@pytest.mark.slow
def test_a_local_sweep_gives_each_card_its_own_process(plan, monkeypatch):
    alone = sweep(plan, "alone", report=False, device="cpu").results
    monkeypatch.setattr(running, "every_card", lambda name: ["cpu", "cpu"])
    monkeypatch.setattr(runner.Runner, "run", None)
    for ours, theirs in zip(sweep(plan, "out", report=False).results, alone, strict=True):
        assert ours == pytest.approx(theirs, abs=1)
    assert [file.read_text().count("seed 0") for file in Path("out/logs").glob("*.log")] == [1, 1]


def test_a_login_node_without_a_gpu_plans_the_runs_that_the_workers_do(plan, monkeypatch):
    def on_a_node(function, calls, *rest):
        monkeypatch.setattr("unida.fitting.tuned_backbone.training_precision", lambda device: "fp32")
        for given, *others in calls:
            assert given.options.device == "cuda"
            function(given.on("cpu"), *others)
        return []

    monkeypatch.setattr(running, "check_executor", lambda *arguments: None)
    monkeypatch.setattr(running, "run_jobs", on_a_node)
    monkeypatch.setattr(running, "extract_on_slurm", lambda *_, **__: None)
    assert not sweep(plan, "out", executor="slurm", device="cuda", keep="runs", report=False).failures
    assert [json.loads(file.read_text())["features"]["precision"] for file in Path("out/runs").glob("*/run.json")] == [
        "bf16"
    ] * 2


def test_the_end_of_a_slurm_job_is_not_taken_for_one_runs_failure(plan, monkeypatch):
    from submitit.core.utils import UncompletedJobError

    def ended(*arguments):
        raise UncompletedJobError("timed-out too many times")

    monkeypatch.setattr(Projection, "fit", ended)
    with pytest.raises(UncompletedJobError):
        sweep(plan, "out")


@pytest.mark.parametrize(
    ("time", "minutes"), [("90", 90), ("5:30", 6), ("2:00:00", 120), ("1-2", 1560), ("1-0:30", 1470)]
)
def test_submitit_is_told_the_time_limit(monkeypatch, time, minutes):
    import submitit

    told = []
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr(submitit.SlurmExecutor, "map_array", lambda self, *_: told.append(self.parameters) or [])
    slurm.run_jobs(print, [(1,)], Path("logs"), {"time": time})
    assert told[0]["time"] == minutes
    assert "time" not in told[0]["additional_parameters"]


@pytest.mark.parametrize(
    ("given", "cores"),
    [({}, "2"), ({"gres": "gpu:1"}, "8"), ({"gpus": "1", "cpus-per-task": "3"}, "3"), ({"cpus-per-gpu": "4"}, None)],
)
def test_a_job_with_a_gpu_asks_for_cores_to_decode_on(monkeypatch, given, cores):
    import submitit

    told = []
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr(submitit.SlurmExecutor, "map_array", lambda self, *_: told.append(self.parameters) or [])
    slurm.run_jobs(print, [(1,)], Path("logs"), given)
    assert told[0]["additional_parameters"].get("cpus-per-task") == cores
    script = "\n".join(["SLURM_CPUS_PER_TASK=5", *told[0]["setup"], "printenv SRUN_CPUS_PER_TASK"])
    assert subprocess.check_output(["bash", "-c", script], text=True) == "5\n"


@pytest.mark.parametrize(("quota", "of_slurm", "threads"), [(64, "", 16), (4, "", 4), (64, "3", 3), (2, "3", 2)])
def test_torch_keeps_to_the_cores_that_the_job_was_given(monkeypatch, quota, of_slurm, threads):
    told = [16]
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", of_slurm)
    monkeypatch.setattr(torch, "get_num_threads", lambda: told[-1])
    monkeypatch.setattr(torch, "set_num_threads", told.append)
    devices.choose_device("cpu")
    assert told[-1] == threads


@pytest.mark.parametrize(("capability", "training"), [((7, 5), "fp32"), ((9, 0), "bf16")])
def test_a_gpu_extracts_in_fp16_and_never_trains_in_it(monkeypatch, capability, training):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    card = torch.device("cuda")
    assert (devices.fastest_precision(card), devices.training_precision(card)) == ("fp16", training)


@pytest.mark.parametrize(("capability", "precision"), [((7, 0), "fp32"), ((7, 5), "fp32"), ((8, 0), "bf16")])
def test_a_card_without_bf16_computes_a_plan_for_bf16_in_fp32(monkeypatch, caplog, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "T4")
    assert encoder.precision_on(torch.device("cuda"), "bf16") == precision
    assert ("The T4 has no bf16" in caplog.text) == (precision == "fp32")


def test_int8_stays_on_the_cpu_beside_mps(backbone):
    found = find_backbone(str(backbone))
    assert encoder.Encoder(found.build, found.preprocessing, "int8", torch.device("mps")).device.type == "cpu"


def test_processes_wait_for_a_leader_that_decodes_for_hours(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(processes, "distributed", group := Mock(is_initialized=lambda: False))
    with processes.Processes.joined(ImageOptions(device="cpu"), end_to_end=True):
        assert group.init_process_group.call_args.kwargs["timeout"].total_seconds() > 12 * 3600


@pytest.mark.parametrize(
    ("method", "fitted"),
    [("mlnet", "projection.directions"), ("dance", "projection.centre"), ("recovery", "space.directions")],
)
def test_a_resumed_run_keeps_what_was_fitted_and_its_oracle_curve(folders, backbone, monkeypatch, method, fitted):
    Path("table.csv").write_text("class,r,g\nred,1,0\ngreen,0,1\nblue,0,0\nblack,0,0\n")
    given = {"method": method, "settings": SHORT, "backbone": backbone, "attributes": "table.csv", "report": False}

    def stop(monitor, step, *rest):
        if step == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_RunMonitor, "progress", stop)
        adapt(*folders, "run", end_to_end=True, oracle_every=1, **given)
    kept = load_file("run/checkpoint.safetensors")[f"fitted.{fitted}"]
    # Another card's features differ a little.
    monkeypatch.setattr(LiveBackbone, "forward", lambda *arguments, old=LiveBackbone.forward: old(*arguments) + 0.01)
    run = adapt(*folders, "run", end_to_end=True, oracle_every=1, **given)
    assert torch.equal(
        next(value for name, value in load_file("run/model.safetensors").items() if name.endswith(fitted)), kept
    )
    assert [point["step"] for point in run.stored.record.oracle_curve] == [1, 2, 3, 4]
    assert "Oracle:" in run.summary()


def test_the_oracle_curve_of_a_closed_set_is_the_tables_closed_set_accuracy(stores):
    options = {"method": "ovanet", "settings": {"steps": 40}, "oracle_every": 40, "reject": 0.3, "report": False}
    run = adapt(*stores, "run", target_classes=["c0", "c1", "c2"], **options)
    assert run.stored.record.oracle_curve[-1]["score"] == run.metrics["closed_set_accuracy"]
    assert run.metrics["closed_set_accuracy"] > run.metrics["known_accuracy"]


def test_the_oracle_curve_changes_nothing_and_ends_at_the_runs_score(stores):
    command = ["adapt", *stores, "--method", "mlnet", "--set", "steps=60", "--no-report"]
    unida(*command, "--out", "plain")
    unida(*command, "--out", "watched", "--oracle-every", 20)
    run = load("watched")
    assert run.predictions == load("plain").predictions
    assert run.stored.record.oracle_curve[-1] == {"step": 60, "score": run.metrics["h_score"]}
    assert "labelled target" in refusal(*command, "--out", "other", "--oracle-every", 20, "--unlabelled")


def test_a_disk_without_links_suggests_copies(folders, backbone, monkeypatch):
    def refuse(*arguments):
        raise OSError(1314, "A required privilege is not held")

    adapt(*folders, "run", backbone=backbone, report=False)
    monkeypatch.setattr(Path, "symlink_to", refuse)
    assert "--copy" in refusal("export", "run", "--out", "sorted")
