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

from .measuring import Measurement, in_a_new_process, peak_gigabytes

# It answers one path for each line, so that it and the predictor can take turns.
_ALONE = """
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
_TURN = 20
_TIMED = 6


def _exported(run: Path, out: Path) -> Measurement:
    started = time.perf_counter()
    unida.load(run).to_onnx(out)
    return Measurement(time.perf_counter() - started, peak_gigabytes())


def compare(source: Path, target: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    options = {"backbone": arguments.backbone, "refine": arguments.refine, "precision": arguments.precision}
    run = unida.adapt(source, target, scratch / "run", report=False, overwrite=True, device="cpu", **options)
    if arguments.answers:
        lines = (
            f"{row['path']},new:{row['path'].split('/')[0]}"
            for row in run.review(scratch / "a.csv", count=arguments.answers)
        )
        (scratch / "said.csv").write_text("\n".join(["path,label", *lines]))
        run = run.update(out=scratch / "taught", checked=scratch / "said.csv", report=False)
    rows = run.predict(target)[:: arguments.every]
    predictor = run.predictor(device="cpu")
    export = in_a_new_process(_exported, run.path, scratch / "model.onnx")
    print(f"The export takes {export.seconds:.0f} s and {export.gigabytes:.1f} GB.")
    command = [arguments.python, "-c", _ALONE, str(scratch / "model.onnx")]
    answers = []
    theirs = []
    ours = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as alone:
        for start in range(0, len(rows), _TURN):
            files = [str(target / row["path"]) for row in rows[start : start + _TURN]]
            print(json.dumps(files), file=alone.stdin, flush=True)
            found, seconds = json.loads(alone.stdout.readline())
            answers += found
            if 0 < start <= _TIMED * _TURN:
                started = time.perf_counter()
                predictor(files)
                ours = [*ours, seconds]
                theirs = [*theirs, time.perf_counter() - started]
    wanted = [[row["prediction"], -1 if row["group"] is None else row["group"]] for row in rows]
    same = sum(own == other for own, other in zip(answers, wanted, strict=True))
    print(f"{source.name} → {target.name}: class and group agree on {same} of {len(rows)} images;", end=" ")
    print(f"{sum(theirs) / sum(ours):.2f} of the predictor's rate", flush=True)


def exported_rows(arguments: argparse.Namespace) -> None:
    for pair in arguments.pairs:
        with tempfile.TemporaryDirectory() as scratch:
            compare(*(folder.resolve() for folder in subfolders(pair)[:2]), Path(scratch), arguments)
