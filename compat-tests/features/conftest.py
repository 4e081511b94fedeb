import contextlib
import hmac
import socket
import subprocess

import minio
import pytest
from runner.broker import HOST, Geminga, free_ports
from runner.cluster import Cluster
from runner.commands import CACHE
from runner.credentials import jwt

from support import BINARY, Site, eventually

KEY = b"thirty-two bytes for tests alone"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as own:
        yield own


@pytest.fixture
def token():
    sign = lambda data: hmac.digest(KEY, data, "sha256")  # noqa: E731
    return lambda role: jwt({"alg": "HS256"}, {"sub": role}, sign)


@pytest.fixture
def start(tmp_path, stack, token):
    """Starts a broker, or three on ZooKeeper. A secure one is used as its super user."""

    def run(settings=None, cluster=False, secure=False):
        settings = {key: str(value) for key, value in (settings or {}).items()}
        if secure:
            (tmp_path / "key").write_bytes(KEY)
            provider = "org.apache.pulsar.broker.authentication.AuthenticationProviderToken"
            settings |= {"authenticationEnabled": "true", "authenticationProviders": provider}
            settings |= {"authorizationEnabled": "true", "superUserRoles": "admin"}
            settings["tokenSecretKey"] = (tmp_path / "key").as_uri()
        process = (
            Cluster(BINARY, tmp_path, settings)
            if cluster
            else Geminga(BINARY, tmp_path, 1, settings)
        )
        stack.callback(lambda: print(process.log.read_text()[-5000:]))
        stack.callback(process.kill)
        if secure:
            process.administer_with(token("admin"))
        process.start()
        return Site(process, stack, token("admin") if secure else None)

    return run


class Server:
    def __init__(self, command, port, env=None):
        self._command, self._port, self._env = command, port, env
        self.process = None

    def start(self):
        self.process = subprocess.Popen(self._command, env=self._env, stdout=subprocess.DEVNULL)
        eventually(self._listens, f"{self._command[0]} to start")

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def serve(stack):
    def run(command, port, env=None):
        server = Server(command, port, env)
        stack.callback(server.stop)
        server.start()
        return server

    return run


@pytest.fixture
def s3(tmp_path, serve):
    """MinIO, with the bucket `cold` and the settings that lead to it."""
    port, console = free_ports(2)
    keys = ("tester", "a secret for tests")
    env = {"MINIO_ROOT_USER": keys[0], "MINIO_ROOT_PASSWORD": keys[1], "HOME": str(tmp_path)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [CACHE / "servers/bin/minio", "server", "--quiet", tmp_path / "s3"]
    command += ["--address", f"{HOST}:{port}", "--console-address", f"{HOST}:{console}"]
    server = serve(command, port, env)
    server.keys, server.url = keys, f"http://{HOST}:{port}"
    server.api = minio.Minio(f"{HOST}:{port}", *keys, secure=False, region="us-east-1")
    # Asked too early, it tells its client to come back in a minute.
    probe = ["curl", "--silent", "--fail", "--noproxy", "*", f"{server.url}/minio/health/cluster"]
    eventually(lambda: subprocess.call(probe) == 0, "MinIO to be ready")
    server.api.make_bucket("cold")
    listed = lambda: server.api.list_objects("cold", recursive=True)  # noqa: E731
    server.names = lambda: sorted(it.object_name for it in listed())
    server.settings = {
        "managedLedgerOffloadDriver": "aws-s3",
        "s3ManagedLedgerOffloadBucket": "cold",
        "s3ManagedLedgerOffloadRegion": "us-east-1",
        "s3ManagedLedgerOffloadServiceEndpoint": server.url,
        "s3ManagedLedgerOffloadCredentialId": keys[0],
        "s3ManagedLedgerOffloadCredentialSecret": keys[1],
    }
    return server
