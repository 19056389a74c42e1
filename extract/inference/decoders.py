"""Where images are decoded while a GPU waits for them: in this process, or in one for each core."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from joblib.externals.loky import BrokenProcessPool

from ..backbones.preprocessing import Preprocessing
from ..cores import process_pool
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
    with process_pool(cores, {"OPENBLAS_NUM_THREADS": "1"}) as pool:

        def decode_in_a_process(requests: Sequence[Request], parts: Sequence[Preprocessing]) -> list[Decoded]:
            return pool.submit(decode_views, requests, parts).result()

        try:
            yield decode_in_a_process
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
