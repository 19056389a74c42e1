"""Store some work with the unida that is installed, together with its predictions for new images.

    python tests/formats/make_sample.py tests/formats/NAME.zip

It only calls the command, so it also runs under an earlier release, and leaves out what that release cannot do. The
images and backbones are those of inputs.zip, which is drawn once. A sample's folder `expected` has the predictions.
"""

import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image, ImageDraw

from unida.commands import main

INPUTS = Path(__file__).resolve().with_name("inputs.zip")
COLOURS = {
    "red": (200, 60, 60),
    "green": (60, 180, 60),
    "blue": (60, 60, 200),
    "grey": (120, 120, 120),
    "yellow": (200, 200, 60),
    "purple": (160, 60, 180),
}
SHARED = ["red", "green", "blue"]
DOMAINS = {
    "source": ([*SHARED, "grey"], 40, 0),
    "target": ([*SHARED, "yellow", "purple"], 40, 15),
    "new": ([*SHARED, "yellow", "purple"], 20, 15),
}
IMAGES = ["--backbone=./backbone", "--precision=fp32", "--device=cpu"]
STORES = ["source.zarr", "target.zarr"]
SHORT = ["--set=steps=40", "--set=epoch_steps=10", "--set=batch_size=12"]
TUNED = ["source", "target", "--end-to-end", *IMAGES, *SHORT, "--set=checkpoint_every=10", "--set=adapter_width=4"]


def draw_inputs():
    """The classes overlap, so that many images lie near a border and a small change in a model shows."""
    sys.path.insert(0, str(INPUTS.parent.parent))
    from samples import write_backbone, write_text_model

    # Without avg_down, oneDNN crashes in the backward pass of a strided 1×1 convolution of so few channels.
    write_backbone(
        Path("backbone"), avg_down=True, stem_type="deep", stem_width=4, channels=[4, 8, 8, 16], num_classes=0
    )
    write_text_model(Path("reader"), "clip")
    random = np.random.default_rng(0)
    for domain, (classes, count, lighter) in DOMAINS.items():
        for name in classes:
            Path(domain, name).mkdir(parents=True)
            for number in range(count):
                ground, ink = (np.array(COLOURS[name]) + lighter + random.normal(0, (25, 60), (3, 2)).T).clip(0, 255)
                image = Image.new("RGB", (40, 36), tuple(ground.astype(int).tolist()))
                left, top = random.integers(0, 24, 2).tolist()
                ImageDraw.Draw(image).ellipse([left, top, left + 14, top + 12], tuple(ink.astype(int).tolist()))
                image.save(Path(domain, name, f"{number:03}.{'png' if number else 'tif'}"))
    rows = [",".join([name, *(str(int(value > 128)) for value in colour)]) for name, colour in COLOURS.items()]
    Path("table.csv").write_text("\n".join(["class,r,g,b", *rows, ""]))
    Path("names.txt").write_text("lemon\nplum\n")
    Path("plan.toml").write_text(
        'domains = ["source.zarr", "target.zarr"]\n[variants.auto]\n[variants.mlnet]\nmethod = "mlnet"\nsteps = 20\n'
    )
    # The last two answers are against what any model would say.
    answers = [("yellow/001.png", "lemon"), ("yellow/002.png", "lemon"), ("purple/001.png", "unknown")]
    answers += [("red/001.png", "red"), ("green/001.png", "blue"), ("blue/001.png", "unknown")]
    Path("checked.csv").write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in answers))
    shutil.make_archive(str(INPUTS.with_suffix("")), "zip")


def unida(*arguments):
    result = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def adapt(out, *arguments):
    unida("adapt", *arguments, "--out", out, "--no-report")


def answer_review(run, out, *options):
    """Each image gets its folder's name. Of the classes that the source lacks, only yellow has one."""
    unida("review", run, "--out", out, *options)
    Path(out).with_suffix(".html").unlink()
    with open(out, newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        name = row["path"].split("/")[0]
        row["label"] = {"yellow": "lemon", "purple": "unknown"}.get(name, name)
    with open(out, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def kill_after_a_checkpoint(out):
    command = [sys.executable, "-c", "from unida.commands import main; main()", "adapt", *TUNED, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not Path(out, "checkpoint.safetensors").exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert not json.loads(Path(out, "run.json").read_text())["finished"]


def store_work():
    options = unida("adapt", "--help")
    for domain in ("source", "target"):
        unida("extract", domain, "--out", f"{domain}.zarr", *IMAGES, "--views=2")
    adapt("auto", *STORES, "--attributes=table.csv")
    adapt("recovery", *STORES, "--method=recovery", "--attributes=table.csv", *SHORT, "--set=embedding_hidden=4")
    for method in ("source-only", "ovanet", "mlnet", *(("dance", "uniot", "glc") if "uniot" in options else ())):
        adapt(method, *STORES, "--method", method, *SHORT, "--set=adapter_width=4", "--reject=0.4")
    adapt("paper", *STORES, "--method=mlnet", "--recipe=paper", *SHORT, "--reject=0.4")
    adapt("tuned", *TUNED)
    kill_after_a_checkpoint("killed")
    unida("sweep", "plan.toml", "--out", "sweep", "--no-report")
    if "--checked" in options:
        answer_review("auto", "audit.csv", "--random=60")
        adapt("checked", *STORES, "--checked=audit.csv", "--checked=checked.csv", "--min-precision=0.7")
        adapt("tuned-checked", *TUNED, "--checked=checked.csv")
        worded = ["source", "target", *IMAGES, "--backbone=./reader", "--vocabulary=names.txt"]
        adapt("worded", *worded)
        adapt("distill", *worded, "--method=distill", "--reject=0.4")
    if "update" in main.commands:
        adapt("joined", *worded, "--backbone=./backbone+./reader", "--checked=checked.csv")
        unida("update", "checked", "new", "--out", "updated", "--with-weights", "--no-report")
    if "evidence" in unida("settings", "auto") and "update" in main.commands:
        adapt("auto-1", *STORES, "--set=rule=first", "--set=width=128", "--set=whitening=0.5", "--set=compaction=3")
        adapt("auto-2", *STORES, "--set=rule=evidence", "--set=width=160", "--set=compaction=3")
    Path("expected").mkdir()
    for run in sorted(file.parent.name for file in Path().glob("*/predictions.csv")):
        more = ["--attributes-out", f"expected/{run}-attributes.csv"] if Path(run, "attributes.csv").exists() else []
        unida("predict", run, "new", "--out", f"expected/{run}.csv", *more)


def make_portable(folder):
    """Paths start at the sample's folder, so that it works wherever it is unpacked."""
    for file in [*folder.rglob("*.json"), *folder.glob("sweep/tables.*"), folder / "sweep/results.csv"]:
        file.write_text(file.read_text().replace(str(folder), "."))
    for file in folder.glob("*/run.json"):
        record = json.loads(file.read_text())
        for name in record.get("files") or ():
            record["files"][name] = hashlib.sha256((file.parent / name).read_bytes()).hexdigest()[:32]
        file.write_text(json.dumps(record, indent=1))


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    assert not out.exists(), "A sample is never written again."
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        os.chdir(folder)
        os.environ["UNIDA_CACHE"] = str(folder / ".cache")
        if INPUTS.exists():
            shutil.unpack_archive(INPUTS)
        else:
            draw_inputs()
        inputs = list(folder.iterdir())
        store_work()
        for litter in [*inputs, *folder.rglob(".*")]:
            shutil.rmtree(litter) if litter.is_dir() else litter.unlink(missing_ok=True)
        make_portable(folder)
        shutil.make_archive(str(out.with_suffix("")), "zip")
