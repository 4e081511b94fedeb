"""Keys, certificates, tokens and passwords, made anew for each run in a folder that tests read."""

import base64
import hmac
import json
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

from .commands import require

ADMIN_ROLE = "admin"
AUDIENCE = "broker"


def generate(folder: Path) -> None:
    """`forged.*` claim a real role, but nothing that the broker trusts has signed them."""
    _certificate(folder, "ca", "ca", None, "basicConstraints=critical,CA:TRUE")
    leaf = "basicConstraints=critical,CA:FALSE"
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    _certificate(folder, "broker", "localhost", "ca", leaf, names)
    _certificate(folder, "client", "certificate-user", "ca", leaf)
    _certificate(folder, "forged", "certificate-user", None, leaf)

    # The clients' message encryption reads only PKCS #1 private keys.
    require(["openssl", "genrsa", "-traditional", "-out", "message.key", "2048"], folder)
    require(["openssl", "rsa", "-in", "message.key", "-pubout", "-out", "message.pub"], folder)

    key, password = secrets.token_bytes(32), secrets.token_hex(8)
    (folder / "token.key").write_bytes(key)
    texts = {
        "admin.token": _token(key, ADMIN_ROLE),
        "client.token": _token(key, "token-user"),
        "forged.token": _token(secrets.token_bytes(32), "token-user"),
        "password": password,
        "htpasswd": "basic-user:" + require(["openssl", "passwd", "-apr1", password], folder),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def secure_settings(folder: Path, issuer_url: str) -> dict[str, str]:
    package = "org.apache.pulsar.broker.authentication"
    providers = [f"{package}.AuthenticationProvider{way}" for way in ("Token", "Tls", "Basic")]
    providers.append(f"{package}.oidc.AuthenticationProviderOpenID")
    return {
        "tlsCertificateFilePath": str(folder / "broker.pem"),
        "tlsKeyFilePath": str(folder / "broker.key"),
        "tlsTrustCertsFilePath": str(folder / "ca.pem"),
        "authenticationEnabled": "true",
        "authenticationProviders": ",".join(providers),
        "openIDAllowedTokenIssuers": issuer_url,
        "openIDAllowedAudiences": AUDIENCE,
        "openIDRequireIssuersUseHttps": "false",
        "tokenSecretKey": (folder / "token.key").as_uri(),
        "basicAuthConf": str(folder / "htpasswd"),
        "anonymousUserRole": "anonymous",
        "authorizationEnabled": "true",
        "superUserRoles": ADMIN_ROLE,
    }


def _certificate(folder: Path, name: str, role: str, issuer: str | None, *extensions: str) -> None:
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "2"]
    command += ["-subj", f"/CN={role}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if issuer:
        command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
    for extension in extensions:
        command += ["-addext", extension]
    require(command, folder)


def _token(key: bytes, role: str) -> str:
    return jwt({"alg": "HS256"}, {"sub": role}, lambda data: hmac.digest(key, data, "sha256"))


def jwt(
    header: Mapping[str, object], claims: Mapping[str, object], sign: Callable[[bytes], bytes]
) -> str:
    signed = ".".join(base64url(json.dumps(part).encode()) for part in (header, claims))
    return f"{signed}.{base64url(sign(signed.encode()))}"


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
