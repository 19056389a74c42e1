"""How many of the machine's cores are this job's."""

import os

import joblib


def usable_cores() -> int:
    """joblib reads the process's affinity and a container's quota. Slurm need enforce neither."""
    given = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(joblib.cpu_count(), int(given))) if given.isdigit() else joblib.cpu_count()
