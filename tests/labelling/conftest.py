from contextlib import ExitStack

import pytest
from sittings import Server, Tab


@pytest.fixture
def sit():
    """Gives a function that starts a sitting on a run, and opens a tab on it."""
    with ExitStack() as servers:

        def sitting(run, out="second", root=None):
            server = Server(getattr(run, "path", run), out, root)
            servers.callback(server.close)
            return Tab(server)

        yield sitting
