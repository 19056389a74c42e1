"""Where images are decoded while a GPU waits for them: in this process, or in one for each core."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ..backbones.preprocessing import Preprocessing
from ..errors import InputError
from .views import Decoded, Request, decode_views

Decoder = Callable[[Sequence[Request], Sequence[Preprocessing]], list[Decoded]]
WORTH_PROCESSES = 1000  # Images. Threads decode these in about a second.
_USEFUL_THREADS = 4  # They take turns in Python between Pillow's calls, and more only wait for each other.


@contextmanager
def decoder_for(first: Sequence[Request], cores: int) -> Iterator[Decoder]:
    """A function for several threads to call. `first` are the job's first requests, up to WORTH_PROCESSES."""
    if not _suits_processes(first, cores):
        yield decode_views
        return
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}
    # Unlike multiprocessing, loky does not run the user's script again.
    with ProcessPoolExecutor(cores, initializer=_serve, initargs=(os.getpid(),), env=one_thread) as pool:
        try:
            yield lambda requests, parts: pool.submit(decode_views, requests, parts).result()
        except BrokenProcessPool:
            raise InputError(
                "A process that decodes images was killed, probably for lack of memory. Free some, and run the "
                "command again; finished work is kept."
            ) from None


def _suits_processes(first: Sequence[Request], cores: int) -> bool:
    if len(first) < WORTH_PROCESSES or cores <= _USEFUL_THREADS:
        return False
    if multiprocessing.current_process().daemon:  # It may not start any.
        return False
    return first[0].path.is_file()  # Each process would have to unpack an archive for itself.


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end if that is killed. Otherwise this process would wait for it for ever."""

    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_the_parent, daemon=True).start()
