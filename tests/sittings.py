"""A sitting of `unida label`, asked as its page asks."""

from contextlib import ExitStack
from pathlib import Path

from fastapi.testclient import TestClient

from unida import load
from unida.fitting.parent import Parent
from unida.labelling.access import Access
from unida.labelling.desk import Desk
from unida.labelling.saving import SittingFolder
from unida.labelling.server import page_server
from unida.labelling.sitting import Sitting
from unida.runs.migration.runs import open_run

TOKEN = "abc"


def truth_of(image):
    return image["path"].partition("/")[0]


class Server:
    """What `unida label RUN --out OUT` starts. Closing it is a kill."""

    def __init__(self, run, out="second", root=None):
        stored, self.out, self._open = open_run(Path(run)).moved_to(root), Path(out), ExitStack()
        folder = SittingFolder(self.out)
        with ExitStack() as opening:
            journal = opening.enter_context(folder.claimed(stored))
            parent = Parent(stored, stored.options(), None, new_images=False)
            self.desk = Desk(Sitting(parent, journal, folder.answers()), folder)
            self.access = Access(TOKEN)
            client = TestClient(page_server(self.desk, self.access), "http://127.0.0.1:8640")
            self.client = opening.enter_context(client)
            self._open = opening.pop_all()

    def close(self):
        self._open.close()

    def saved(self):
        """The run that Finish writes, while the sitting goes on."""
        self.desk.folder.save(self.desk.sitting)
        return load(self.out)


class Tab:
    def __init__(self, server, name="one"):
        self.server, self.name, self.wanted = server, name, {"name": "questions"}
        self.see()

    def post(self, step=None, **view):
        request = {"tab": self.name, "step": step, "view": {"name": "questions"} | view if view else self.wanted}
        return self.server.client.post(f"/step?token={TOKEN}", json=request)

    def see(self, step=None, **view):
        reply = self.post(step, **view)
        assert reply.is_success, reply.text
        self.overview, self.view, self.notice = (reply.json()[key] for key in ("overview", "view", "notice"))
        self.wanted = {"name": view.get("name", "questions") if view else self.wanted["name"]}
        return self.view

    def answering(self, name, out=(), **more):
        """The step that gives the images in view this name, but for those that are taken `out`."""
        view, taken_out = self.view, [image["id"] for image in out]
        images = [image["id"] for image in view["images"] if image["id"] not in taken_out]
        shown = {
            "covers": view.get("covers", []),
            "in_audit": view.get("in_audit", False),
            "replaces": view.get("given"),
        }
        return {"kind": "answer", "images": images, "taken_out": taken_out, "name": name, "is_new": True} | shown | more

    def answer(self, name, out=(), **more):
        return self.see(self.answering(name, out, **more))

    def answer_rightly(self, count=1, truth=truth_of):
        """Returns the label of each path."""
        given = {}
        for _ in range(count):
            images = self.view["images"]
            name = truth(images[0])
            given |= {image["path"]: name for image in images if truth(image) == name}
            self.answer(name, [image for image in images if truth(image) != name])
        return given

    def audit(self, count=None, truth=truth_of):
        self.see({"kind": "audit"}, name="audit")
        return self.answer_rightly(count or self.overview["audit"]["left"], truth)

    def counts(self):
        reply = self.server.client.get(f"/counts?token={TOKEN}")
        assert reply.is_success, reply.text
        return reply.json()

    def sizes(self):
        return {name: size for name, size in self.counts()["sizes"] if size}

    def measured(self):
        return self.counts()["measured"]
