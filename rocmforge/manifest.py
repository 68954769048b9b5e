"""The manifest: a Plan and what came out of it."""

import os
from pathlib import Path
from typing import Any

import msgspec

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.plan import Plan, Sha256, Value

FORMAT = 1
MAX_BYTES = 64 << 20
LOCATION = "bin/manifest.json"


class CodeObject(Value, frozen=True):
    """The GPU code of one source file for one target."""

    source: str
    gfx: str
    sha256: Sha256


class Output(Value, frozen=True, omit_defaults=True):
    """A file, or a link, whose `sha256` and `size` are those of its target's name."""

    path: str
    sha256: Sha256
    size: int
    mode: str | None = None
    link: str | None = None
    gfx: tuple[str, ...] = ()
    code_objects: tuple[CodeObject, ...] = ()


class Manifest(Value, frozen=True):
    format: int
    id: Sha256
    recipe: str
    plan: Plan
    outputs: tuple[Output, ...]
    observed: dict[str, Any]


class _Header(msgspec.Struct):
    format: int


def describe(folder: Path, path: Path) -> Output:
    name = str(path.relative_to(folder))
    if path.is_symlink():
        target = os.readlink(path)
        return Output(name, files.sha256(os.fsencode(target)), len(target), link=target)
    status = path.stat()
    return Output(name, files.file_sha256(path), status.st_size, f"{status.st_mode & 0o7777:o}")


def read(path: Path) -> Manifest:
    data = files.read_limited(path, MAX_BYTES).removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(data, type=_Header).format
        if version > FORMAT:
            raise InputError(f"this manifest has format {version}, newer than {FORMAT}", "upgrade rocmforge", str(path))
        manifest = msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"not a manifest: {error}", "use a whole, unedited bin/manifest.json", str(path)) from error
    if manifest.id != manifest.plan.id:
        raise InputError("the manifest's id does not match its plan", "get an unedited copy", str(path))
    return manifest


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Manifest)}
