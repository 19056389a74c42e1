from contextlib import ExitStack

import pytest
from label_server import Server, Tab


@pytest.fixture
def open_page():
    """Gives a function that starts a server on a run, and opens a tab on it."""
    with ExitStack() as servers:

        def opened(run, out="second", root=None):
            server = Server(getattr(run, "path", run), out, root)
            servers.callback(server.close)
            return Tab(server)

        yield opened
