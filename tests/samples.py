"""Small inputs with known answers, and ways to run the command on them."""

import csv
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from click.testing import CliRunner
from PIL import Image

from unida.commands import main
from unida.extract.inputs.importing import write_features
from unida.heads.core.features import UNCHECKED, ArrayFeatures, Checked, Task
from unida.sweeps.migration import migrated_sweep

ROOT = Path(__file__).parent.parent
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 30),
    "blue": (30, 30, 220),
    "yellow": (230, 230, 30),
    "black": (15, 15, 15),
    "cyan": (30, 220, 220),
}


def write_backbone(folder, seed=0, **arguments):
    """A model's folder with a very small random ResNet for 32-pixel images."""
    import timm
    from safetensors.torch import save_file

    folder.mkdir(parents=True)
    torch.manual_seed(seed)
    arguments = {"layers": [1, 1, 1, 1], "channels": [32, 48, 48, 96], "zero_init_last": False} | arguments
    save_file(timm.create_model("resnet18", **arguments).state_dict(), folder / "model.safetensors")
    inputs = {"input_size": [3, 32, 32], "crop_pct": 0.875, "interpolation": "bilinear"}
    inputs |= {"mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "resnet18", "model_args": arguments, "pretrained_cfg": inputs}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_text_model(folder, kind):
    """A very small random SigLIP or CLIP, with a tokeniser of letters."""
    import transformers
    from tokenizers import Tokenizer, models, processors

    tokens = {token: number for number, token in enumerate(["?", *"abcdefghijklmnopqrstuvwxyz0123456789 .", "</s>"])}
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {
        "vocab_size": len(tokens),
        "max_position_embeddings": 40,
        "eos_token_id": len(tokens) - 1,
        "bos_token_id": 0,
    }
    parts = {"text_config": tower | text, "vision_config": tower | {"image_size": 32, "patch_size": 8}}
    torch.manual_seed(0)
    config = (
        transformers.CLIPConfig(projection_dim=8, **parts) if kind == "clip" else transformers.SiglipConfig(**parts)
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": {"height": 32, "width": 32}}))
    tokeniser = Tokenizer(models.BPE(tokens, [], unk_token="?"))
    tokeniser.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", len(tokens) - 1)])
    tokeniser.save(str(folder / "tokenizer.json"))
    return folder.resolve()


def picture(colour, seed=0, size=(40, 36)):
    noise = np.random.default_rng([seed, *colour]).normal(0, 20, (size[1], size[0], 3))
    return Image.fromarray((np.array(colour) + noise).clip(0, 255).astype(np.uint8))


def write_images(folder, classes, count, seed=0):
    """One subfolder of noisy patches for each colour's name."""
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture(COLOURS[name], 1000 * seed + number).save(folder / name / f"{number:03}.png")
    return folder


def clusters(classes, count, seed, shift=0.0, width=48, views=1):
    """Rows around each class's own centre, and their classes. `shift` moves the whole domain."""
    centres = np.random.default_rng(0).normal(size=(64, width))
    random, labels = np.random.default_rng(seed), np.repeat(classes, count)
    rows = 1 + centres[labels] + shift * centres[-1] + random.normal(0, 0.4, (len(labels), width))
    return (rows[:, None] + random.normal(0, 0.1, (len(labels), views, width))).astype(np.float32), labels


def checked(count, rows, labels, classes, audited=()):
    """Answers about some `rows` of so many images."""
    every = torch.full((count,), UNCHECKED)
    every[rows] = torch.as_tensor(labels)
    return Checked(every, torch.as_tensor(rows), torch.tensor([row in audited for row in rows]), classes)


def make_task(source=range(6), target=(0, 1, 2, 3, 10, 11, 12), count=25, views=1):
    """A task with attributes, the target's right answers, and its classes."""
    rows, labels = clusters(list(source), count, 1, views=views)
    unlabelled, classes = clusters(list(target), count, 2, shift=0.4, views=views)
    table = torch.from_numpy(attribute_values()[: len(source)]).float()
    features = [ArrayFeatures(torch.from_numpy(array)) for array in (rows, unlabelled)]
    task = Task(features[0], torch.from_numpy(labels), len(source), features[1], table)
    return task, np.where(classes < len(source), classes, -1), classes


def attribute_values():
    """(classes, attributes). They are a function of the centres in `clusters`, so they can be learnt."""
    return (np.random.default_rng(0).normal(size=(64, 48))[:, :12] > 0).astype(int)


def write_attributes(path, classes):
    rows = [["class", *(f"trait{n}" for n in range(12))], *([f"c{n}", *attribute_values()[n]] for n in classes)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def write_store(path, classes, seed, shift=0.0, count=25, rename=lambda labels: labels):
    rows, labels = clusters(list(classes), count, seed, shift)
    write_features(path, rows, rename([f"c{label}" for label in labels]), None, Path("made.npz"), overwrite=True)
    return path


def sweep_row(variant, scores, **more):
    """A run as a sweep's tables take it."""
    row = {"variant": variant, "split": "", "source": "amazon", "target": "webcam", "seed": 0, "point": {}}
    row |= {"backbone": "net", "end_to_end": False, "published": None, "scores": scores} | more
    row["identity"] = repr(row)
    return migrated_sweep({"runs": [row]})["runs"][0]


def unida(*arguments):
    """Run the command in this process, and expect it to succeed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def refusal(*arguments):
    """Run the command, expect a clean error, and return its message."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code not in (0, 130), result.output
    return result.stderr


def start(*arguments, before="", **options):
    """Start the command in a new process, after the Python statements in `before`."""
    code = f"{before}\nfrom unida.commands import main\nmain()"
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], text=True, **options)


def signal_after(module, owner, method, calls, name="SIGKILL"):
    """Statements for `start` that make the process signal itself once a method has returned `calls` times."""
    return f"""
import itertools, os, signal, {module}
owner, count = {module}{owner and "." + owner}, itertools.count(1)
original = owner.{method}
def counted(*arguments):
    original(*arguments)
    if next(count) == {calls}:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.kill(os.getpid(), signal.{name})
owner.{method} = counted
"""


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def rows_of(file):
    with Path(file).open(newline="", encoding="utf-8") as text:
        return list(csv.DictReader(text))


def fill(file, label_of):
    rows = [row | {"label": label_of(row["path"])} for row in rows_of(file)]
    with Path(file).open("w", newline="", encoding="utf-8") as text:
        writer = csv.DictWriter(text, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return rows


@contextmanager
def serving(*arguments):
    """Serve on a free port of this machine, in a new process, and give the address."""
    with start("serve", *arguments, "--port", 0, stderr=subprocess.PIPE) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://\S+\d", line)))
        finally:
            process.terminate()
