"""Where images are decoded while a GPU waits for them: in this process, or in one for each core."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ..backbones.preprocessing import Preprocessing
from ..errors import InputError
from .views import Decoded, Request, decode_views

Decoder = Callable[[Sequence[Request], Sequence[Preprocessing]], list[Decoded]]
WORTH_PROCESSES = 1000  # Images. Threads decode these in about a second.
_USEFUL_THREADS = 4  # They take turns in Python between Pillow's calls, and more only wait for each other.
_IDLE_SECONDS = 30  # After these a process ends, so that none outlives a killed command for long.


@contextmanager
def decoder_for(first: Sequence[Request], cores: int) -> Iterator[Decoder]:
    """A function for several threads to call. `first` are the job's first requests, up to WORTH_PROCESSES."""
    if not _suits_processes(first, cores):
        yield decode_views
        return
    leave_ctrl_c_to_us = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}
    # Unlike multiprocessing, loky does not run the user's script again.
    with ProcessPoolExecutor(cores, timeout=_IDLE_SECONDS, initializer=leave_ctrl_c_to_us, env=one_thread) as pool:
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
