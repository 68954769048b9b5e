"""A folder with a command for each of a build's binaries, which starts it as `run` does."""

import os
import shlex
import sys
from pathlib import Path

import msgspec

from rocmforge import files
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.runtime import launch
from rocmforge.store.builds import Build, Store
from rocmforge.wording import abbrev

RECORD = ".target.json"


class Target(msgspec.Struct, frozen=True):
    home: tuple[str, str, str]
    id: str
    env: dict[str, str]
    name: str | None = None  # the recipe whose newest good build is started instead

    def build(self, home: Home) -> Build:
        store = Store(home)
        if self.name and (named := store.named(self.name)):
            return named
        if found := store.get(self.id):
            return found.with_env(self.env)
        raise WorkError(f"build {abbrev(self.id)} was removed", "pick another with `rocmforge use` or `export`")


def target(folder: Path) -> Target:
    try:
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=Target)
    except FileNotFoundError as error:
        raise WorkError(f"{folder} was removed", "run `rocmforge use` or `export` again") from error


def write(home: Home, folder: Path, build: Build, name: str | None = None) -> Path:
    """Each file is replaced in one step, so a folder can be written again while it is used."""
    record = Target((str(home.data), str(home.cache), str(home.config)), Store(home).id_of(build), build.env, name)
    files.write_atomic(folder / RECORD, files.pretty_json(record))
    for program in launch.programs(build):
        # -P keeps the current folder's files from being imported.
        argv = [sys.executable, "-P", "-m", "rocmforge.deploy.start", str(folder), program]
        files.write_atomic(folder / program, os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'), mode=0o755)
    return folder
