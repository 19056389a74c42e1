"""Whether exported files agree with predict on real pairs, and how fast they are beside the predictor.

The file runs under another Python, which should have only onnxruntime, numpy and Pillow.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from evaluation.data_sets import subfolders

import unida
from unida.api.run import Run

from .measuring import Measurement, in_a_new_process, peak_gigabytes

# The other Python's program. It answers one list of paths at a time, so that it and the predictor can take turns.
_RUN_THE_FILE = """
import json, sys, time
import numpy as np, onnxruntime
from PIL import Image, ImageOps
session = onnxruntime.InferenceSession(sys.argv[1])
names = [*json.loads(session.get_modelmeta().custom_metadata_map["classes"]), "unknown"]
for line in sys.stdin:
    started, answers = time.perf_counter(), []
    for path in json.loads(line):
        pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
        label, group = session.run(["label", "group"], {"images": pixels[None]})
        answers.append([names[label[0]], int(group[0])])
    print(json.dumps([answers, time.perf_counter() - started]), flush=True)
"""
_IMAGES_A_TURN = 20
_TIMED_TURNS = range(1, 7)  # The first turn only warms up.


def _timed_export(run: Path, out: Path) -> Measurement:
    started = time.perf_counter()
    unida.load(run).to_onnx(out)
    return Measurement(time.perf_counter() - started, peak_gigabytes())


def _with_answers(run: Run, count: int, scratch: Path) -> Run:
    """The run after so many questions, each answered with the name of the image's folder."""
    lines = ["path,label"]
    for row in run.review(scratch / "asked.csv", count=count):
        folder = row["path"].split("/")[0]
        lines.append(f"{row['path']},new:{folder}")
    (scratch / "answers.csv").write_text("\n".join(lines))
    return run.update(out=scratch / "answered", checked=scratch / "answers.csv", report=False)


def _run_the_file(python: str, model: Path, files: list[str], run: Run) -> tuple[list[list], float]:
    """The file's class and group for each image, and its rate as a share of that of the run's predictor."""
    predictor = run.predictor(device="cpu")
    command = [python, "-c", _RUN_THE_FILE, str(model)]
    answers = []
    file_seconds = 0.0
    predictor_seconds = 0.0
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for turn, start in enumerate(range(0, len(files), _IMAGES_A_TURN)):
            batch = files[start : start + _IMAGES_A_TURN]
            print(json.dumps(batch), file=process.stdin, flush=True)
            found, seconds = json.loads(process.stdout.readline())
            answers += found
            if turn in _TIMED_TURNS:
                file_seconds += seconds
                started = time.perf_counter()
                predictor(batch)
                predictor_seconds += time.perf_counter() - started
    return answers, predictor_seconds / file_seconds


def compare(source: Path, target: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    options = {"backbone": arguments.backbone, "refine": arguments.refine, "precision": arguments.precision}
    run = unida.adapt(source, target, scratch / "run", report=False, overwrite=True, device="cpu", **options)
    if arguments.answers:
        run = _with_answers(run, arguments.answers, scratch)
    rows = run.predict(target)[:: arguments.every]

    model = scratch / "model.onnx"
    export = in_a_new_process(_timed_export, run.path, model)
    print(f"The export takes {export.seconds:.0f} s and {export.gigabytes:.1f} GB.")

    files = [str(target / row["path"]) for row in rows]
    answers, relative_rate = _run_the_file(arguments.python, model, files, run)
    wanted = [[row["prediction"], -1 if row["group"] is None else row["group"]] for row in rows]
    same = sum(answer == right for answer, right in zip(answers, wanted, strict=True))
    print(f"{source.name} → {target.name}: class and group agree on {same} of {len(rows)} images;", end=" ")
    print(f"{relative_rate:.2f} of the predictor's rate", flush=True)


def exported_rows(arguments: argparse.Namespace) -> None:
    for pair in arguments.pairs:
        source, target, *_ = subfolders(pair)
        with tempfile.TemporaryDirectory() as scratch:
            compare(source.resolve(), target.resolve(), Path(scratch), arguments)
