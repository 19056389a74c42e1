"""One sitting, from opening the page to the new run."""

import threading
import webbrowser
from contextlib import suppress

from ..extract.errors import log
from ..fitting.parent import Parent
from .images import Images
from .saving import SittingFolder
from .server import PageServer
from .sitting import Sitting
from .views import Views


def label(parent: Parent, folder: SittingFolder, port: int | None, browser: bool) -> bool:
    """Serve the page until its button or Ctrl-C ends the sitting. Returns whether there is a new run."""
    with folder.claimed(parent.run) as journal, PageServer.on(port) as server:
        sitting = Sitting(parent.run, Images.of(parent), journal)
        server.views = Views(sitting, folder)
        address = f"http://127.0.0.1:{server.server_port}/"
        with suppress(KeyboardInterrupt):
            print(address, flush=True)
            going_on = f"Going on from your {len(sitting.standing.given)} answers. " if journal.steps else ""
            log.info("%sLabel at that address. Press Finish there, or Ctrl-C here, to write %s.", going_on, folder.out)
            if browser:  # A browser that runs in the terminal would not return.
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            server.serve_forever()
        server.lock.acquire()  # For good, so that no step is taken that the run would lack.
        if len(journal.steps) > folder.steps_saved():
            log.info("Writing %s. Your answers are safe if you stop this too.", folder.out)
            folder.save(sitting)
        return bool(journal.steps)
