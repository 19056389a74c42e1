"""The command from start to end: opening the page, serving it, and writing the new run."""

import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from ..extract.errors import InputError, counted, log
from ..fitting.parent import Parent
from ..pages.serving import listening, server_for
from .access import Access
from .controller import Controller
from .saving import OutputFolder
from .server import HOST, page_server
from .state import LabellingState

USUAL_PORT = 8640  # A fixed port lets an open page find its server again after a restart.


def label(parent: Parent, out: Path, port: int | None, browser: bool) -> bool:
    """Serve the page until Finish or Ctrl-C is pressed, and give whether there is a new run."""
    folder = OutputFolder(out)
    OutputFolder(parent.run.path).warn_of_unwritten_steps()
    with folder.claimed(parent.run) as journal, _listening(port) as listener:
        state = LabellingState(parent, journal, folder.answers())
        controller = Controller(state, folder)
        with suppress(KeyboardInterrupt):
            serve(controller, listener, browser)
        if folder.is_behind(state):
            log.info("Writing %s. Your answers are safe if you stop this too.", out)
        controller.close()
        return folder.has_run()


def _listening(port: int | None) -> socket.socket:
    """Listen on the port that was asked for, or else on the usual one, or else on any that is free."""
    if port is not None:
        return listening(HOST, port)
    with suppress(InputError):
        return listening(HOST, USUAL_PORT)
    return listening(HOST, 0)


def serve(controller: Controller, listener: socket.socket, browser: bool) -> None:
    access = Access.kept_in(controller.folder.hidden_file("token"))
    server = server_for(page_server(controller, access))
    # The server gets a thread of its own, because a notebook's main thread has an event loop already.
    serving = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    serving.start()
    try:
        _, port = listener.getsockname()
        address = f"http://{HOST}:{port}/"
        print(f"{address}?token={access.token}", flush=True)
        _say_what_to_do(controller)
        if browser:  # This needs a thread too, since a browser that runs in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[f"{address}?ticket={access.ticket}"], daemon=True).start()
        while serving.is_alive() and not controller.finished.is_set():
            controller.finished.wait(0.5)  # On Windows, Ctrl-C does not end a wait.
    finally:
        server.should_exit = True
        serving.join()


def _say_what_to_do(controller: Controller) -> None:
    answers = len(controller.state.answers)
    going_on = f"Going on from your {counted(answers, 'answer')}. " if answers else ""
    out = controller.folder.out
    log.info("%sLabel at that address. Press Finish there, or Ctrl-C here, to write %s.", going_on, out)
