"""Makes a root folder from Debian's packages.

The host's apt resolves, downloads and checks them, and they are only unpacked. No package script
runs, so this needs no privileges, and the same package list always gives the same files.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import msgspec

from rocmforge import files, process
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.plan import Package
from rocmforge.toolchain import sandbox
from rocmforge.toolchain.family import Debian

BASE_PACKAGES = ("base-files", "bash", "dash", "coreutils", "sed", "grep", "libc-bin", "python3")
SIZE = 6 << 30  # downloads and unpacked files together
PACKAGE_LIST = "packages.json"


def mirror(home: Home) -> str | None:
    """The setting, or else where this machine gets Debian from."""
    if home.settings.debian_mirror or not shutil.which("apt-get"):
        return home.settings.debian_mirror
    listing = process.run(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"], check=False)
    uris = (uri.rstrip("/") for uri in process.text(listing.stdout).split())
    named = (uri for uri in uris if re.search(r"debian.*/debian$|/debian\.list$", uri))
    return next(named, None)


def missing(home: Home) -> dict[str, bool]:
    """Whether this machine lacks each thing that making a root takes."""
    return {
        "apt": not (shutil.which("apt-get") and shutil.which("dpkg-deb")),
        "debian-keyring": not Path(home.settings.debian_keyring).exists(),
        "debian-mirror": not mirror(home),
    }


def _configure(home: Home, spec: Debian, state: Path) -> dict[str, str]:
    """An apt of our own, with the host's settings for reaching a mirror."""
    for folder in ("lists/partial", "archives/partial", "apt.conf.d", "preferences.d", "sources.list.d"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    suites = filter(None, (spec.suite, spec.overlay))
    stanza = f"Types: deb\nURIs: {mirror(home)}\nSuites: {' '.join(suites)}\nComponents: main\n"
    (state / "sources.list.d/debian.sources").write_text(f"{stanza}Signed-By: {home.settings.debian_keyring}\n")
    pinned = " ".join(f"src:{source}" for source in spec.overlay_sources)
    (state / "preferences").write_text(
        pinned and f"Package: {pinned}\nPin: release a={spec.overlay}\nPin-Priority: 990\n"
    )
    host = process.text(process.run(["apt-config", "dump"]).stdout)
    lines = re.findall(r"(?m)^Acquire::(?:https?::|Retries|Check-|Force).*;$", host)
    lines += [f'Dir::{part} "{state}/";' for part in ("Etc", "State", "Cache", "Log")]
    lines += [f'Dir::State::status "{state}/status";', 'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";']
    lines += ['APT::Install-Recommends "false";', 'Acquire::Languages "none";', 'APT::Sandbox::User "";']
    lines += ['APT::Update::Error-Mode "any";', 'Acquire::ForceHash "SHA256";']
    (state / "apt.conf").write_text("\n".join(lines) + "\n")
    return os.environ | {"APT_CONFIG": str(state / "apt.conf"), "LC_ALL": "C"}


def _resolve(home: Home, spec: Debian, env: process.Env) -> dict[str, Package]:
    """The packages, by the name of their file."""
    process.run(["apt-get", "update"], env=env)
    query = ["apt-get", "install", "-qq", "--print-uris", "-o", "Dir::Cache::Archives=none/", "--"]
    listing = process.text(process.run([*query, *BASE_PACKAGES, *spec.packages], env=env).stdout)
    packages = {}
    for uri, name, sha256 in re.findall(r"(?m)^'(\S+)' (\S+) \d+ SHA256:(\w+)", listing):
        package, version, _ = unquote(name).split("_")
        packages[name] = Package(package, version, unquote(uri[uri.rindex("/pool/") + 1 :]), sha256)
    return dict(sorted(packages.items()))


def _download(home: Home, spec: Debian, env: process.Env) -> None:
    argv = [
        "apt-get",
        "install",
        "-qq",
        "--download-only",
        "-o",
        "APT::Status-Fd=1",
        "--",
        *BASE_PACKAGES,
        *spec.packages,
    ]
    with home.report.step("download Debian's packages") as step, process.started(argv, env=env) as apt:
        assert apt.stdout and apt.stderr
        for line in apt.stdout:
            if line.startswith(b"dlstatus:"):
                step.advance(int(float(line.split(b":")[2]) * 10), 1000)
        if apt.wait():
            raise WorkError(f"apt-get failed: {process.text(apt.stderr.read())}", "run the command again to resume")


def _finish(root: Path) -> None:
    """What package scripts would have done, as far as building and running needs it."""
    for name in sandbox.HOST_FILES:
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.touch()
    (root / "usr/local").mkdir(exist_ok=True)
    for link, target in (("cc", "gcc"), ("c++", "g++")):
        (root / "usr/bin" / link).symlink_to(target)


def install(home: Home, name: str, spec: Debian) -> Path:
    """Make a root with today's packages. It is named by their list."""
    state = home.cache / "apt" / name
    with home.report.step("resolve Debian's packages") as step:
        env = _configure(home, spec, state)
        packages = _resolve(home, spec, env)
        step.title += f": {len(packages)}"
    root = home.data / "toolchains" / f"{name}-{files.digest(list(packages.values()))[:12]}"
    if not root.exists():
        _download(home, spec, env)
        archives = sorted((state / "archives" / file for file in packages), key=lambda path: -path.stat().st_size)
        with home.report.step("unpack them") as step, files.draft_folder(root) as draft, ThreadPoolExecutor(4) as pool:
            jobs = pool.map(lambda archive: process.run(["dpkg-deb", "--extract", archive, draft]), archives)
            for done, _ in enumerate(jobs, 1):
                step.advance(done, len(archives))
            _finish(draft)
            (draft / PACKAGE_LIST).write_bytes(files.pretty_json(list(packages.values())))
            os.sync()
    files.remove_tree(state)
    return root


def packages(root: str) -> tuple[Package, ...]:
    return msgspec.json.decode(Path(root, PACKAGE_LIST).read_bytes(), type=tuple[Package, ...])
