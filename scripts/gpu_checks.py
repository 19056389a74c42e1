"""Check that the GPU gives the CPU's predictions, and measure its speed. Needs no network: the weights are random.

Without a GPU nothing is checked, and the exit status is 77.
"""

import argparse
import importlib.util
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
import torchvision
from benchmarks import extraction, synthetic
from benchmarks.measuring import best_time
from safetensors.torch import save_file

import unida
from unida.backbones.options import ImageOptions
from unida.heads.contract import Trial
from unida.heads.core.training import Monitor
from unida.heads.methods import METHODS
from unida.heads.model.fitting import fit_model
from unida.heads.model.model import Predictions
from unida.retrieval.kmeans import lloyd
from unida.retrieval.search import Search
from unida.runs.migration.records import read_record

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from device_paths import NEED_TRANSFORMERS, PATHS, Scene

SKIPPED = 77


def check(name: str, value: float, least: float) -> bool:
    print(f"{'ok    ' if value >= least else 'FAILED'} {name}: {value:.4f}, and at least {least} is wanted", flush=True)
    return value >= least


def random_weights(path: Path) -> Path:
    """Batch-norm statistics from a few batches keep the features in a sane range."""
    torch.manual_seed(0)
    network = torchvision.models.resnet50()
    for name, parameter in network.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(parameter, 0.2)
    with torch.no_grad():
        for _ in range(20):
            network(torch.randn(4, 3, 64, 64))
    save_file(network.state_dict(), path)
    return path


def check_features(options: ImageOptions, scratch: Path) -> bool:
    images = synthetic.images(scratch / "few", 4 if options.device == "cpu" else 16)
    extraction.our_extraction(images, options, scratch / "device.npy")()
    extraction.plain_extraction(images, replace(options, device="cpu"), scratch / "cpu.npy")()
    alike = extraction.cosines(scratch / "device.npy", scratch / "cpu.npy")
    return check("features, least cosine to the CPU's in fp32", float(alike.min()), 0.99)


def faiss_runs_on(device: str) -> bool:
    """With faiss-cpu, a search of a GPU's rows would pass without having run there."""
    if not importlib.util.find_spec("faiss"):
        return False
    return device == "cpu" or Search("faiss", device=device).faiss_on_gpu


def check_search(device: str, backend: str, count: int, timed: bool) -> list[bool]:
    rows = synthetic.unit_rows(count)
    here = Search("torch")
    there = Search(backend, "exact", device)
    moved = rows.to(device)
    same = there.graph(moved, 10)[1].cpu() == here.graph(rows, 10)[1]
    together = lloyd(moved, moved[:12], there)[1].cpu() == lloyd(rows, rows[:12], here)[1]
    if timed:
        seconds = best_time(lambda: there.graph(moved, 10))
        print(f"       {', '.join(there.used)} finds all neighbours in {seconds:.4f} s")
    return [
        check(
            f"neighbours by {backend} on {device}, share equal to torch's on the CPU", float(same.float().mean()), 0.999
        ),
        check(
            f"K-means by {backend} on {device}, share equal to torch's on the CPU", float(together.float().mean()), 0.99
        ),
    ]


def check_methods(device: str) -> list[bool]:
    """Every method, and MLNet with each kind of neighbourhood and with a stand-in, on the contract's drawn task."""
    kinds = [{"max_neighbours": 0}, {"max_neighbours": 4}, {"neighbours": 5}]
    kinds.append({"stand_in_width": 8, "max_neighbours": 0})
    results = []
    for name, settings in [*((name, {}) for name in METHODS), *(("mlnet", kind) for kind in kinds)]:
        trial = Trial(METHODS[name], settings)
        here, there, again = (predictions_on(place, trial) for place in ("cpu", device, device))
        title = f"{name} {settings}" if settings else name
        as_on_the_cpu = here.prediction == there.prediction.cpu()
        results.append(check(f"{title}, share equal to the CPU's", float(as_on_the_cpu.float().mean()), 0.95))
        repeated = there.scores.unknown_score == again.scores.unknown_score
        results.append(check(f"{title}, share of scores that a second run repeats", float(repeated.float().mean()), 1))
    return results


def predictions_on(device: str, trial: Trial) -> Predictions:
    settled = trial.head(30)
    head = type(settled)(settled.settings, torch.device(device))
    return fit_model(head, trial.task_on(head.device), Monitor())[1]


def check_paths(device: str, scratch: Path, names: Sequence[str]) -> list[bool]:
    """The tests take the same paths on their stand-in for a device. Each side has its own cache."""
    results = []
    for name in names:
        if name in NEED_TRANSFORMERS and not importlib.util.find_spec("transformers"):
            print(f"SKIPPED: transformers is not installed, so {name} was not checked.")
            continue
        answers = []
        for side, place in enumerate(("cpu", device)):
            scene = Scene(scratch / name / str(side), place)
            scene.folder.mkdir(parents=True)
            with mock.patch.dict(os.environ, UNIDA_CACHE=str(scene.folder / "cache")):
                answers.append(PATHS[name](scene))
        same = statistics.fmean(here == there for here, there in itertools.zip_longest(*answers))
        results.append(check(f"{name.replace('_', ' ')}, share of answers equal to the CPU's", same, 0.9))
    return results


def check_two_cards(options: ImageOptions, scratch: Path) -> list[bool]:
    """A sweep over both cards, and NCCL, each against one process. `check_training` has made the images."""
    images = scratch / "classes"
    steps = {"steps": 4, "epoch_steps": 2, "batch_size": 12, "width": 0}
    shared = {"backbone": options.backbone, "precision": "fp32"}
    alone = unida.adapt(images, images, scratch / "alone", settings=steps, end_to_end=True, report=False, **shared)
    flags = [f"--set={name}={value}" for name, value in steps.items()] + [f"--{k}={v}" for k, v in shared.items()]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run(
        [*launcher, "-m", "unida", "adapt", images, images, "--out", scratch / "two", "--end-to-end", *flags],
        check=True,
    )
    lines = [
        f"{key} = {json.dumps(value, default=str)}"
        for key, value in (shared | {"tasks": [[images] * 2], "seeds": [0, 1]}).items()
    ]
    (scratch / "plan.toml").write_text(
        "\n".join([*lines, "[variants.a]", "end_to_end = true", *(f"{k} = {v}" for k, v in steps.items())])
    )
    swept = unida.sweep(scratch / "plan.toml", scratch / "sweep", report=False)
    one, two = (read_record(run).history[-1]["closed"] for run in (alone.path, scratch / "two"))
    return [
        check("NCCL, 1 - relative error of the last loss", 1 - abs(two / one - 1), 0.99),
        check(
            "a sweep's runs that finished, each on its own card",
            min(len(swept.results), len(list(swept.path.glob("logs/*.log")))),
            2,
        ),
    ]


def check_training(options: ImageOptions, scratch: Path, size: int) -> list[bool]:
    """Two end-to-end MLNet steps, the second with NIL, against the same on the CPU in fp32."""
    for label in "abc":
        synthetic.images(scratch / "classes" / label, 8, (300 + ord(label), 300))

    def losses(device: str | None, precision: str | None) -> torch.Tensor:
        settings = {"steps": 2, "epoch_steps": 1, "batch_size": 12, "width": 0}
        given = {"backbone": options.backbone, "image_size": size, "device": device, "precision": precision}
        given |= {"settings": settings, "end_to_end": True, "report": False, "overwrite": True}
        unida.adapt(scratch / "classes", scratch / "classes", scratch / "run", **given)
        return torch.tensor([list(step.values())[1:] for step in read_record(scratch / "run").history])

    wanted = losses("cpu", "fp32")
    results = []
    for precision, least in (("fp32", 0.99), (None, 0.9)):
        error = float((losses(options.device, precision) - wanted).norm() / wanted.norm())
        results.append(check(f"losses in {precision or 'mixed precision'}, 1 - relative error", 1 - error, least))
    return results


def show_speed(options: ImageOptions, scratch: Path, count: int) -> None:
    images = synthetic.images(scratch / "many", count)
    out = scratch / "out.npy"
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # The baseline is true fp32.
    ways = {
        "extraction": (4, extraction.plain_extraction, extraction.our_extraction, (images, options, out)),
        "a training step": (3, extraction.plain_step, extraction.our_step, (options,)),
    }
    for name, (aim, plain, ours, given) in ways.items():
        before = best_time(plain(*given))
        after = best_time(ours(*given))
        print(f"       {name}: {after:.3g} s, {before / after:.1f}× the plain fp32 loop; the aim on an H100 is {aim}×")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu only tries out this script")
    parser.add_argument("--images", type=int, default=8000, help="images to time; 0 leaves the timings out")
    parser.add_argument("--paths", nargs="*", choices=PATHS, default=list(PATHS), help="of the commands; default: all")
    arguments = parser.parse_args()
    device = arguments.device
    small = arguments.device == "cpu"
    if not small and not torch.cuda.is_available():
        print("SKIPPED: torch sees no GPU, so NOTHING WAS CHECKED.")
        return SKIPPED
    name = "CPU, so no GPU path is checked" if small else torch.cuda.get_device_name(device)
    print(f"{name}; torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        options = ImageOptions(backbone=random_weights(scratch / "random.safetensors"), device=device)
        passed = [check_features(options, scratch)]
        second = [] if small or torch.cuda.device_count() < 2 else ["cuda:1"]
        for backend, card in itertools.product(("torch", "faiss"), [device, *second]):
            if backend == "torch" or faiss_runs_on(card):
                passed += check_search(card, backend, 2000 if small else 50_000, arguments.images > 0)
            else:
                print("SKIPPED: no FAISS for this device is installed, so it was not checked against torch.")
        passed += check_methods(device) + check_training(options, scratch, 32 if small else 224)
        passed += check_paths(device, scratch, arguments.paths)
        if second:
            passed += check_two_cards(options, scratch)
        else:
            print("SKIPPED: there is no second GPU, so NCCL and a sweep over several were not checked.")
        if arguments.images:
            show_speed(options, scratch, arguments.images)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
