"""Every file of a folder is accounted for."""

import logging
import os
import random
import re
from pathlib import Path

import pytest
from exports import CLASSES, png, read, tarred, voc_xml, write_texts, zipped
from samples import unida, write_images

FOLDERS = ["", "fox/", "seal/", "seal/deep/", "images/", "labels/", ".git/objects/", "__MACOSX/", "features.zarr/"]
HIDDEN = [".DS_Store", "Thumbs.db", "._a.jpg"]
CONTENTS = {
    **dict.fromkeys([".png", ".JPG", ""], png(1)),
    **dict.fromkeys([".AVI", ".mp4", ".xlsx", ".zip", ".npy", ".dcm", ".arrow", ".xmp", ".tfrecord"], b"\0\1"),
    ".txt": b"0 0.5 0.5 0.5 0.5",
    ".TXT": b"a caption",
    ".xml": voc_xml("0.png", (40, 36), [("fox", 1, 1, 9, 9)]).encode(),
    ".json": b'{"cut": ',
    ".csv": b"path,label\nfox/0.png,a\nseal/0.png,b\n",
    ".yaml": b"names: [fox]",
}


def random_files(seed):
    draw = random.Random(seed)
    files = {"fox/0.png": png(0), "seal/0.png": png(1)}
    suffixes = draw.sample(sorted(CONTENTS), draw.randint(1, 6))
    for _ in range(draw.randint(1, 40)):
        suffix = draw.choice([".png", *suffixes])
        name = draw.choice(HIDDEN) if draw.random() < 0.1 else f"{draw.randrange(4)}{suffix}"
        files.setdefault(draw.choice(FOLDERS) + name, CONTENTS[suffix])
    return files | {"features.zarr/zarr.json": b"{}"}


@pytest.mark.parametrize("seed", range(60))
def test_the_counts_add_up_to_the_files_on_disk(seed, caplog):
    files = random_files(seed)
    for path, content in files.items():
        Path("set", path).parent.mkdir(parents=True, exist_ok=True)
        Path("set", path).write_bytes(content)
    domain = zipped("set.zip", files.items()) if seed % 4 == 0 else "set"
    with caplog.at_level(logging.INFO, "unida"):
        images = read(domain, "none", column="boxes" if seed % 2 else None)

    total, groups = re.search(rf"{domain} has (\d+) files: (.*)\.", caplog.text).groups()
    named = re.findall(rf"{domain}: left out (\d+) [^:\n]*: \S", caplog.text)
    used_files = {path.partition("#")[0] for path in images} & files.keys()
    assert int(total) == len(files)
    assert sum(map(int, re.findall(r"\d+", groups))) == len(files)
    assert sum(map(int, named)) == count_of("that (is|are) left out", groups)
    assert count_of("image", groups) == len(used_files)
    assert count_of("hidden", groups) == sum(is_hidden(path, domain) for path in files)


def count_of(words, groups):
    """The number before some words in a text such as "3 images, 1 label file", or 0 if they are not in it."""
    match = re.search(rf"(\d+) {words}", groups)
    return int(match[1]) if match else 0


def is_hidden(path, domain):
    is_in_a_store = domain == "set" and path.startswith("features.zarr")
    return not is_in_a_store and (path.startswith((".git", "__MACOSX")) or Path(path).name in HIDDEN)


def test_a_runs_summary_counts_and_names_the_videos(backbone):
    source = write_images(Path("a"), CLASSES, 3)
    target = write_images(Path("b"), CLASSES, 3, seed=1)
    write_texts({"b/red/clip.AVI": "", "b/blue/clip.mp4": "", "b/.DS_Store": ""})
    for command in (("adapt", source, target, "--out", "run", "--no-report", "--backbone", backbone), ("info", "run")):
        summary = unida(*command).stdout
        assert "b has 12 files: 9 images, 1 hidden or system file, 2 that are left out." in summary
        assert "b: left out 2 videos: blue/clip.mp4, red/clip.AVI." in summary


def test_many_broken_label_files_take_few_lines(caplog):
    write_images(Path("set"), CLASSES, 1)
    write_texts({f"set/{number}.json": "{" for number in range(30)})
    read("set")
    assert caplog.text.count("is not JSON") == 4
    assert "left out 26 more label files" in caplog.text


def test_the_files_in_shards_are_accounted_for(caplog):
    Path("set").mkdir()
    for shard in range(2):
        tarred(f"set/{shard}.tar", [("a.png", png(shard)), ("a.cls", b"fox"), ("b.mp4", b""), ("b.cls", b"fox")])
    with caplog.at_level(logging.INFO, "unida"):
        assert len(read("set")) == 2
    assert "set has 10 files: 2 images, 2 label files, 2 shards, 4 that are left out." in caplog.text
    assert "2 videos: 0.tar/b.mp4, 1.tar/b.mp4" in caplog.text


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_or_a_broken_link_is_counted_and_never_opened(caplog):
    write_images(Path("set"), CLASSES, 1)
    for name in ("pipe", "pipe.csv", "red/000.txt"):
        os.mkfifo(f"set/{name}")
    os.symlink("nowhere", "set/lost.json")
    with caplog.at_level(logging.INFO, "unida"):
        assert len(read("set")) == 3
    assert "set has 7 files: 3 images, 4 that are left out." in caplog.text
