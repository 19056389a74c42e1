"""The methods, by name. A method added here gets the commands, sweeps and contract tests."""

import difflib

from .auto.head import Auto
from .errors import MethodError
from .head import Head
from .mlnet.heads import MLNet, OVANet, SourceOnly
from .recovery.head import Recovery

METHODS: dict[str, type[Head]] = {head.name: head for head in (Auto, MLNet, OVANet, SourceOnly, Recovery)}


def find_method(name: str) -> type[Head]:
    spelt = str(name).strip().lower().replace("_", "-")
    if spelt not in METHODS:
        nearest = difflib.get_close_matches(spelt, METHODS, 1, 0)[0]
        raise MethodError(f"There is no method '{name}'. The nearest is '{nearest}'. All: {', '.join(METHODS)}.")
    return METHODS[spelt]
