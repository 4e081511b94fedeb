"""Finds a function's code in its package, and the codecs that its config names."""

from __future__ import annotations

import importlib
import subprocess
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pulsar
from pulsar.functions import serde

MAX_UNPACKED_BYTES = 2 << 30


class SetupError(Exception):
    """The function cannot run, for a reason that its owner can mend."""


def unpack(package: Path) -> None:
    """Puts the code, and the wheels in its `deps` folder, on the path."""
    roots = [package.parent]
    if package.suffix == ".zip":
        with zipfile.ZipFile(package) as archive:
            if sum(it.file_size for it in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise SetupError(f"the archive unpacks to over {MAX_UNPACKED_BYTES} bytes")
            # It drops `..` and a leading slash from names, and makes no links.
            archive.extractall(package.parent)
        roots += [*package.parent.glob("src"), *package.parent.glob("*/src")]
        dependencies = [*package.parent.glob("deps/*"), *package.parent.glob("*/deps/*")]
        if dependencies:
            install = ["install", "--quiet", "--no-index", "--no-deps", "--target", "dependencies"]
            subprocess.run([sys.executable, "-m", "pip", *install, *dependencies], check=True)
            roots.append(Path("dependencies"))
    sys.path[:0] = [str(it.resolve()) for it in roots]
    # Pulsar's own runner has it under this name.
    sys.modules.setdefault("serde", serde)


def find(name: str) -> Any:
    """A module, or something in one."""
    module, _, member = name.rpartition(".")
    try:
        if module and hasattr(parent := importlib.import_module(module), member):
            return getattr(parent, member)
        return importlib.import_module(name)
    except ImportError as error:
        raise SetupError(f"cannot load {name}: {error}") from error


def load_function(name: str) -> Callable[[Any, Any], Any]:
    found = find(name)
    if isinstance(found, type):
        process: Callable[[Any, Any], Any] = found().process
        return process
    plain = getattr(found, "process", found)
    if not callable(plain):
        raise SetupError(f"{name} has no `process`")
    return lambda value, _context: plain(value)


@dataclass
class Codec:
    """Either the client's schema does the work, or a SerDe beside a schema of bytes."""

    schema: Any
    serde: Any = None

    def decode(self, message: Any) -> Any:
        return self.serde.deserialize(message.data()) if self.serde else message.value()

    def encode(self, value: Any) -> Any:
        return self.serde.serialize(value) if self.serde else value


def codec(serde_name: str | None, schema: str | None = None, record: str | None = None) -> Codec:
    schemas, kind = pulsar.schema, (schema or "").lower()
    if serde_name or kind in ("", "none"):
        return Codec(
            schemas.BytesSchema(), find(serde_name)() if serde_name else serde.IdentitySerDe()
        )
    if kind in ("string", "bytes"):
        return Codec(schemas.StringSchema() if kind == "string" else schemas.BytesSchema())
    if kind not in ("json", "avro"):
        return Codec(find(schema or "")())
    if not record:
        raise SetupError(
            f"the schema type {schema} needs inputTypeClassName or outputTypeClassName"
        )
    return Codec((schemas.JsonSchema if kind == "json" else schemas.AvroSchema)(find(record)))
