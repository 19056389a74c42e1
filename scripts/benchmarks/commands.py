"""Each command as a user waits for it, on a small input and on ten times as much, against a plain script."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np

import unida
from unida.backbones.options import ImageOptions

from . import synthetic
from .extraction import plain_extraction
from .labelling import User, blank_pictures, labelling_page
from .measuring import Work
from .serving import is_answered, serving
from .waiting import python, unida_command

_SOURCE_ROWS = 3000
_CLASSES = 20
_ANSWERS = 40
_SOURCE_IMAGES = 40
_STEPS = 12

Steps = Iterator[tuple[str, Work]]  # The baseline comes first. What is done between two steps is not timed.

_LOGISTIC_REGRESSION = """
import sys
import numpy as np
from sklearn.linear_model import LogisticRegression
source, target = np.load(sys.argv[1]), np.load(sys.argv[2])
model = LogisticRegression().fit(source["features"], source["labels"])
np.savetxt(sys.argv[3], model.predict(target["features"]), "%s")
"""


def commands_rows(scratch: Path, rows: int, images: int) -> None:
    """`rows` and `images` are the sizes of the small targets."""
    sizes = rows, 10 * rows
    _print_table("stored rows", sizes, [_seconds(on_stores(scratch / f"rows-{size}", size)) for size in sizes])
    sizes = images, 10 * images
    _print_table("images", sizes, [_seconds(on_images(scratch / f"images-{size}", size)) for size in sizes])


def on_stores(folder: Path, count: int) -> Steps:
    """The commands on a target of so many rows of features."""
    _make_empty(folder)
    source = synthetic.store(folder, "source", _SOURCE_ROWS, _CLASSES)
    made = synthetic.store(folder, "target", count, _CLASSES)
    arrays = [_as_arrays(store) for store in (source, made)]
    yield "logistic regression", python("-c", _LOGISTIC_REGRESSION, *arrays, folder / "plain.csv")

    target = folder / "target.zarr"
    run = folder / "run"
    yield "import", unida_command("import", arrays[1], "--out", target)
    yield "info", unida_command("info", target)
    yield "adapt", unida_command("adapt", source, target, "--out", run, "--no-report")
    yield "report", unida_command("report", run)
    yield "figures", unida_command("figures", run, "--out", folder / "figures")
    yield "predict", unida_command("predict", run, target, "--out", folder / "new.csv")
    yield "review", unida_command("review", run, "--out", folder / "review.csv")

    stored = unida.load(target)
    truth = dict(zip(stored.paths, stored.labels, strict=True))
    checked = folder / "checked.csv"
    answers = [f"{path},new:{truth[path]}" for path in stored.paths[:_ANSWERS]]
    checked.write_text("\n".join(["path,label", *answers]))
    yield "update", unida_command("update", run, "--checked", checked, "--out", folder / "updated", "--no-report")
    pictures = blank_pictures(folder, truth)
    yield f"label, with {_ANSWERS} answers", lambda: _label(run, folder / "labelled", pictures, truth)

    plan = folder / "plan.toml"
    tasks = json.dumps([[source.name, target.name]])
    plan.write_text(f'tasks = {tasks}\n[variants.mlnet]\nmethod = "mlnet"\n[grid]\ncc_weight = [0, 0.16]\n')
    yield "sweep of two runs", unida_command("sweep", plan, "--out", folder / "sweep", "--no-report")

    given, new = (np.load(file) for file in arrays)
    yield "unida.Auto, fit and predict", lambda: _estimate(given["features"], given["labels"], new["features"])


def on_images(folder: Path, count: int) -> Steps:
    """The commands on a target of so many JPEG files. The last one starts from an empty cache."""
    _make_empty(folder)
    files = sorted(synthetic.images(folder / "target", _SOURCE_IMAGES + count).iterdir())
    for number, file in enumerate(files[:_SOURCE_IMAGES]):
        of_its_class = folder / "source" / f"class {number % 4}"
        of_its_class.mkdir(parents=True, exist_ok=True)
        shutil.move(file, of_its_class)
    files = files[_SOURCE_IMAGES:]
    source = folder / "source"
    target = folder / "target"
    run = folder / "run"
    options = ImageOptions(device="cpu")
    yield "ResNet-50 in plain PyTorch", plain_extraction(target, options, folder / "plain.npy")

    cache = folder / "cache"
    with mock.patch.dict("os.environ", UNIDA_CACHE=str(cache)):
        options.extractor().new_encoder()
        yield "extract", unida_command("extract", target, "--out", folder / "target.zarr")
        _forget_features(cache)
        yield "adapt, with its report", unida_command("adapt", source, target, "--out", run)
        yield "export", unida_command("export", run, "--out", folder / "sorted")
        yield "serve, a request an image", lambda: _serve(run, files)
        yield "run.predictor(), a call an image", lambda: _predict_each(run, files)
        yield "explain, one image", unida_command("explain", run, files[0], "--out", folder / "why.png")
        yield "name", unida_command("name", run)

        pair = "adapt", source, target, "--no-report"
        tuned = "--end-to-end", "--set", f"steps={_STEPS}", "--out", folder / "tuned"
        yield f"adapt, {_STEPS} steps end to end", unida_command(*pair, *tuned)
        shutil.rmtree(cache)
        yield "a first adapt --backbone auto", unida_command(*pair, "--backbone", "auto", "--out", folder / "joined")


def _make_empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def _as_arrays(store: Path) -> Path:
    opened = unida.load(store)
    file = store.with_suffix(".npz")
    np.savez(file, features=opened.features[:, 0], labels=opened.labels)
    return file


def _forget_features(cache: Path) -> None:
    for store in cache.glob("*/*.zarr"):
        shutil.rmtree(store)


def _label(run: Path, out: Path, pictures: Path, truth: dict[str, str]) -> None:
    with redirect_stdout(None), labelling_page(run, out, pictures) as (client, _):
        User(client, truth).answer("questions", _ANSWERS)


def _estimate(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> None:
    unida.Auto().fit(source, labels, target).predict(target)


def _serve(run: Path, files: list[Path]) -> None:
    with serving(run) as (client, _):
        for file in files:
            if not is_answered(client, (file.name, file.read_bytes())):
                raise SystemExit(f"The service did not answer for {file}.")


def _predict_each(run: Path, files: list[Path]) -> None:
    predictor = unida.load(run).predictor(device="cpu")
    for file in files:
        predictor(file)


def _seconds(steps: Steps) -> dict[str, float]:
    """Each step is run once, since a second time would find its work done."""
    seconds = {}
    for name, work in steps:
        started = time.perf_counter()
        work()
        seconds[name] = time.perf_counter() - started
    return seconds


def _print_table(unit: str, sizes: tuple[int, int], times: list[dict[str, float]]) -> None:
    small, large = times
    baseline = next(iter(small))
    print(f"\nSeconds for {sizes[0]} and {sizes[1]} {unit}, each over those of the first row, and their growth")
    for name in small:
        seconds = f"{small[name]:>8.1f}{large[name]:>8.1f}"
        ratios = f"{small[name] / small[baseline]:>8.2f}{large[name] / large[baseline]:>8.2f}"
        print(f"{name:<36}{seconds}{ratios}{large[name] / small[name]:>8.1f}", flush=True)
