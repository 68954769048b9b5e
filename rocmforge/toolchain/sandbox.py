"""How a program is started in a toolchain: as it is, or behind a prefix for bubblewrap or a container engine."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from rocmforge import files, process
from rocmforge.toolchain import container
from rocmforge.toolchain.base import Toolchain

WORK = "/build"
_MERGED = ("bin", "lib", "lib32", "lib64", "sbin")
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# The host's files that a root needs to use the network and name users. It has an empty file for each.
HOST_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/passwd", "/etc/group", "/etc/localtime", CERTIFICATES)


@cache
def bubblewrap_works() -> bool:
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return bool(shutil.which("bwrap")) and not process.run(trial, check=False).returncode


def _root(root: str, *, host_files: bool) -> list[str]:
    argv = ["bwrap", "--die-with-parent", "--ro-bind", f"{root}/usr", "/usr", "--ro-bind", f"{root}/etc", "/etc"]
    for name in _MERGED:
        argv += ["--symlink", f"usr/{name}", f"/{name}"]
    for path in HOST_FILES if host_files else ():
        argv += ["--ro-bind-try", os.path.realpath(path), path]
    return argv


def _container(image: str, options: Iterable[str]) -> list[str]:
    engine = container.engine()
    # Under podman the container's root is the user; under docker it is the machine's root.
    user = ["--user", f"{os.getuid()}:{os.getgid()}"] if engine == "docker" else ["--group-add=keep-groups"]
    return [
        engine,
        "run",
        "--rm",
        "--interactive",
        "--security-opt=label=disable",
        "--entrypoint=",
        *user,
        *options,
        image,
    ]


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


def in_image_for_user(image: str, folders: Iterable[Path], variables: Iterable[str]) -> list[str]:
    """The image's programs, with the GPU, the network, the user's home, and the named folders and variables."""
    shown = {Path.home(), Path.cwd(), *folders, *filter(Path.is_dir, map(Path, ("/mnt", "/media", "/srv")))} - {
        Path("/")
    }
    options = ["--network=host", f"--workdir={Path.cwd()}", *(["--tty"] if os.isatty(0) and os.isatty(1) else [])]
    options += [f"--device={device}" for device in ("/dev/kfd", "/dev/dri") if os.path.exists(device)]
    options += [f"--volume={folder}:{folder}" for folder in sorted(shown)]
    return _container(image, [*options, *(f"--env={name}" for name in variables)])


@dataclass(frozen=True)
class Sandbox:
    """A place to compile. In a root, or if `isolated`, it sees no network, and of the user's files only `work`."""

    toolchain: Toolchain
    work: Path
    tools: Mapping[str, Path] = field(default_factory=dict)
    isolated: bool = False
    writable: bool = True

    @property
    def folder(self) -> str:
        """`work`, as seen from inside."""
        return WORK if self.toolchain.root else str(self.work)

    def tool(self, name: str) -> str:
        return f"/tools/{name}" if self.toolchain.root else str(self.tools[name])

    @property
    def env(self) -> dict[str, str]:
        env = {"PATH": self.toolchain.path, "HOME": self.folder, "LC_ALL": "C", "TZ": "UTC"}
        # This fixes __DATE__ and archives' time stamps. It is a constant so that it never changes a cache key.
        return env | {"SOURCE_DATE_EPOCH": str(files.EPOCH), "GIT_CEILING_DIRECTORIES": self.folder}

    def _host(self) -> list[str]:
        toolchain = self.toolchain
        argv = ["bwrap", "--die-with-parent", "--tmpfs", "/tmp"]
        system = ("/usr", "/etc", *(f"/{name}" for name in _MERGED))
        python = (sys.base_prefix, os.path.realpath(sys.executable))
        for path in filter(None, (*system, *python, toolchain.rocm, toolchain.sysroot, toolchain.vulkan_sdk)):
            if os.path.islink(path) and path in system:
                argv += ["--symlink", os.readlink(path), path]
            elif not Path.home().is_relative_to(path):
                argv += ["--ro-bind-try", path, path]
        return argv

    def prefix(self, *, network: bool = False) -> list[str]:
        toolchain = self.toolchain
        if toolchain.image:
            options = [f"--network={'host' if network else 'none'}", "--pull=missing", f"--workdir={WORK}"]
            options.append(f"--volume={self.work}:{WORK}:{'rw' if self.writable else 'ro'}")
            return _container(
                toolchain.image,
                [*options, *(f"--volume={path}:{self.tool(name)}:ro" for name, path in self.tools.items())],
            )
        if toolchain.root:
            argv = [*_root(toolchain.root, host_files=network), "--tmpfs", "/tmp"]
        elif self.isolated:
            resolver = os.path.realpath("/etc/resolv.conf")
            argv = self._host() + (["--ro-bind-try", resolver, resolver] if network else [])
        else:
            return []
        argv += ["--unshare-all", *(["--share-net"] if network else []), "--new-session", "--hostname", "localhost"]
        argv += ["--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc"]
        argv += ["--bind" if self.writable else "--ro-bind", str(self.work), self.folder, "--chdir", self.folder]
        for name, path in self.tools.items():
            argv += ["--ro-bind", str(path), self.tool(name)]
        return [*argv, "--"]

    def command(
        self, argv: process.Argv, env: process.Env, *, network: bool = False
    ) -> tuple[process.Argv, process.Env]:
        """What to start, and in which environment, so that `argv` runs inside with exactly `env`."""
        prefix = self.prefix(network=network)
        if self.toolchain.image:  # the engine needs the user's own environment
            return [*prefix, "env", "-i", *(f"{name}={value}" for name, value in env.items()), *argv], os.environ
        return [*(shutil.which(word) or word for word in prefix[:1]), *prefix[1:], *argv], env

    def run(self, argv: process.Argv, *, input: bytes = b"") -> process.Result:
        argv, env = self.command(argv, self.env)
        return process.run(argv, cwd=self.work, env=env, input=input, check=False)
