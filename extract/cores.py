"""How many of the machine's cores are this job's, and processes that use them."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import joblib
from joblib.externals.loky import ProcessPoolExecutor


def usable_cores() -> int:
    """joblib reads the process's affinity and a container's quota. Slurm need enforce neither."""
    given = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(joblib.cpu_count(), int(given))) if given.isdigit() else joblib.cpu_count()


@contextmanager
def process_pool(processes: int, environment: Mapping[str, str]) -> Iterator[ProcessPoolExecutor]:
    """They end with this process, however that ends. Unlike multiprocessing, loky does not run the user's script."""
    pool = ProcessPoolExecutor(processes, initializer=_serve, initargs=(os.getpid(),), env=dict(environment))
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end if that is killed. Otherwise this process would wait for it for ever."""

    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_the_parent, daemon=True).start()
