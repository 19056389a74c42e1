"""What a tab can ask of the sitting, and the replies. Several tabs may ask at once."""

import shlex
import threading
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from ..answers.table import RANDOM
from ..extract.errors import InputError
from . import progress
from .journal import ANSWER, Step
from .saving import SittingFolder
from .sitting import Sitting
from .tabs import Tabs
from .views import Json, Views


class Action(BaseModel):
    """A step as the page names it. Its images, `covers` and `in_audit` are those of the view that was shown."""

    kind: Literal["answer", "skip", "add", "rename", "audit", "stop", "undo", "redo", "finish", "leave"]
    images: list[str] = []
    taken_out: list[str] = []
    covers: list[str] = []
    in_audit: bool = False
    name: str = ""
    is_new: bool = False
    replaces: str | None = None  # The answer that the image was shown with.
    old: str = ""
    step: int = -1


class View(BaseModel):
    name: Literal["audit", "questions", "grids", "answers", "classes", "history"]
    page: int = Field(0, ge=0)
    of_class: str | None = None
    image: str | None = None


class Request(BaseModel):
    """A tab that asks for no `view` goes on showing the images that it `holds`."""

    tab: str = Field(max_length=40)
    step: Action | None = None
    view: View | None = None
    holds: list[str] = []


@dataclass
class Desk:
    sitting: Sitting
    folder: SittingFolder
    finished: threading.Event = field(default_factory=threading.Event)
    _tabs: Tabs = field(default_factory=Tabs)
    _stepping: threading.Lock = field(default_factory=threading.Lock)
    _fitting: threading.Lock = field(default_factory=threading.Lock)  # A fit on the whole target must hold up no step.

    def reply(self, request: Request) -> Json:
        """Take the request's step, if it has one, and give the view that it asks for."""
        with self._stepping:
            if self.finished.is_set():
                raise InputError("This sitting has been finished. Run the same command again to go on.")
            if request.step and request.step.kind == "leave":
                self._tabs.close(request.tab)
                return {}
            notice = self._take(request.step, request.tab) if request.step else ""
            views = Views(self.sitting, self._tabs, request.tab)
            view = self._view(views, request.view) if request.view else None
            self._tabs.hold(request.tab, request.holds if view is None else _asked_about(view))
            return {"overview": views.overview(), "view": view, "notice": notice}

    def counts(self) -> Json:
        """Those of the run that Finish would write after so many `steps`."""
        with self._stepping:
            steps = len(self.sitting.journal.steps)
            draft = self.sitting.draft
        with self._fitting:
            if draft is self.sitting.draft:
                self.folder.write_table(self.sitting, draft)
            return {"steps": steps} | progress.counts(draft, self.sitting.run.record.target.images)

    def close(self) -> None:
        """Write the run, and take no further step."""
        with self._stepping:
            self._finish()

    def _finish(self) -> None:
        with self._fitting:
            self.folder.save(self.sitting)
        self.finished.set()

    def _take(self, action: Action, tab: str) -> str:
        """Returns what the user should know about it."""
        sitting = self.sitting
        sample = RANDOM if action.in_audit else ""
        asked = Step(ANSWER, action.images, sample=sample, taken_out=action.taken_out, covers=action.covers, tab=tab)
        match action.kind:
            case "answer":
                return sitting.answer(asked, action.name, action.is_new, action.replaces)
            case "skip":
                sitting.skip(asked)
            case "add":
                sitting.add(action.name, tab)
            case "rename":
                sitting.rename(action.old, action.name, tab)
            case "audit":
                sitting.start_audit(tab)
            case "stop":
                sitting.stop_audit(tab)
                return "" if sitting.draft.audited else "The audit has no result, because it has no answer."
            case "undo" | "redo":
                sitting.undo(action.step, tab, redo=action.kind == "redo")
            case "finish":
                self._finish()
        return ""

    def _view(self, views: Views, view: View) -> Json:
        if self.finished.is_set():
            written = self.folder.has_run()
            return {"kind": "finished", "run": shlex.quote(str(self.folder.out)) if written else None}
        if view.image in self.sitting.images.rows:
            return views.question(view.image)
        match view.name:
            case "audit":
                return views.audit()
            case "questions" | "grids":
                return views.task(view.name == "grids", view.of_class, view.page)
            case "answers":
                return views.answers(view.of_class, view.page)
            case "history":
                return views.history(view.page)
        return {"kind": view.name}


def _asked_about(view: Json) -> list[str]:
    if view["kind"] not in ("question", "grid"):
        return []
    return [*(image["id"] for image in view["images"]), *view.get("covers", ())]
