"""Write a sample of today's stored formats into a new folder: PYTHONPATH=tests python make_sample.py FOLDER"""

import os
import shutil
import sys
from pathlib import Path

from samples import signal_after, start, unida, write_backbone, write_images, write_text_model

from unida.runs.contents.integrity import checksums
from unida.storage.files import read_json, write_json
from unida.training import refining

# Without avg_down, oneDNN crashes in the backward pass of a strided 1×1 convolution of so few channels.
SMALL = {"avg_down": True, "stem_type": "deep", "stem_width": 4, "channels": [4, 4, 4, 12], "num_classes": 0}
SHORT = ["--set=steps=6", "--set=epoch_steps=2", "--set=batch_size=6", "--attributes=table.csv", "--no-report"]
TUNE = ["adapt", "source", "target", "--end-to-end", "--backbone=./backbone", "--precision=fp32", "--device=cpu"]
TUNE += [*SHORT, "--set=checkpoint_every=3", "--set=adapter_width=4"]

if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    write_backbone(folder / "backbone", **SMALL)
    os.chdir(folder)
    os.environ["UNIDA_CACHE"] = str(folder / ".cache")
    write_images(Path("source"), ["red", "green", "blue"], 3)
    write_images(Path("target"), ["red", "green", "yellow"], 3, seed=1)
    Path("table.csv").write_text("class,r,g,b\nred,1,0,0\ngreen,0,1,0\nblue,0,0,1\nyellow,1,1,0\n")
    Path("plan.toml").write_text('domains = ["source.zarr", "target.zarr"]\n[variants.auto]\nreject = 0.33\n')
    for domain in ("source", "target"):
        unida("extract", domain, "--out", f"{domain}.zarr", "--backbone=./backbone", "--precision=fp32", "--views=2")
    narrow = {"auto": SHORT[3:], "recovery": [*SHORT, "--set=embedding_hidden=4"]}
    for method in ("auto", "source-only", "ovanet", "mlnet", "recovery"):
        options = narrow.get(method, [*SHORT, "--set=adapter_width=4"])
        unida("adapt", "source.zarr", "target.zarr", "--out", method, "--method", method, "--reject=0.33", *options)
    Path("checked.csv").write_text("path,label,sample\nyellow/000.png,lemon,\nred/000.png,red,random\n")
    unida("adapt", "source.zarr", "target.zarr", "--out", "checked", "--checked=checked.csv", *SHORT[3:])
    write_images(Path("week"), ["red", "green", "yellow"], 3, seed=2)
    unida("update", "checked", "--out", "updated", "--add-source=week/green", "--with-weights", "--no-report")
    for method in ("dance", "uniot", "glc"):
        unida(
            "adapt", "source.zarr", "target.zarr", "--out", method, "--method", method, *SHORT, "--set=adapter_width=4"
        )
    write_text_model(Path("reader"), "clip")
    Path("names.txt").write_text("lemon\nlime\n")
    worded = ["--backbone=./reader", "--precision=fp32", "--vocabulary=names.txt", "--reject=0.33", *SHORT[3:]]
    for method in ("auto", "distill"):
        unida("adapt", "source", "target", "--out", f"worded-{method}", "--method", method, *worded)
    refining.NEAR = 2  # So that the second pass is taken.
    unida("adapt", "source", "target", "--out", "joined", *worded, "--backbone=./backbone+./reader", "--refine")
    unida("sweep", "plan.toml", "--out", "sweep", "--no-report")
    unida(*TUNE, "--out", "tuned")
    start(*TUNE, "--out", "killed", before=signal_after("unida.training.monitors", "_RunMonitor", "progress", 4)).wait()
    shutil.rmtree(".cache")
    for file in [
        *folder.rglob("*.json"),
        *folder.rglob("tables.*"),
        *folder.rglob("results.csv"),
    ]:  # The sample must work wherever it is copied.
        file.write_text(file.read_text().replace(str(folder), "."))
    for file in folder.glob("*/run.json"):  # That changed examples.json.
        if (record := read_json(file))["files"]:
            write_json(file, record | {"files": checksums(file.parent, record["files"])})
    for litter in [*folder.rglob(".*")]:
        shutil.rmtree(litter) if litter.is_dir() else litter.unlink()
