"""The server of `unida label`, asked as its page asks."""

import io
import shutil
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx
import pytest
from PIL import Image
from samples import refusal, rows_of, write_images

from unida import adapt, load
from unida.fitting.parent import Parent
from unida.labelling.images import Images
from unida.labelling.saving import SittingFolder
from unida.labelling.server import PageServer
from unida.labelling.sitting import Sitting
from unida.labelling.views import SLIPS, Views


class Page:
    def __init__(self, server):
        self.server, self.key = server, server.key
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False, timeout=60)

    def post(self, step=None, **view):
        return self.client.post("/step", json={"key": self.key, "step": step, "view": {"name": "questions"} | view})

    def see(self, step=None, **view):
        reply = self.post(step, **view).json()
        assert "error" not in reply
        self.overview = reply["overview"]
        return reply["view"]

    def answer(self, images, name, **more):
        return self.see(
            {"kind": "answer", "images": [one["id"] for one in images], "name": name, "is_new": True} | more
        )

    def answer_rightly(self, count):
        view, given = self.see(), {}
        for _ in range(count):
            path = view["images"][0]["path"]
            given[path] = path.partition("/")[0]
            view = self.answer(view["images"], given[path])
        return given

    def sizes(self):
        return {one["name"]: one["images"] for one in self.overview["classes"] if one["images"]}

    def saved(self):
        self.see({"kind": "save"})
        return load(self.server.views.folder.out)


@pytest.fixture
def sit():
    @contextmanager
    def serving(run, out):
        stored = run._stored
        folder = SittingFolder(Path(out), partial(run.update, None, out, overwrite=True, report=False))
        with folder.claimed(stored) as journal, PageServer.on(0) as server:
            images = Images.of(Parent(stored, stored.options(), None, new_images=False))
            server.views = Views(Sitting(stored, images, journal), folder)
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            yield Page(server)
            server.shutdown()

    with ExitStack() as stack:
        yield lambda run, out="second": stack.enter_context(serving(run, out))


def table_of(run):
    return (run.path / "predictions.csv").read_text()


@pytest.mark.parametrize("options", [{}, {"method": "mlnet", "settings": {"steps": 20}}])
def test_the_new_run_is_the_update_with_the_same_answers_and_is_what_the_page_showed(on_images, sit, options):
    run = on_images("first", **options)
    page = sit(run)
    given = page.answer_rightly(6)
    Path("same.csv").write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in given.items()))
    second = page.saved()
    assert table_of(second) == table_of(run.update(out="third", checked="same.csv", report=False))
    assert page.sizes() == {"red": 8, "green": 8, "blue": 8, "yellow": 8}
    assert all(row["prediction"] == row["path"].partition("/")[0] for row in second.predictions)
    assert second.metrics["known_accuracy"] == 100 and second.metrics["unknown_accuracy"] is None


def test_a_group_of_unknowns_is_named_on_a_grid_and_what_was_taken_out_is_asked_about(on_images, sit):
    page = sit(on_images("first", reject=0.25))
    grid = page.see(name="grids", **{"class": "unknown"})
    out, *kept = grid["images"]
    assert grid["likely"][0][0] == "unknown" and {one["path"][:6] for one in grid["images"]} == {"yellow"}
    asked = page.answer(kept, "lemon", taken_out=[out["id"]])
    assert asked["images"] == [out] and "lemon" not in [name for name, _ in asked["likely"]]
    assert page.overview["answered"] == len(kept) and page.sizes()["lemon"] >= len(kept) > 3


def test_a_grid_from_another_tab_overrules_no_answer(on_images, sit):
    page = sit(on_images("first"))
    grid = page.see(name="grids")["images"]
    page.answer(grid[:1], "black")
    page.answer(grid, "red")
    assert [one["label"] for one in page.see(name="answers")["images"] if one["id"] == grid[0]["id"]] == ["black"]
    stale = page.post({"kind": "answer", "images": [grid[0]["id"]], "name": "gone"})
    assert stale.status_code == 409 and "no class 'gone'" in stale.json()["error"]


def test_copies_are_asked_about_once_and_every_image_is_reached(folders, on_images, sit):
    for number in range(5):
        shutil.copy(folders[1] / "red/000.png", folders[1] / f"red/copy{number}.png")
    page = sit(on_images("first"))
    view, seen = page.see(), []
    while view["kind"] != "done":
        seen += [one["id"] for one in view["images"]]
        view = page.answer(view["images"], view["images"][0]["path"].partition("/")[0])
    assert len(seen) == len(set(seen)) == 32 and page.overview["answered"] == page.overview["images"] == 37
    assert "You can finish" in page.overview["advice"] and page.post({"kind": "audit"}).status_code == 409


def test_a_slip_is_shown_and_can_be_changed(on_images, sit):
    page = sit(on_images("first"))
    slip, *others = page.see(name="grids", **{"class": "red"})["images"][:5]
    page.answer(others, "red")
    assert not page.overview["slips"]
    page.answer([slip], "blue")
    (shown,) = page.see(name="answers", **{"class": SLIPS})["images"]
    assert (shown["id"], shown["label"], shown["instead"]) == (slip["id"], "blue", "red")
    assert page.see(name="answers", image=slip["id"])["given"] == "blue"
    page.answer([slip], "red")
    assert not page.overview["slips"] and page.overview["answered"] == 5


def test_classes_of_the_source_and_of_earlier_answers_are_renamed_and_merged(on_images, sit):
    Path("first.csv").write_text("path,label\nyellow/000.png,lemon\nyellow/001.png,lemon\n")
    run = on_images("first", checked="first.csv")
    page = sit(run)
    for old, name in (("lemon", "=gold"), ("red", "Warm"), ("green", "BLUE")):
        page.see({"kind": "rename", "old": old, "name": name})
    assert page.sizes() == {"Warm": 8, "blue": 16, "=gold": 8}
    second = page.saved()
    assert (second.classes, second.new_classes) == (["Warm", "black", "blue"], ["=gold"])
    assert second.metrics["known_accuracy"] > 90 and second._record.changes.flipped < 3
    rename = {"lemon": "=gold", "red": "Warm", "green": "blue"}
    assert table_of(second) == table_of(run.update(out="third", rename=rename, report=False))
    page.see({"kind": "rename", "old": "black", "name": "blue"})
    assert "needs two" in page.post({"kind": "rename", "old": "Warm", "name": "blue"}).json()["error"]


@pytest.mark.parametrize("name", ["", " ", "Unknown", "unknown-3", "new:x", "a\0b", "x" * 101, "RED"])
def test_a_name_that_cannot_be_a_new_class_is_refused_and_leaves_nothing(on_images, sit, name):
    refused = sit(on_images("first")).post({"kind": "add", "name": name})
    assert refused.status_code == 409 and "Choose another" in refused.json()["error"] and not Path("second").exists()


def test_an_audit_is_measured_by_the_run_and_skipping_in_it_is_said(folders, backbone, sit):
    target = write_images(Path("large"), ["red", "green", "blue", "yellow"], 45, seed=3)
    page = sit(adapt(folders[0], target, "first", backbone=backbone, precision="fp32", report=False))
    page.answer_rightly(4)
    assert page.overview["measured"] is None
    first = page.see({"kind": "audit"})
    page.see({"kind": "skip", "images": [first["images"][0]["id"]]})
    audit = page.answer_rightly(87)
    assert page.see()["kind"] == "measure"
    second = page.saved()
    measured = page.overview["measured"]
    assert (measured["right"], measured["audited"], measured["skipped"]) == (87, 87, 1)
    assert measured["sure"] == sum(row["status"] == "sure" for row in second.predictions) > 0
    rows = rows_of("second/labelling/checked.csv")
    assert {row["path"] for row in rows if row["sample"] == "random" and row["label"]} == set(audit)
    assert page.see()["kind"] == "question" and "1 image without a label" in second.summary()


def test_answers_about_an_earlier_week_teach_the_page(on_images, sit):
    Path("first.csv").write_text("path,label\nyellow/000.png,lemon\nyellow/001.png,lemon\n")
    week = write_images(Path("week"), ["red", "yellow"], 8, seed=2)
    page = sit(on_images("first", checked="first.csv").update(week, "week2", report=False))
    assert page.see(name="answers")["images"] == [] and page.sizes() == {"red": 8, "lemon": 8}


def test_only_the_page_is_answered_and_only_with_the_runs_pictures(on_images, sit, folders):
    page = sit(on_images("first"))
    image = page.see()["images"][0]["id"]
    get, own = page.client.get, str(page.client.base_url).rstrip("/")
    assert page.server.server_address[0] == "127.0.0.1"
    for name in (image, "0-0"):
        assert Image.open(io.BytesIO(get(f"/large/{page.key}/{name}").content)).size == (40, 36)
    for path in (
        f"/large/{page.key}/{'0' * 32}",
        f"/large/other/{image}",
        "/first/run.json",
        f"/large/{page.key}/%2e%2e",
    ):
        assert get(path).status_code == 404
    step = {"key": page.key, "step": {"kind": "skip", "images": [image]}, "view": {"name": "questions"}}
    foreign = [{"Host": "example.test"}, {"Host": "localhost.example.test"}, {"Origin": "http://example.test"}]
    for headers in (*foreign, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert get("/", headers=headers).status_code == 403
        assert page.client.post("/step", json=step, headers=headers).status_code == 403
    json = {"Content-Type": "application/json"}
    assert page.client.post("/step", content=b"[1", headers=json).status_code == 400
    assert page.client.post("/step", json=step | {"key": "other"}).status_code == 409
    assert page.post({"kind": "skip", "images": ["0" * 32]}).status_code == 409
    assert not Path("second").exists() and page.client.post("/step", json=step, headers={"Origin": own}).is_success


def test_the_command_refuses_what_would_lose_work_or_cannot_be_shown(on_images, folders, stores, sit):
    page, other = sit(on_images("first")), on_images("other", reject="never")
    page.answer_rightly(1)
    label = partial(refusal, "label", "--no-browser")
    assert "Another `unida label`" in label("first", "--out", "second")
    assert "never changes" in label("first", "--out", "first/inside")
    assert "would be lost" in label("first", "--out", other.path) and "would be lost" in label(
        "first", "--out", "source"
    )
    assert "not a run folder" in refusal("update", "first", "--out", "second", "--rename", "red", "warm")
    assert "Choose another --port" in label("first", "--out", "third", "--port", page.server.server_port)
    shutil.copytree("second", "copied")
    assert "about another run" in label("other", "--out", "copied")
    adapt(*stores, "imported", report=False)
    assert "--root" in label("imported", "--out", "third")
    folders[1].rename("moved")
    assert "--root" in label("first", "--out", "third") and not Path("third").exists()
