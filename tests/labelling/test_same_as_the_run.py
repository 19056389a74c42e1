"""Whatever is done on the page, its counts are those of the run that Finish writes."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from label_server import Server, Tab
from PIL import Image
from samples import write_store

from unida import adapt, load

NAMES = ["c0", "c1", "c2", "c3", "c10", "c11", "aardvark", "zebra"]

# The methods of a Player, and how often each is chosen.
MOVES = {
    "answer": 6,
    "grid": 3,
    "rename": 2,
    "merge": 1,
    "undo": 2,
    "redo": 1,
    "audit": 2,
    "skip": 1,
    "change": 1,
    "stop": 1,
    "other_tab": 2,
    "restart": 1,
    "next_day": 1,
}


class Player:
    """It takes steps at random, and one answer in ten is wrong."""

    def __init__(self, seed, truth):
        self.random = np.random.default_rng(seed)
        self.truth = truth
        self.run = "first"
        self.day = 0
        self.server = None
        self.restart()

    def restart(self):
        if self.server:
            self.server.close()
        self.server = Server(self.run, f"day-{self.day}", root="pictures")
        self.tab = Tab(self.server)
        self.waiting = Tab(self.server, "two")

    def next_day(self):
        if self.tab.overview["steps"]:
            self.run = self.server.saved().path
            self.day += 1
            self.restart()

    def other_tab(self):
        """It answers what it was shown some steps ago."""
        self.tab, self.waiting = self.waiting, self.tab
        self._label()

    def _name(self, image):
        return self.truth[image["path"]] if self.random.random() < 0.9 else self._pick([*NAMES, "unknown"])

    def _pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def _try(self, step):
        """The page may refuse a step, but only with a reason."""
        assert self.tab.post(step).status_code in (200, 409)
        self.tab.see()

    def _label(self):
        if self.tab.view["kind"] in ("question", "grid"):
            images = self.tab.view["images"]
            strays = [image for image in images if self.truth[image["path"]] != self.truth[images[0]["path"]]]
            self._try(self.tab.answering(self._name(images[0]), strays))

    def answer(self):
        self.tab.see(name="questions")
        self._label()

    def grid(self):
        self.tab.see(name="grids", page=int(self.random.integers(4)))
        self._label()

    def change(self):
        if answered := self.tab.see(name="answers")["images"]:
            self.tab.see(name="questions", image=self._pick(answered)["id"])
            self._label()

    def skip(self):
        if (view := self.tab.see(name="audit"))["kind"] == "question":
            self._try({"kind": "skip", "images": [view["images"][0]["id"]], "in_audit": view.get("in_audit", False)})

    def _a_class(self):
        return self._pick([one["name"] for one in self.tab.overview["classes"]])

    def rename(self):
        self._try({"kind": "rename", "old": self._a_class(), "name": self._pick([*NAMES, "C0", "Zebra"])})

    def merge(self):
        self._try({"kind": "rename", "old": self._a_class(), "name": self._a_class()})

    def undo(self, kind="undo"):
        if steps := [one for one in self.tab.see(name="history")["steps"] if one["undone"] == (kind == "redo")]:
            self._try({"kind": kind, "step": self._pick(steps[:12])["step"]})

    def redo(self):
        self.undo("redo")

    def audit(self):
        self._try({"kind": "audit"})
        for _ in range(self._pick([3, 35])):
            if (view := self.tab.see(name="audit")).get("in_audit"):
                self.tab.answer(self.truth[view["images"][0]["path"]])

    def stop(self):
        self._try({"kind": "stop"})


def assert_the_same(page, run):
    page.see()
    assert page.sizes() == Counter(row["prediction"] for row in run.predictions)
    statuses = Counter(row["status"] for row in run.predictions)
    assert page.overview["answered"] == statuses["checked"]
    measured = page.measured() or {"sure": 0, "audited": 0, "right": 0}
    checked = run.stored.record.checked
    assert measured["sure"] == statuses["sure"]
    assert measured["right"] == (checked.right if checked else 0)
    assert measured["audited"] == (checked.audited if checked else 0)
    assert page.overview["audited"] == measured["audited"]


def play(seed, reject, noise, moves, **options):
    source = write_store(Path("source.zarr"), range(6), 1)
    target = load(write_store(Path("target.zarr"), [0, 1, 2, 3, 10, 11, 12], 2, noise, count=45))
    Image.new("RGB", (8, 8)).save("blank.png")
    for path in target.paths:
        Path("pictures", path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("blank.png", Path("pictures", path))
    adapt(source, target.path, "first", reject=reject, report=False, **options)
    truth = {path: "unknown" if name == "c12" else name for path, name in zip(target.paths, target.labels, strict=True)}

    player = Player(seed, truth)
    if noise < 1:  # So that there are sure predictions to compare.
        player.tab.audit(truth=lambda image: truth[image["path"]])
        assert player.tab.measured()["audited"] == 150
    chances = np.array(list(MOVES.values())) / sum(MOVES.values())
    for number, move in enumerate(player.random.choice(list(MOVES), moves, p=chances)):
        getattr(player, move)()
        if number % 4 == 3:
            run = player.server.saved() if player.server.state.journal.steps else load(player.run)
            assert_the_same(player.tab, run)
    player.server.close()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("reject", ["auto", "never", 0.3])
@pytest.mark.slow(after=2)
def test_the_pages_counts_are_the_runs(seed, reject):
    play([seed, len(str(reject))], reject, noise=[0.4, 1.5][seed], moves=24)


def test_so_they_are_with_another_method_that_is_fitted_on_a_sample():
    play(7, 0.3, noise=1.5, moves=16, method="mlnet", settings={"steps": 20, "fit_on": 200})
