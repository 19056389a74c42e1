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
    """The cores that this job may use.

    joblib reads the process's affinity and a container's quota, but Slurm need not enforce its limit by either.
    """
    cores = joblib.cpu_count()
    from_slurm = os.environ.get("SLURM_CPUS_PER_TASK", "")
    if from_slurm.isdigit():
        return max(1, min(cores, int(from_slurm)))
    return cores


@contextmanager
def process_pool(processes: int, environment: Mapping[str, str]) -> Iterator[ProcessPoolExecutor]:
    """A pool whose processes end with this one, however that ends.

    It is loky's, because multiprocessing would run the user's script again in each process.
    """
    pool = ProcessPoolExecutor(processes, initializer=_start_worker, initargs=(os.getpid(),), env=dict(environment))
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end if that is killed. Otherwise this process would wait for it for ever."""

    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_the_parent, daemon=True).start()
