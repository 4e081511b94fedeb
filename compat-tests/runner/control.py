"""Lets tests restart the broker: POST /restart/SIGTERM or /restart/SIGKILL on a loopback port.
A cluster also takes the names of its faults there.

The answer comes when the broker is ready again: 200, or 500 with what went wrong.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from .broker import HOST, Broker
from .commands import RunnerError

PREFIX = "/restart/"


@contextmanager
def control(broker: Broker) -> Iterator[str]:
    """Serves one request at a time, and yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            try:
                broker.upset(self.path.removeprefix(PREFIX))
            except RunnerError as error:
                self.answer(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
            else:
                self.answer(HTTPStatus.OK, "")

        def answer(self, status: HTTPStatus, text: str) -> None:
            body = text.encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Keeps successful requests out of the report."""

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
