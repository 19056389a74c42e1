"""Sending restartable work to Slurm, through submitit."""

import math
import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..extract.errors import InputError, log

# What a job asks for unless `slurm=` says otherwise. One that runs out of time is queued again.
_MINUTES = "720"
_CORES = "2"
_CORES_BESIDE_A_GPU = "8"  # A GPU waits for the cores to decode.
_MOST_TIMEOUTS = 20  # After so many, a job is taken to be stuck.
_MAX_JOBS = 1000  # Slurm's default MaxArraySize allows no larger index in an array.


def check_executor(executor: str, jobs: int, slurm: Mapping[str, str] | None) -> str:
    """Refuse options that cannot work, before any work starts. Returns the executor."""
    if executor not in ("local", "slurm"):
        raise InputError(f"There is no executor '{executor}'. Use local or slurm.")
    if executor == "local" and slurm:
        raise InputError("`slurm=` options need `executor='slurm'`. Add that, or leave them out.")
    for name, value in (slurm or {}).items():
        if not re.fullmatch(r"[\w-]+", name):
            raise InputError(f"{name!r} is not an sbatch option's name. Write one such as gres=gpu:1.")
        _require_one_line(str(value))
    if executor == "slurm" and not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError(
            "Slurm's sbatch and srun are not on the PATH. Run this on a login node, or use `executor='local'`."
        )
    if not 1 <= jobs <= _MAX_JOBS:
        raise InputError(f"`jobs=` must be between 1 and {_MAX_JOBS}, not {jobs}.")
    return executor


def asks_for_gpus(slurm: Mapping[str, str] | None) -> bool:
    return any("gpu" in f"{name}={value}".lower() for name, value in (slurm or {}).items())


def ends_the_job(error: Exception) -> bool:
    """Whether Slurm is stopping this job. submitit raises that from a signal handler, in whatever is running."""
    return type(error).__name__ == "UncompletedJobError"


def _minutes(time: str) -> int:
    """A time limit in whole minutes, or 0 for none. sbatch reads M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if time.lower() in ("0", "infinite", "unlimited"):
        return 0
    match = re.fullmatch(r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2})", time)
    if not match:
        raise InputError(f"Slurm's time cannot be '{time}'. Write minutes, or a time such as 12:00:00 or 2-00.")
    parts = [int(part) for part in match["clock"].split(":")]
    starts_with_hours = match["days"] or len(parts) == 3
    units = (3600, 60, 1) if starts_with_hours else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    days = int(match["days"] or 0)
    return days * 24 * 60 + math.ceil(seconds / 60)


def _require_one_line(text: str) -> None:
    """Whatever followed a line break in an #SBATCH line would run as a command."""
    if not text.isprintable():
        raise InputError(f"{text!r} has a line break or another control character, which Slurm cannot take. Remove it.")


class _Requeued:
    """Work that picks up where it stopped, so pre-emption or the time limit only needs to queue it again."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> None:
        self.function(*arguments)

    def checkpoint(self, *arguments: Any) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def run_jobs(
    function: Callable[..., object],
    calls: Sequence[tuple[Any, ...]],
    logs: Path,
    slurm: Mapping[str, str] | None,
    search_path: Sequence[str] = (),
) -> list[str]:
    """Run each call as a job of one array, and wait. Returns the failures' messages.

    `slurm` holds sbatch options, and `search_path` more folders in which the jobs find modules.
    """
    import submitit

    for path in (logs.resolve(), logs.absolute(), Path.cwd(), *search_path):
        _require_one_line(str(path))
    options = _sbatch_options(slurm)
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    # submitit tells a pre-emption from a timeout by the time that it was given itself.
    minutes = _minutes(options.pop("time", _MINUTES))
    setup = _setup_commands(search_path)
    executor.update_parameters(job_name="unida", time=minutes, setup=setup, additional_parameters=options)

    by_parameter = zip(*calls, strict=True)
    try:
        jobs = executor.map_array(_Requeued(function), *by_parameter)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {str(error).strip()}. Check the `slurm=` options.") from None

    log.info("Waiting for %d Slurm jobs. Their logs are in %s.", len(jobs), logs)
    try:
        failed = [job for job in jobs if job.exception() is not None]  # This waits for each job to end.
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
    return [f"Job {job.job_id} failed; see {job.paths.stderr}." for job in failed]


def _sbatch_options(slurm: Mapping[str, str] | None) -> dict[str, str]:
    """The user's options as sbatch spells them, with a default number of cores."""
    options = {name.lstrip("-").replace("_", "-"): str(value) for name, value in (slurm or {}).items()}
    if "cpus-per-gpu" not in options:  # sbatch refuses the two together.
        options.setdefault("cpus-per-task", _CORES_BESIDE_A_GPU if asks_for_gpus(slurm) else _CORES)
    return options


def _setup_commands(search_path: Sequence[str]) -> list[str]:
    """The shell commands that each job runs first."""
    commands = [f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{shlex.quote(folder)}' for folder in search_path]
    # In Slurm 22.05 and 23.02, srun does not take the job's number of cores unless it is told to.
    commands.append('[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"')
    return commands
