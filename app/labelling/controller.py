"""The requests that a tab can make, and the replies to them."""

import shlex
import threading
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from ..answers.table import RANDOM
from ..extract.errors import InputError
from . import progress
from .journal import ANSWER, Step
from .saving import OutputFolder
from .state import LabellingState
from .tabs import Tabs
from .views import Json, Views


class Action(BaseModel):
    """A step as the page sends it. Each kind reads only some of the fields."""

    kind: Literal["answer", "skip", "add", "rename", "audit", "stop", "undo", "redo", "finish", "leave"]
    images: list[str] = []  # The images to answer or skip.
    taken_out: list[str] = []  # The images of a grid that the answer is not for.
    covers: list[str] = []  # This and `in_audit` are handed back as the view gave them.
    in_audit: bool = False
    name: str = ""  # The class to answer with, to add, or to rename to.
    is_new: bool = False  # Whether the answer may add its class.
    replaces: str | None = None  # The answer that the image was shown with.
    old: str = ""  # The class to rename.
    step: int = -1  # The number of the step to undo or redo.


class View(BaseModel):
    """What a tab wants to show."""

    name: Literal["audit", "questions", "grids", "answers", "classes", "history"]
    page: int = Field(0, ge=0)  # The page of a list, or how many grids to pass over.
    of_class: str | None = None
    image: str | None = None  # An image to ask about, in front of the named view.


class Request(BaseModel):
    """At most one step, and the view to show after it. Without a `view`, the tab goes on showing what it `holds`."""

    tab: str = Field(max_length=40)
    step: Action | None = None
    view: View | None = None
    holds: list[str] = []


@dataclass
class Controller:
    """Takes the tabs' requests, which come in on several threads, one at a time."""

    state: LabellingState
    folder: OutputFolder
    finished: threading.Event = field(default_factory=threading.Event)
    _tabs: Tabs = field(default_factory=Tabs)
    _step_lock: threading.Lock = field(default_factory=threading.Lock)
    _fit_lock: threading.Lock = field(default_factory=threading.Lock)  # A fit on the whole target holds up no step.

    def reply(self, request: Request) -> Json:
        """Take the request's step, if it has one, and give the view that it asks for."""
        with self._step_lock:
            if self.finished.is_set():
                raise InputError("The labelling has been finished. Run the same command again to go on.")
            if request.step and request.step.kind == "leave":
                self._tabs.close(request.tab)
                return {}
            notice = self._take(request.step, request.tab) if request.step else ""
            views = Views(self.state, self._tabs, request.tab)
            view = self._view(views, request.view) if request.view else None
            self._tabs.hold(request.tab, request.holds if view is None else _asked_about(view))
            return {"overview": views.overview(), "view": view, "notice": notice}

    def counts(self) -> Json:
        """Give the counts of the run that Finish would write now, and the number of steps that they are up to."""
        state = self.state
        with self._step_lock:
            steps = len(state.journal.steps)
            draft = state.draft
        with self._fit_lock:
            if draft is state.draft:  # Otherwise the table may already have later answers.
                self.folder.write_table(state, draft)
            return {"steps": steps} | progress.counts(draft, state.run.record.target.images)

    def close(self) -> None:
        """Write the run, and take no further step."""
        with self._step_lock:
            self._finish()

    def _finish(self) -> None:
        with self._fit_lock:
            self.folder.save(self.state)
        self.finished.set()

    def _take(self, action: Action, tab: str) -> str:
        """Take a step, and give what the user should know about it, which is usually nothing."""
        state = self.state
        sample = RANDOM if action.in_audit else ""
        asked = Step(ANSWER, action.images, sample=sample, taken_out=action.taken_out, covers=action.covers, tab=tab)
        match action.kind:
            case "answer":
                return state.answer(asked, action.name, action.is_new, action.replaces)
            case "skip":
                state.skip(asked)
            case "add":
                state.add_class(action.name, tab)
            case "rename":
                state.rename_class(action.old, action.name, tab)
            case "audit":
                state.start_audit(tab)
            case "stop":
                state.stop_audit(tab)
                return "" if state.draft.audited else "The audit has no result, because it has no answer."
            case "undo" | "redo":
                state.undo(action.step, tab, redo=action.kind == "redo")
            case "finish":
                self._finish()
        return ""

    def _view(self, views: Views, view: View) -> Json:
        if self.finished.is_set():
            run = shlex.quote(str(self.folder.out)) if self.folder.has_run() else None
            return {"kind": "finished", "run": run}
        if view.image in self.state.images.rows:
            return views.question(view.image)
        match view.name:
            case "audit":
                return views.audit()
            case "questions" | "grids":
                return views.next_to_ask(view.name == "grids", view.of_class, view.page)
            case "answers":
                return views.answers(view.of_class, view.page)
            case "history":
                return views.history(view.page)
            case "classes":
                return {"kind": "classes"}  # The overview has all that it shows.


def _asked_about(view: Json) -> list[str]:
    """List the images that an answer to this view would change."""
    if view["kind"] not in ("question", "grid"):
        return []
    shown = [image["id"] for image in view["images"]]
    return shown + view.get("covers", [])
