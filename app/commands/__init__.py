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
from . import after_a_run, stage_one, stage_two

_OUT_OF_MEMORY = "Out of memory. Free some, or ask for more; finished work is kept."
_FIXES = {
    errno.ENOSPC: "Free some space and run the command again; finished work is kept.",
    errno.EDQUOT: "Free some space and run the command again; finished work is kept.",
    errno.EFBIG: "Use a disk that takes larger files; finished work is kept.",
    errno.EACCES: "Check its permissions, or choose another place (--out, or UNIDA_CACHE for the cache).",
    errno.EROFS: "Choose a place that can be written (--out, or UNIDA_CACHE for the cache).",
}


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(("Warning: " if record.levelno >= logging.WARNING else "") + as_flags(record.getMessage()), err=True)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        handler = _ToStderr()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except (InputError, MethodError) as error:
            raise click.ClickException(as_flags(str(error))) from None
        except MemoryError:
            raise click.ClickException(_OUT_OF_MEMORY) from None
        except RuntimeError as error:
            if "can't allocate memory" in str(error) or "bad_alloc" in str(error):  # torch's words on the CPU.
                raise click.ClickException(_OUT_OF_MEMORY) from None
            if type(error).__name__ != "OutOfMemoryError":  # torch's, which is not imported until a command needs it.
                raise
            raise click.ClickException(as_flags(OUT_OF_GPU_MEMORY)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            fix = _FIXES.get(error.errno or 0, "Check the path.")
            raise click.ClickException(f"{where}{error.strerror or error}. {fix}") from None
        except KeyboardInterrupt:
            click.echo("\nStopped. Finished work is kept: run the same command to go on.", err=True)
            ctx.exit(130)
        finally:
            log.removeHandler(handler)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="unida")
def main() -> None:
    """Label a new domain's images with a source domain's classes, and group those that fit none.

    A DOMAIN is a folder or an archive of images, a list, a labelling tool's export or a feature store.
    Start with `unida demo`.
    """
    gc.set_threshold(100_000)  # Importing torch makes millions of objects, and collecting among them is wasted.


for _module in (stage_one, stage_two, after_a_run):
    for _command in _module.COMMANDS:
        main.add_command(_command)
