"""Opening whatever unida has stored."""

from pathlib import Path

from ..domains.feature_store import FeatureStore
from ..extract.errors import InputError
from ..extract.stores.store import is_store
from ..sweeps.folder import Sweep, is_sweep
from ..system.run_files import is_run
from .run import Run


def load(path: str | Path) -> Run | FeatureStore | Sweep:
    """Open a run folder, a feature store or a sweep folder."""
    path = Path(path).expanduser()
    if is_store(path):
        return FeatureStore(path)
    if is_sweep(path):
        return Sweep(path)
    if is_run(path):
        return Run(path)
    raise InputError(f"{path} is not a store, a run or a sweep. Give the `out=` of an earlier command.")
