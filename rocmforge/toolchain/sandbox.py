"""How a program is started in a toolchain: as it is, or behind a bubblewrap prefix."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rocmforge import process
from rocmforge.toolchain.model import Toolchain

WORK = "/build"
_MERGED = ("bin", "lib", "lib32", "lib64", "sbin")
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# The host's files that a root needs to use the network and name users. It has an empty file for each.
HOST_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/passwd", "/etc/group", "/etc/localtime", CERTIFICATES)
# Fixes __DATE__ and archives' time stamps. It is a constant so that it never changes a cache key.
EPOCH = "315532800"


def _root(root: str, *, host_files: bool) -> list[str]:
    argv = ["bwrap", "--die-with-parent", "--ro-bind", f"{root}/usr", "/usr", "--ro-bind", f"{root}/etc", "/etc"]
    for name in _MERGED:
        argv += ["--symlink", f"usr/{name}", f"/{name}"]
    for path in HOST_FILES if host_files else ():
        argv += ["--ro-bind-try", os.path.realpath(path), path]
    return argv


def for_user(root: str) -> list[str]:
    """The root's programs, with the GPU, the network and all of the user's files."""
    argv = _root(root, host_files=True)
    for name in (*sorted(set(os.listdir("/")) - {"usr", "etc", *_MERGED}), "usr/local"):
        path = f"/{name}"
        if os.path.islink(path):
            argv += ["--symlink", os.readlink(path), path]
        elif os.path.isdir(path) and os.access(path, os.X_OK):
            argv += ["--dev-bind", path, path]
    return [*argv, "--", "env", "--default-signal"]


@dataclass(frozen=True)
class Sandbox:
    """A place to compile. In a root, it sees `work` and `tools` of the host and nothing else."""

    toolchain: Toolchain
    work: Path
    tools: Mapping[str, Path] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        """`work`, as seen from inside."""
        return WORK if self.toolchain.root else str(self.work)

    def tool(self, name: str) -> str:
        return f"/tools/{name}" if self.toolchain.root else str(self.tools[name])

    @property
    def env(self) -> dict[str, str]:
        env = {"PATH": self.toolchain.path, "HOME": self.folder, "LC_ALL": "C", "TZ": "UTC"}
        return env | {"SOURCE_DATE_EPOCH": EPOCH, "GIT_CEILING_DIRECTORIES": self.folder}

    def prefix(self, *, network: bool = False) -> list[str]:
        if not self.toolchain.root:
            return []
        argv = _root(self.toolchain.root, host_files=network)
        argv += ["--unshare-all", *(["--share-net"] if network else []), "--new-session", "--hostname", "localhost"]
        argv += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind", str(self.work), WORK, "--chdir", WORK]
        for name, path in self.tools.items():
            argv += ["--ro-bind", str(path), self.tool(name)]
        return [*argv, "--"]

    def run(self, argv: process.Argv, *, input: bytes = b"", check: bool = False) -> process.Result:
        return process.run([*self.prefix(), *argv], cwd=self.work, env=self.env, input=input, check=check)
