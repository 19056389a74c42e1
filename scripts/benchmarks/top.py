"""Whole training steps of MLNet on ResNet-50's cached trunk, against steps that run the frozen stages every time."""

import os
import shutil
import time
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from unittest import mock

import torch

from unida.backbones.options import ImageOptions
from unida.domains.opening import find_domain
from unida.fitting.processes import Processes
from unida.fitting.tuned_backbone import TunedBackbone
from unida.heads.core.training import Monitor
from unida.methods.experiment import Experiment
from unida.tasks.pair import PairingRules

from . import synthetic
from .measuring import Measurement, Table, in_a_new_process, peak_gigabytes

_STEPS = 5
_IMAGES = 48


class _Stopwatch(Monitor):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        self.ends.append(time.perf_counter())


def quickest_step(folder: Path, frozen_stages: int, cached: bool) -> Measurement:
    """Call it in a process of its own, since it changes the cache's folder and whether the frozen stages are cached."""
    os.environ["UNIDA_CACHE"] = str(folder.parent / "top-cache")
    given = {"frozen_stages": frozen_stages, "steps": _STEPS, "epoch_steps": 2}
    experiment = Experiment.build("mlnet", given, "paper", end_to_end=True)
    if not cached:
        mock.patch("unida.fitting.tuned_backbone.trunk_views", return_value=None).start()
    options = ImageOptions(backbone="timm/resnet50.tv_in1k", preprocessing="paper", precision="fp32", device="cpu")
    cpu = torch.device("cpu")
    watch = _Stopwatch()
    backbone = TunedBackbone(experiment, [find_domain(folder)] * 2, options, folder / "run", Processes(cpu))
    task = backbone.task(PairingRules().pair(backbone.images))
    experiment.head(cpu).fit(task, watch)
    seconds = min(end - start for start, end in pairwise(watch.ends))
    return Measurement(seconds, peak_gigabytes())


def top_rows(table: Table, scratch: Path) -> None:
    folder = scratch / "top-images"
    files = sorted(synthetic.images(scratch / "top-flat", _IMAGES).iterdir())
    for number, file in enumerate(files):
        class_folder = folder / f"class{number % 4}"
        class_folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, class_folder)

    baseline = "the last stage, with a live trunk", in_a_new_process(quickest_step, folder, 4, False)
    for part, frozen_stages in (("stage", 4), ("block", -1)):
        ours = in_a_new_process(quickest_step, folder, frozen_stages, True)
        table.row(f"a step that trains the last {part}, fp32", ours, baseline)
