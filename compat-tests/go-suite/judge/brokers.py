"""The brokers as the module's scripts start them: its standalone.conf, its tenants and grants."""

import http.client
import json
from http import HTTPStatus
from pathlib import Path

from runner.broker import HOST, Geminga, Pulsar
from runner.commands import SUITE, Command, RunnerError

from .module import Module

WEB_PORT = 8080
CLUSTERS = ["standalone"]
ACTIONS = ["produce", "consume"]
SET_UP = (
    ("POST", "tenants/public", {"adminRoles": ["anonymous"], "allowedClusters": CLUSTERS}),
    ("POST", "namespaces/public/default/permissions/anonymous", ACTIONS),
    ("PUT", "tenants/private", {"adminRoles": [], "allowedClusters": CLUSTERS}),
    ("PUT", "namespaces/private/auth", {"replication_clusters": CLUSTERS}),
    ("POST", "namespaces/private/auth/permissions/token-principal", ACTIONS),
)


def set_up(module: Module) -> None:
    for method, route, body in SET_UP:
        status, text = _admin(module, method, route, json.dumps(body))
        if status != HTTPStatus.NO_CONTENT:
            raise RunnerError(f"set-up: {method} /admin/v2/{route} gave {status}: {text}")


def _admin(module: Module, method: str, route: str, body: str = "") -> tuple[int | None, str]:
    """The status and the body, or None and why there was no answer."""
    headers = {"Authorization": f"Bearer {module.admin_token}", "Content-Type": "application/json"}
    connection = http.client.HTTPConnection(HOST, WEB_PORT, timeout=60)
    try:
        connection.request(method, f"/admin/v2/{route}", body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return None, str(error)
    finally:
        connection.close()


def _has_default_namespace(module: Module) -> bool:
    return _admin(module, "GET", "namespaces/public/default/permissions")[0] == HTTPStatus.OK


class SuiteGeminga(Geminga):
    def __init__(self, binary: Path, folder: Path, module: Module) -> None:
        super().__init__(binary, folder, 1, {})
        self._module = module
        # In place of the runner's free ports. Geminga is no client of itself, so it never opens
        # the files of Pulsar's internal client.
        settings = module.settings().items()
        self._settings = {k: value for k, value in settings if not k.startswith("brokerClient")}

    def _command(self) -> Command:
        return [*super()._command(), "--config", self._module.conf]

    def _is_ready(self) -> bool:
        return _has_default_namespace(self._module)


class SuitePulsar(Pulsar):
    def __init__(self, folder: Path, module: Module) -> None:
        super().__init__(folder, 1, {})
        self._module = module
        # Later lines win, so ours add only what the module leaves open, such as the bookie's.
        files = SUITE / "pulsar" / "standalone.conf", module.conf
        parts = [file.read_text(encoding="utf-8") for file in files]
        parts += [f"{key}={value}" for key, value in module.settings().items()]
        (folder / "standalone.conf").write_text("\n".join(parts), encoding="utf-8")

    def _is_ready(self) -> bool:
        return _has_default_namespace(self._module)
