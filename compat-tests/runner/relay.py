"""A second way to the broker, as a NAT would give, for it to advertise as another listener.

The broker sees relayed clients come from SOURCE, which is how a test knows the way they took.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from .broker import HOST

SOURCE = "127.0.0.2"


@contextmanager
def relay(broker_port: int) -> Iterator[int]:
    """Yields the relay's port."""

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            target = HOST, broker_port
            with suppress(OSError), socket.create_connection(target, None, (SOURCE, 0)) as broker:
                threading.Thread(target=_copy, args=(broker, self.request), daemon=True).start()
                _copy(self.request, broker)

    with ThreadingTCPServer((HOST, 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
