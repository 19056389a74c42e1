"""Messages name options as Python does, such as `overwrite=True` or `out=`. The command shows them as its flags."""

import re

_OPTION = re.compile(r"`([a-z_]+)=(?:True|'([^'`]*)'|([^`]*))`")


def as_flags(message: str) -> str:
    return _OPTION.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2] or found[3] or ''}".rstrip(), message)
