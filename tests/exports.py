"""Small writers of the files in which tools hand over images."""

import csv
import io
import json
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from unida.domains.opening import find_domain
from unida.extract.inputs.label_choice import LabelChoice

CLASSES = ["blue", "green", "red"]


class Shot(NamedTuple):
    name: str
    label: str
    content: bytes


def images_of(source):
    """The images in class folders, under names that say nothing of their classes."""
    files = sorted(source.rglob("*.png"))
    return [Shot(f"shot {number}.png", file.parent.name, file.read_bytes()) for number, file in enumerate(files)]


def write_flat(images, folder, rename=lambda name: name):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, _, content in images:
        Path(folder, rename(name)).write_bytes(content)


def png(number):
    """A small picture that no other number gives."""
    buffer = io.BytesIO()
    Image.new("RGB", (40, 36), (number % 256, number // 256, 90)).save(buffer, "PNG")
    return buffer.getvalue()


def pictures(*paths):
    """Write a different picture at each path, and return the paths."""
    for number, path in enumerate(map(Path, paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(number))
    return list(paths)


def pictures_in(folder, paths):
    """As `pictures`, with paths that start at `folder`."""
    paths = list(paths)
    pictures(*(Path(folder, path) for path in paths))
    return paths


def read(domain, use="needed", root=None, **choice):
    """Each image's label, by its path."""
    images = find_domain(domain, root, LabelChoice(use, **choice))
    return dict(zip(images.paths, images.labels, strict=True))


def table(path, header, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t" if path.endswith(".tsv") else ",").writerows([header, *rows])
    return path


def json_file(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value))
    return path


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files:
            archive.writestr(name, content)
    return path


def zip_folder(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    return zipped(f"{folder}.zip", [(file.relative_to(folder).as_posix(), file.read_bytes()) for file in files])


def tarred(path, files):
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def task(address, *annotations):
    """A task of Label Studio's. Each annotation is the list of one annotator's choices."""
    results = ([{"type": "choices", "from_name": "choice", "value": {"choices": own}}] for own in annotations)
    return {"data": {"image": address}, "annotations": [{"result": result} for result in results]}


def cvat_xml(images):
    tags = (f'<image name="{name}"><tag label="{label}"/></image>' for name, label, _ in images)
    return f'<?xml version="1.0" encoding="utf-8"?><annotations>{"".join(tags)}</annotations>'


def coco(files, annotations):
    listed = [{"id": number, "file_name": name} for number, name in enumerate(files)]
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
    return {"images": listed, "annotations": annotations, "categories": categories}


def voc_xml(name, size, boxes):
    """A box is a label, and then its left, top, right and bottom."""
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = ""
    for label, *numbers in boxes:
        objects += f"<object><name>{label}</name><bndbox>{edges.format(*numbers)}</bndbox></object>"
    width, height = size
    sides = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation><filename>{name}</filename>{sides}{objects}</annotation>"


def write_texts(files):
    """Write each text of a dict at the path that is its key."""
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
