"""Check that the GPU gives the CPU's predictions, and measure its speed. Needs no network: the weights are random.

Without a GPU nothing is checked, and the exit status is 77.
"""

import argparse
import importlib.util
import itertools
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

SKIPPED = 77  # The exit status of a skipped test, by Automake's convention.


def check(name: str, value: float, least: float) -> bool:
    print(f"{'ok    ' if value >= least else 'FAILED'} {name}: {value:.4f}, and at least {least} is wanted", flush=True)
    return value >= least


def share_equal(first: torch.Tensor, second: torch.Tensor) -> float:
    return float((first.cpu() == second.cpu()).float().mean())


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
    moved = rows.to(device)
    on_the_cpu = Search("torch")
    on_the_device = Search(backend, "exact", device)

    _, neighbours = on_the_device.graph(moved, 10)
    _, wanted_neighbours = on_the_cpu.graph(rows, 10)
    clusters = lloyd(moved, moved[:12], on_the_device)[1]
    wanted_clusters = lloyd(rows, rows[:12], on_the_cpu)[1]
    if timed:
        seconds = best_time(lambda: on_the_device.graph(moved, 10))
        print(f"       {', '.join(on_the_device.used)} finds all neighbours in {seconds:.4f} s")

    what = f"by {backend} on {device}, share equal to torch's on the CPU"
    return [
        check(f"neighbours {what}", share_equal(neighbours, wanted_neighbours), 0.999),
        check(f"K-means {what}", share_equal(clusters, wanted_clusters), 0.99),
    ]


def check_searches(devices: Sequence[str], count: int, timed: bool) -> list[bool]:
    results = []
    for backend, device in itertools.product(("torch", "faiss"), devices):
        if backend == "torch" or faiss_runs_on(device):
            results += check_search(device, backend, count, timed)
        else:
            print("SKIPPED: no FAISS for this device is installed, so it was not checked against torch.")
    return results


def check_methods(device: str) -> list[bool]:
    """Every method, and MLNet with each kind of neighbourhood and with a stand-in, on the contract's drawn task."""
    cases = [(name, {}) for name in METHODS]
    cases += [
        ("mlnet", {"max_neighbours": 0}),
        ("mlnet", {"max_neighbours": 4}),
        ("mlnet", {"neighbours": 5}),
        ("mlnet", {"stand_in_width": 8, "max_neighbours": 0}),
    ]
    results = []
    for name, settings in cases:
        trial = Trial(METHODS[name], settings)
        wanted = predictions_on("cpu", trial)
        first = predictions_on(device, trial)
        second = predictions_on(device, trial)

        title = f"{name} {settings}" if settings else name
        as_on_the_cpu = share_equal(first.prediction, wanted.prediction)
        repeated = share_equal(first.scores.unknown_score, second.scores.unknown_score)
        results.append(check(f"{title}, share equal to the CPU's", as_on_the_cpu, 0.95))
        results.append(check(f"{title}, share of scores that a second run repeats", repeated, 1))
    return results


def predictions_on(device: str, trial: Trial) -> Predictions:
    on_the_cpu = trial.head(30)
    head = type(on_the_cpu)(on_the_cpu.settings, torch.device(device))
    _, predictions = fit_model(head, trial.task_on(head.device), Monitor())
    return predictions


def check_paths(device: str, scratch: Path, names: Sequence[str]) -> list[bool]:
    """The tests take the same paths on their stand-in for a device."""
    results = []
    for name in names:
        if name in NEED_TRANSFORMERS and not importlib.util.find_spec("transformers"):
            print(f"SKIPPED: transformers is not installed, so {name} was not checked.")
            continue
        wanted = take_path(name, "cpu", scratch / name / "wanted")
        answers = take_path(name, device, scratch / name / "checked")
        same = statistics.fmean(ours == theirs for ours, theirs in itertools.zip_longest(answers, wanted))
        results.append(check(f"{name.replace('_', ' ')}, share of answers equal to the CPU's", same, 0.9))
    return results


def take_path(name: str, device: str, folder: Path) -> Sequence[object]:
    """The answers of one of the `PATHS`, with a cache of its own."""
    folder.mkdir(parents=True)
    with mock.patch.dict(os.environ, UNIDA_CACHE=str(folder / "cache")):
        return PATHS[name](Scene(folder, device))


def labelled_images(scratch: Path) -> Path:
    """A folder of three classes."""
    for label in "abc":
        synthetic.images(scratch / "classes" / label, 8, (300 + ord(label), 300))
    return scratch / "classes"


def check_two_cards(options: ImageOptions, scratch: Path) -> list[bool]:
    """NCCL against one process, and a sweep over both cards."""
    images = labelled_images(scratch)
    settings = {"steps": 4, "epoch_steps": 2, "batch_size": 12, "width": 0}
    features = {"backbone": options.backbone, "precision": "fp32"}

    unida.adapt(images, images, scratch / "one", settings=settings, end_to_end=True, report=False, **features)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    adapt = ["-m", "unida", "adapt", images, images, "--out", scratch / "two", "--end-to-end"]
    adapt += [f"--set={name}={value}" for name, value in settings.items()]
    adapt += [f"--{name}={value}" for name, value in features.items()]
    subprocess.run([sys.executable, *torchrun, *adapt], check=True)
    loss_on_one = read_record(scratch / "one").history[-1]["closed"]
    loss_on_two = read_record(scratch / "two").history[-1]["closed"]

    plan = features | {
        "tasks": [[images, images]],
        "seeds": [0, 1],
        "variants": {"a": {"end_to_end": True, **settings}},
    }
    sweep = unida.sweep(plan, scratch / "sweep", report=False)
    processes = len(list(sweep.path.glob("logs/*.log")))
    return [
        check("NCCL, 1 - relative error of the last loss", 1 - abs(loss_on_two / loss_on_one - 1), 0.99),
        check("a sweep's runs that finished, each on its own card", min(len(sweep.results), processes), 2),
    ]


def check_training(options: ImageOptions, scratch: Path, size: int) -> list[bool]:
    """Two end-to-end MLNet steps, the second with NIL, against the same on the CPU in fp32."""
    images = labelled_images(scratch)

    def losses(device: str | None, precision: str | None) -> torch.Tensor:
        """(steps, losses)"""
        run = unida.adapt(
            images,
            images,
            scratch / "run",
            settings={"steps": 2, "epoch_steps": 1, "batch_size": 12, "width": 0},
            end_to_end=True,
            backbone=options.backbone,
            image_size=size,
            device=device,
            precision=precision,
            report=False,
            overwrite=True,
        )
        history = read_record(run.path).history
        return torch.tensor([[value for name, value in step.items() if name != "step"] for step in history])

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

    plain = best_time(extraction.plain_extraction(images, options, out))
    ours = best_time(extraction.our_extraction(images, options, out))
    print_speed("extraction", ours, plain, aim=4)

    plain = best_time(extraction.plain_step(options))
    ours = best_time(extraction.our_step(options))
    print_speed("a training step", ours, plain, aim=3)


def print_speed(name: str, ours: float, plain: float, aim: int) -> None:
    print(f"       {name}: {ours:.3g} s, {plain / ours:.1f}× the plain fp32 loop; the aim on an H100 is {aim}×")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu only tries out this script")
    parser.add_argument("--images", type=int, default=8000, help="images to time; 0 leaves the timings out")
    parser.add_argument("--paths", nargs="*", choices=PATHS, default=list(PATHS), help="of the commands; default: all")
    arguments = parser.parse_args()
    device = arguments.device
    on_a_gpu = device != "cpu"
    if on_a_gpu and not torch.cuda.is_available():
        print("SKIPPED: torch sees no GPU, so NOTHING WAS CHECKED.")
        return SKIPPED
    name = torch.cuda.get_device_name(device) if on_a_gpu else "CPU, so no GPU path is checked"
    print(f"{name}; torch {torch.__version__}")
    has_two_cards = on_a_gpu and torch.cuda.device_count() > 1
    devices = [device, "cuda:1"] if has_two_cards else [device]

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        options = ImageOptions(backbone=random_weights(scratch / "random.safetensors"), device=device)
        passed = [check_features(options, scratch)]
        passed += check_searches(devices, count=50_000 if on_a_gpu else 2000, timed=arguments.images > 0)
        passed += check_methods(device)
        passed += check_training(options, scratch, size=224 if on_a_gpu else 32)
        passed += check_paths(device, scratch, arguments.paths)
        if has_two_cards:
            passed += check_two_cards(options, scratch)
        else:
            print("SKIPPED: there is no second GPU, so NCCL and a sweep over several were not checked.")
        if arguments.images:
            show_speed(options, scratch, arguments.images)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
