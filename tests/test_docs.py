"""The docs' examples run, and their links lead somewhere. A `bash` block needs data or hardware, and is not run."""

import importlib
import json
import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from samples import ROOT, picture, serving, unida, write_images

from unida.backbones import choice
from unida.heads.methods import METHODS
from unida.methods import experiment
from unida.tasks.splits import presets

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
CLASSES = {"red": "mug", "green": "pen", "blue": "stapler", "yellow": "lamp"}
FILES = {"toml": "plan.toml", "csv": "traits.csv"}


def name_of(page):
    return str(page.relative_to(ROOT).with_suffix(""))


def examples(page):
    return re.findall(r"^```(sh|python|toml|csv)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def answered(task, label):
    return task | {
        "annotations": [{"result": [{"type": "choices", "from_name": "label", "value": {"choices": [label]}}]}]
    }


def label_in_the_tool():
    """What a person would do with a review's tasks."""
    tasks = json.loads(Path("tasks.json").read_text())
    Path("answers.json").write_text(json.dumps([answered(task, task["data"]["path"].split("/")[0]) for task in tasks]))


def write_office31():
    """Two of its domains, with one picture of each class."""
    classes = sorted(presets()["office31-cda"].source)
    for seed, domain in enumerate(["amazon", "webcam"]):
        for number, name in enumerate(classes):
            folder = Path("office31", domain, "images", name)
            folder.mkdir(parents=True)
            picture((8 * number, 100, 200), seed).save(folder / "0.png")


def run_commands(code):
    if "--data office31" in code:
        write_office31()
    programs = {"unida": unida, "mv": shutil.move}
    for line in code.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        programs[program](*arguments)
    if "label-studio" in code:
        label_in_the_tool()


@pytest.fixture
def services():
    with ExitStack() as running:
        yield running


@pytest.fixture
def workplace(backbone, monkeypatch, own_modules):
    monkeypatch.setattr(choice, "DEFAULT_BACKBONE", str(backbone))
    monkeypatch.setattr(experiment, "PAPER_BACKBONE", str(backbone))
    for seed, domain in enumerate(["studio", "office", "field", "later"]):
        colours = list(CLASSES)[: 3 + (domain != "studio")]
        write_images(Path(domain), colours, 8, seed)
        for colour in colours:
            Path(domain, colour).rename(Path(domain, CLASSES[colour]))
    shutil.copy("field/mug/000.png", "photo.png")
    files = sorted(Path("studio").rglob("*.png"))
    tasks = [{"data": {"image": f"/data/local-files/?d={file.as_posix()}"}} for file in files]
    Path("export.json").write_text(
        json.dumps([answered(task, file.parent.name) for task, file in zip(tasks, files, strict=True)])
    )
    np.savez("features.npz", features=np.eye(4))
    methods = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(methods)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_the_examples_run(workplace, services, monkeypatch, page):
    names = {"__name__": "__main__"}
    address = ""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for kind, code in examples(page):
        if kind == "python" and (named := re.match(r"# (\w+\.py)\n", code)):
            Path(named[1]).write_text(code)
        elif kind == "python":
            exec(compile(code.replace("http://127.0.0.1:8000", address), page.name, "exec"), names)
        elif kind == "csv" and code.startswith("path,"):
            Path("labelled.csv").write_text(code)
        elif kind in FILES:
            Path(FILES[kind]).write_text(code)
        elif code.startswith("unida serve"):
            address = services.enter_context(serving(*shlex.split(code)[2:]))
        else:
            run_commands(code)


def test_the_reference_is_that_of_todays_code(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    script = importlib.import_module("write_reference")
    assert script.PAGE.read_text() == script.reference(), "Run: python scripts/write_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        linked = page.parent / file if file else page
        assert linked.exists()
        if heading:
            assert heading in anchors_of(linked)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    pages = {page.name for page in ROOT.glob("docs/*.md") if page != index}
    assert pages <= set(re.findall(r"\]\(([\w.-]+)\)", index.read_text()))


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "CHANGELOG.md"], ids=lambda page: page.stem)
def test_the_files_that_a_page_names_exist(page):
    for path in re.findall(r"(?<![\w/])(?:app|extract|heads|retrieval|scripts|tests)/[\w/.-]*\w/?", page.read_text()):
        assert "NAME" in path or (ROOT / path).exists(), path


def test_the_pages_that_the_source_names_exist():
    sources = [
        file for top in ("app", "extract", "heads", "retrieval", "scripts") for file in ROOT.glob(f"{top}/**/*.py")
    ]
    named = {page for file in sources for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named <= {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
