"""A loopback address for tests of connection failures."""

import contextlib
import socket


@contextlib.contextmanager
def reserve_closed_address():
    """Yield a HOST:PORT that is bound, so that no other process can use it, but is not listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"
