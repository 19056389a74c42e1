"""The `unida` command. Each subcommand parses, calls the Python API and prints. None imports torch until it runs."""

import errno
import gc
import logging
from typing import Any

import click

from ..extract.errors import InputError, log
from ..heads.core.errors import OUT_OF_GPU_MEMORY, MethodError
from ..system.notes import as_flags
from ..system.version import __version__
from . import after_a_run, stores, training

_OUT_OF_MEMORY = "Out of memory. Free some, or ask for more; finished work is kept."
_INTERRUPTED = 130  # The status that a shell gives after Ctrl-C: 128 + SIGINT.
_FIXES = {
    errno.ENOSPC: "Free some space and run the command again; finished work is kept.",
    errno.EDQUOT: "Free some space and run the command again; finished work is kept.",
    errno.EFBIG: "Use a disk that takes larger files; finished work is kept.",
    errno.EACCES: "Check its permissions, or choose another place (--out, or UNIDA_CACHE for the cache).",
    errno.EROFS: "Choose a place that can be written (--out, or UNIDA_CACHE for the cache).",
}


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + as_flags(record.getMessage()), err=True)


class _Commands(click.Group):
    """Shows the log on stderr, and gives a message in place of a traceback where the user can mend the cause."""

    def invoke(self, ctx: click.Context) -> Any:
        handler = _ToStderr()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nStopped. Finished work is kept: run the same command to go on.", err=True)
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            message = _message_for(error)
            if message is None:
                raise
            raise click.ClickException(message) from None
        finally:
            log.removeHandler(handler)


def _message_for(error: Exception) -> str | None:
    """The error's cause and fix, or None if it is not the user's to mend."""
    if isinstance(error, InputError | MethodError):
        return as_flags(str(error))
    if isinstance(error, MemoryError):
        return _OUT_OF_MEMORY
    if isinstance(error, RuntimeError):
        if "can't allocate memory" in str(error) or "bad_alloc" in str(error):  # torch's words on the CPU.
            return _OUT_OF_MEMORY
        if type(error).__name__ == "OutOfMemoryError":  # torch's, which is not imported until a command needs it.
            return as_flags(OUT_OF_GPU_MEMORY)
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):  # click ends quietly on a closed pipe.
        where = f"{error.filename}: " if error.filename else ""
        fix = _FIXES.get(error.errno or 0, "Check the path.")
        return f"{where}{error.strerror or error}. {fix}"
    return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="unida")
def main() -> None:
    """Label a new domain's images with a source domain's classes, and group those that fit none.

    A DOMAIN is a folder or an archive of images, a list, a labelling tool's export or a feature store.
    Start with `unida demo`.
    """
    gc.set_threshold(100_000)  # Importing torch makes millions of objects, and collecting among them is wasted.


for _command in (*stores.COMMANDS, *training.COMMANDS, *after_a_run.COMMANDS):
    main.add_command(_command)
