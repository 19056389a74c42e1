"""One sitting, from opening the page to the new run."""

import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from ..extract.errors import InputError, counted, log
from ..fitting.parent import Parent
from ..pages.serving import listening, server_for
from .access import Access
from .desk import Desk
from .saving import SittingFolder
from .server import HOST, page_server
from .sitting import Sitting

USUAL_PORT = 8640


def label(parent: Parent, out: Path, port: int | None, browser: bool) -> bool:
    """Serve the page until its button or Ctrl-C ends the sitting. Returns whether there is a new run."""
    folder = SittingFolder(out)
    SittingFolder(parent.run.path).warn_of_unwritten_steps()
    with folder.claimed(parent.run) as journal, _listening(port) as listener:
        desk = Desk(Sitting(parent, journal, folder.answers()), folder)
        with suppress(KeyboardInterrupt):
            serve(desk, listener, browser)
        if folder.is_behind(desk.sitting):
            log.info("Writing %s. Your answers are safe if you stop this too.", out)
        desk.close()
        return folder.has_run()


def _listening(port: int | None) -> socket.socket:
    """The usual port lets an open page find its server again after a restart."""
    if port is None:
        with suppress(InputError):
            return listening(HOST, USUAL_PORT)
    return listening(HOST, port or 0)


def serve(desk: Desk, listener: socket.socket, browser: bool) -> None:
    access = Access.kept_in(desk.folder.beside("token"))
    server = server_for(page_server(desk, access))
    # In a thread of its own, because a notebook's main thread has an event loop already.
    serving = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    serving.start()
    try:
        address = f"http://{HOST}:{listener.getsockname()[1]}/"
        print(f"{address}?token={access.token}", flush=True)
        answers = len(desk.sitting.answers)
        going_on = f"Going on from your {counted(answers, 'answer')}. " if answers else ""
        log.info("%sLabel at that address. Press Finish there, or Ctrl-C here, to write %s.", going_on, desk.folder.out)
        if browser:  # A browser that runs in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[f"{address}?ticket={access.ticket}"], daemon=True).start()
        while serving.is_alive() and not desk.finished.wait(0.5):  # On Windows, Ctrl-C does not end a wait.
            pass
    finally:
        server.should_exit = True
        serving.join()
