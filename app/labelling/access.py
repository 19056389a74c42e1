"""Who may use the page: whoever has the token in the address that was printed."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Access:
    """The secrets that let a request in.

    Other users of a machine can read a browser's command line. So a browser that unida opens gets a `ticket`, which
    works only once, and is exchanged for the `token`.
    """

    token: str
    ticket: str = field(default_factory=secrets.token_urlsafe)

    @classmethod
    def kept_in(cls, file: Path) -> "Access":
        """Use the token in a file that only its owner can read, and make the file if there is none.

        Another user's file is not trusted. The token then lasts only as long as this process.
        """
        fresh = secrets.token_hex(24)
        if os.name == "posix" and file.exists() and file.lstat().st_uid != os.getuid():
            return cls(fresh)
        with open(file, "a+", opener=_for_its_owner_alone) as opened:
            is_empty = opened.tell() == 0
            if is_empty:
                opened.write(fresh)
            opened.seek(0)
            return cls(opened.read())

    def lets_in(self, token: str) -> bool:
        return _same(token, self.token)

    def redeems(self, ticket: str) -> bool:
        if not _same(ticket, self.ticket):
            return False
        self.ticket = secrets.token_urlsafe()
        return True


def _for_its_owner_alone(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
