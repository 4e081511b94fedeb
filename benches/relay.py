"""A distant network on loopback: a relay that delays, and whose connections share one bandwidth."""

import contextlib
import math
import queue
import socket
import socketserver
import threading
import time
from collections.abc import Iterator

import rig


class Direction:
    def __init__(self, seconds: float, bytes_per_second: float) -> None:
        self._seconds, self._rate = seconds, bytes_per_second
        self._free_at, self._lock = 0.0, threading.Lock()

    def _arrival(self, size: int) -> float:
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic()) + size / self._rate
            return self._free_at + self._seconds

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        """With up to 64 MiB under way."""
        under_way: queue.Queue[tuple[float, bytes]] = queue.Queue(64)

        def deliver() -> None:
            with contextlib.suppress(OSError):
                while (piece := under_way.get())[1]:
                    time.sleep(max(0, piece[0] - time.monotonic()))
                    sink.sendall(piece[1])
                sink.shutdown(socket.SHUT_WR)

        threading.Thread(target=deliver, daemon=True).start()
        with contextlib.suppress(OSError):
            while data := source.recv(rig.MIB):
                under_way.put((self._arrival(len(data)), data))
        under_way.put((0, b""))


@contextlib.contextmanager
def distant(
    url: str, round_trip_seconds: float, bytes_per_second: float = math.inf
) -> Iterator[str]:
    """Gives another URL of the same server."""
    scheme, address = url.split("://")
    host, port = address.split(":")
    there, back = (Direction(round_trip_seconds / 2, bytes_per_second) for _ in range(2))

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((host, int(port))) as far:
                threading.Thread(target=back.carry, args=(far, self.request), daemon=True).start()
                there.carry(self.request, far)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{scheme}://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
