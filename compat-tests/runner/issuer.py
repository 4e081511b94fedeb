"""An OpenID Connect issuer on loopback, with the client-credentials grant.

It writes two key files for the clients. `oauth2.json` gets tokens for the broker.
`oauth2-stray.json` gets tokens for the same role that are as well signed, but for another audience.
"""

import json
import secrets
import subprocess
import threading
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from .broker import HOST
from .commands import require
from .credentials import AUDIENCE, base64url, jwt

ROLE = "oauth2-user"
KEY_ID = "only"
LIFETIME_SECONDS = 3600
AUDIENCES = {"oauth2": AUDIENCE, "oauth2-stray": "another-service"}


@contextmanager
def issuer(folder: Path) -> Iterator[str]:
    """Yields the issuer's URL."""
    require(["openssl", "genrsa", "-out", "issuer.key", "2048"], folder)
    modulus = require(["openssl", "rsa", "-in", "issuer.key", "-noout", "-modulus"], folder)
    public = {"n": base64url(bytes.fromhex(modulus.partition("=")[2])), "e": "AQAB"}
    keys = {"keys": [{"kty": "RSA", "alg": "RS256", "use": "sig", "kid": KEY_ID, **public}]}
    secret = secrets.token_hex(16)

    def sign(data: bytes) -> bytes:
        command = ["openssl", "dgst", "-sha256", "-sign", "issuer.key"]
        return subprocess.check_output(command, input=data, cwd=folder)

    def grant(client: str) -> dict[str, object]:
        now = int(time.time())
        claims = {"iss": url, "sub": ROLE, "aud": AUDIENCES[client]}
        times = {"iat": now, "nbf": now, "exp": now + LIFETIME_SECONDS}
        token = jwt({"alg": "RS256", "kid": KEY_ID}, {**claims, **times}, sign)
        return {"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME_SECONDS}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            metadata = {"issuer": url, "token_endpoint": f"{url}/token", "jwks_uri": f"{url}/keys"}
            pages: dict[str, object] = {
                "/.well-known/openid-configuration": metadata,
                "/keys": keys,
            }
            page = pages.get(self.path)
            self.answer(HTTPStatus.OK if page else HTTPStatus.NOT_FOUND, page)

        def do_POST(self) -> None:
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            client, given = form.get("client_id", ""), form.get("client_secret")
            if basic := self.headers.get("Authorization"):
                client, _, given = b64decode(basic.split()[-1]).decode().partition(":")
            if client in AUDIENCES and given == secret:
                self.answer(HTTPStatus.OK, grant(client))
            else:
                self.answer(HTTPStatus.UNAUTHORIZED, {"error": "invalid_client"})

        def answer(self, status: HTTPStatus, value: object) -> None:
            body = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Keeps successful requests out of the report."""

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        url = f"http://{HOST}:{server.server_port}"
        for client in AUDIENCES:
            fields = {"client_id": client, "client_secret": secret, "issuer_url": url}
            text = json.dumps({"type": "client_credentials", **fields})
            (folder / f"{client}.json").write_text(text, encoding="utf-8")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()
