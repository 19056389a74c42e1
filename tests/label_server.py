"""The server of `unida label` inside the test's process, and a tab that asks it as the page does."""

from contextlib import ExitStack
from pathlib import Path

from fastapi.testclient import TestClient

from unida import load
from unida.backbones.options import ImageOptions
from unida.fitting.parent import Parent
from unida.labelling.access import Access
from unida.labelling.controller import Controller
from unida.labelling.saving import OutputFolder
from unida.labelling.server import page_server
from unida.labelling.state import LabellingState
from unida.runs.stored import open_run

TOKEN = "abc"


def truth_of(image):
    return image["path"].partition("/")[0]


class Server:
    """What `unida label RUN --out OUT` starts. Closing it writes nothing, just as if it were killed."""

    def __init__(self, run, out="second", root=None):
        stored = open_run(Path(run)).moved_to(root)
        self.folder = OutputFolder(Path(out))
        self.access = Access(TOKEN)
        with ExitStack() as opening:
            journal = opening.enter_context(self.folder.claimed(stored))
            parent = Parent(stored, ImageOptions(), None, new_images=False)
            self.state = LabellingState(parent, journal, self.folder.answers())
            app = page_server(Controller(self.state, self.folder), self.access)
            self.client = opening.enter_context(TestClient(app, "http://127.0.0.1:8640"))
            self._open = opening.pop_all()

    def close(self):
        self._open.close()

    def saved(self):
        """Write and give the run that Finish would, while the labelling goes on."""
        self.folder.save(self.state)
        return load(self.folder.out)


class Tab:
    """It has the `overview`, the `view` and the `notice` of the last reply that it saw."""

    def __init__(self, server, name="one"):
        self.server = server
        self.name = name
        self.view_name = "questions"
        self.see()

    def post(self, step=None, **view):
        """Send a step and the fields of a view, and give the response. With no fields, ask for the last view again."""
        wanted = {"name": "questions"} | view if view else {"name": self.view_name}
        request = {"tab": self.name, "step": step, "view": wanted}
        return self.server.client.post(f"/step?token={TOKEN}", json=request)

    def see(self, step=None, **view):
        """As `post`, for a request that must succeed. Gives the view."""
        response = self.post(step, **view)
        assert response.is_success, response.text
        reply = response.json()
        self.overview = reply["overview"]
        self.view = reply["view"]
        self.notice = reply["notice"]
        if view:
            self.view_name = view.get("name", "questions")
        return self.view

    def refusal(self, step):
        """Give the reason why the server refuses a step."""
        response = self.post(step)
        assert response.status_code == 409, response.text
        return response.json()["detail"]

    def answering(self, name, out=(), **more):
        """Make the step that gives the images in view this name, but for those that are taken `out`."""
        taken_out = [image["id"] for image in out]
        step = {
            "kind": "answer",
            "images": [image["id"] for image in self.view["images"] if image["id"] not in taken_out],
            "taken_out": taken_out,
            "name": name,
            "is_new": True,
            "covers": self.view.get("covers", []),
            "in_audit": self.view.get("in_audit", False),
            "replaces": self.view.get("given"),
        }
        return step | more

    def answer(self, name, out=(), **more):
        return self.see(self.answering(name, out, **more))

    def answer_rightly(self, count=1, truth=truth_of):
        """Answer so many questions or grids, and give the label of each path."""
        given = {}
        for _ in range(count):
            images = self.view["images"]
            name = truth(images[0])
            given |= {image["path"]: name for image in images if truth(image) == name}
            self.answer(name, [image for image in images if truth(image) != name])
        return given

    def audit(self, count=None, truth=truth_of):
        """Start an audit, and answer so many of its images, or all."""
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
