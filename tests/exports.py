"""Small writers of the files in which tools hand over images."""

import csv
import io
import json
import tarfile
import zipfile
from pathlib import Path

from PIL import Image

from unida.domains.opening import find_domain
from unida.extract.inputs.label_choice import LabelChoice

CLASSES = ["blue", "green", "red"]


def images_of(source):
    """Each one's flat name, class and bytes."""
    files = sorted(source.rglob("*.png"))
    return [(f"shot {number}.png", file.parent.name, file.read_bytes()) for number, file in enumerate(files)]


def flat(images, folder, rename=lambda name: name):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, _, content in images:
        Path(folder, rename(name)).write_bytes(content)


def png(number):
    """A small picture that no other number gives."""
    Image.new("RGB", (40, 36), (number % 256, number // 256, 90)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def pictures(*paths):
    for number, path in enumerate(map(Path, paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(number))
    return list(paths)


def read(domain, use="needed", root=None, **choice):
    """Each image's label, by its path."""
    images = find_domain(domain, root, LabelChoice(use, **choice))
    return dict(zip(images.paths, images.labels, strict=True))


def table(path, header, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t" if path.endswith(".tsv") else ",").writerows([header, *rows])
    return path


def saved(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value))
    return path


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files:
            archive.writestr(name, content)
    return path


def tarred(path, files):
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def task(address, *annotations):
    results = ([{"type": "choices", "from_name": "choice", "value": {"choices": own}}] for own in annotations)
    return {"data": {"image": address}, "annotations": [{"result": result} for result in results]}


def cvat_xml(images):
    tags = (f'<image name="{name}"><tag label="{label}"/></image>' for name, label, _ in images)
    return f'<?xml version="1.0" encoding="utf-8"?><annotations>{"".join(tags)}</annotations>'


def coco(files, notes):
    listed = [{"id": number, "file_name": name} for number, name in enumerate(files)]
    return {"images": listed, "annotations": notes, "categories": [{"id": n, "name": c} for n, c in enumerate(CLASSES)]}


def voc_xml(name, size, boxes):
    """A box is a label, and then its left, top, right and bottom."""
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    things = "".join(
        f"<object><name>{box[0]}</name><bndbox>{edges.format(*box[1:])}</bndbox></object>" for box in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{name}</filename>{sides}{things}</annotation>"


def written(files):
    """Texts by their paths."""
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
