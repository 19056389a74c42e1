"""Who may use the page: whoever has the token in the address that was printed."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Access:
    """Other users of a machine can read a browser's command line. So that gets a `ticket`, which works only once."""

    token: str
    ticket: str = field(default_factory=secrets.token_urlsafe)

    @classmethod
    def kept_in(cls, file: Path) -> "Access":
        """Only its owner can read the file. If that is another user, the token is one for this sitting alone."""
        fresh = secrets.token_hex(24)
        if os.name == "posix" and file.exists() and file.lstat().st_uid != os.getuid():
            return cls(fresh)
        with open(file, "a+", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
            if not opened.tell():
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


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
