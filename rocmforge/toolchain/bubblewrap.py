"""The command lines that put a program under bubblewrap."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

_MERGED = ("bin", "lib", "lib32", "lib64", "sbin")
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# The host's files that a root needs to use the network and name users. It has an empty file for each.
HOST_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/passwd", "/etc/group", "/etc/localtime", CERTIFICATES)


class Mount(NamedTuple):
    source: Path
    target: str
    writable: bool = False


def in_root(root: str, *, host_files: bool) -> list[str]:
    """Shows a root's programs and libraries in place of the host's."""
    argv = ["bwrap", "--die-with-parent", "--ro-bind", f"{root}/usr", "/usr", "--ro-bind", f"{root}/etc", "/etc"]
    for name in _MERGED:
        argv += ["--symlink", f"usr/{name}", f"/{name}"]
    for path in HOST_FILES if host_files else ():
        argv += ["--ro-bind-try", os.path.realpath(path), path]
    return argv


def on_host(folders: Iterable[str | None], *, network: bool) -> list[str]:
    """Shows the host's programs and libraries, our Python and these folders, but never the user's home."""
    argv = ["bwrap", "--die-with-parent", "--tmpfs", "/tmp"]
    system = ("/usr", "/etc", *(f"/{name}" for name in _MERGED))
    resolver = os.path.realpath("/etc/resolv.conf") if network else None
    for path in filter(None, (*system, sys.base_prefix, os.path.realpath(sys.executable), *folders, resolver)):
        if os.path.islink(path) and path in system:
            argv += ["--symlink", os.readlink(path), path]
        elif not Path.home().is_relative_to(path):
            argv += ["--ro-bind-try", path, path]
    return argv


def confined(mounts: Sequence[Mount], *, network: bool) -> list[str]:
    """Ends a command line that shows nothing more than `mounts`, and starts in the first of them."""
    argv = ["--unshare-all", *(["--share-net"] if network else []), "--new-session", "--hostname", "localhost"]
    argv += ["--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc", "--chdir", mounts[0].target]
    for source, target, writable in mounts:
        argv += ["--bind" if writable else "--ro-bind", str(source), target]
    return [*argv, "--"]


def for_user(root: str) -> list[str]:
    """Shows a root's programs, with the GPU, the network and all of the user's files."""
    argv = in_root(root, host_files=True)
    for name in (*sorted(set(os.listdir("/")) - {"usr", "etc", *_MERGED}), "usr/local"):
        path = f"/{name}"
        if os.path.islink(path):
            argv += ["--symlink", os.readlink(path), path]
        elif os.path.isdir(path) and os.access(path, os.X_OK):
            argv += ["--dev-bind", path, path]
    return [*argv, "--", "env", "--default-signal"]
