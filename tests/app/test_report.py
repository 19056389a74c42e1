import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from samples import COLOURS, picture, unida

from unida import adapt
from unida.extract.stores.importing import write_features
from unida.report import thumbnails

HOSTILE = '<img src=x onerror=alert(1)> $\\frac$ & "é猫"'
SECTIONS = [
    "What was found",
    "Known classes",
    "Groups of unknowns",
    "seem absent",
    "t-SNE",
    "Unknown scores",
    "Skipped",
]
SOURCE = '<figure class="source">'
WITH_LABELS = ["Accuracy per class", "confusion matrix", "CCR-FPR", "Closed-set against open-set"]


@pytest.fixture
def run(folders, backbone):
    for domain in folders:
        (domain / "red").rename(domain / HOSTILE)
    (folders[1] / "blue/<b>.png").write_bytes(b"")
    return adapt(*folders, "run", backbone=backbone, method="ovanet", settings={"steps": 200}, reject=0.25)


def test_a_report_has_every_section_and_outlives_the_images(run, folders):
    page = (run.path / "report.html").read_text()
    assert all(section in page for section in [*SECTIONS, *WITH_LABELS, "Training curves", "&lt;b&gt;.png"])
    assert "<img src=x" not in page and page.count("data:image/jpeg") == 32 + page.count(SOURCE) >= 32 + 3 * 3
    for domain in folders:
        shutil.rmtree(domain)
    (run.path / "report.html").unlink()
    unida("report", "run")
    assert (run.path / "report.html").read_text() == page


def test_a_browser_draws_every_picture_and_shows_names_as_text(run, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    probe = """<iframe src="run/report.html" onload="const page = this.contentDocument, all = [...page.images];
        document.body.textContent = `${all.filter(i => i.naturalWidth).length} of ${all.length} `
            + page.body.innerText">"""
    (tmp_path / "probe.html").write_text(probe)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    if os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    images = str((run.path / "report.html").read_text().count("<img src"))
    assert re.search(r"<body>(\d+) of (\d+) What was found", shown).groups() == (images, images) and int(images) > 40
    assert "&lt;img src=x onerror=alert(1)&gt; $\\frac$ &amp;" in shown


def test_without_labels_there_are_no_scores(stores):
    page = (adapt(*stores, "run", unlabelled=True).path / "report.html").read_text()
    assert all(section in page for section in SECTIONS) and not any(section in page for section in WITH_LABELS)


def test_a_large_target_with_many_classes_stays_under_ten_megabytes(tmp_path):
    random = np.random.default_rng(0)
    centres = random.normal(size=(700, 24))
    for name, classes in (("a", np.arange(1200) % 600), ("b", np.arange(12_000) % 700)):
        rows = centres[classes, None] + random.normal(0, 0.1, (len(classes), 1, 24))
        write_features(tmp_path / name, rows, [f"class {number:060}" for number in classes], None, tmp_path / "made")
    page = (adapt("a", "b", "run").path / "report.html").read_text()
    picture(COLOURS["red"], size=(80, 80)).point(lambda value: 255 * (value % 2)).save("noise.png")
    heaviest = len(thumbnails.thumbnails(tmp_path / "kept.json", {"noise": (tmp_path / "noise.png", None)})["noise"])
    assert 500 < page.count("<figure title") <= thumbnails.MOST_THUMBNAILS
    assert len(page) + thumbnails.MOST_THUMBNAILS * (heaviest + 200) < 10_000_000
