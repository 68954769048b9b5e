import os
from pathlib import Path

import platformdirs
import pytest
import standin
from helpers import MINI, Cli, Repo, Server, write

from rocmforge import files
from rocmforge.home import Home
from rocmforge.source.gitstore import GitStore
from rocmforge.toolchain import debian as debian_roots, family, layouts, manage, pinned, selection

# The real toolchains are downloaded once, and kept here between runs.
SHARED = Home.at(os.environ.get("ROCMFORGE_TEST_HOME") or platformdirs.user_cache_path("rocmforge-tests"))
# Most tests build for the CPU, and download no compiler for that.
os.environ["ROCMFORGE_CPU_TOOLCHAIN"] = "system"
# The tests start rocmforge thousands of times. Without its bytecode, each start takes several times as long.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
STAND_INS = Home.at(SHARED.data / "stand-ins")


def _installed(name):
    chosen = selection.named(SHARED, name, selection.Demand())
    selection.require(SHARED, chosen, ())
    return manage.install(SHARED, chosen)


@pytest.fixture(scope="session")
def debian():
    return _installed("debian")


@pytest.fixture(scope="session")
def forky():
    return _installed("debian-forky")


def _stand_in(name, fill):
    """One of AMD's releases, made once and kept, with the sysroot."""
    folder = STAND_INS.data / standin.EDITION / name
    with STAND_INS.lock(name, "making a stand-in"):
        if not folder.exists():
            with files.draft_folder(folder) as draft:
                fill(draft)
    return manage.install(SHARED, pinned.equip(SHARED, layouts.at_path(name, folder), ["hip"], sysroot=True))


@pytest.fixture(scope="session")
def rocm_7_14(debian):
    def fill(folder):
        kept = next(STAND_INS.toolchains.glob("clang-*"), None)
        clang = kept or debian_roots.install(STAND_INS, "clang", family.Debian("", "sid", standin.CLANG))
        standin.rocm_7_14(folder, debian, clang)

    return _stand_in("rocm-7.14.0", fill)


@pytest.fixture(scope="session")
def rocm_10_1(rocm_7_14):
    return _stand_in("rocm-10.1.0", lambda folder: standin.rocm_10_1(folder, rocm_7_14.rocm))


@pytest.fixture
def amd_mirror(server, monkeypatch):
    """A server in place of AMD's. Its `publish` takes one of the stand-ins."""

    def publish(toolchain):
        archive = Path(toolchain.rocm).with_name(f"therock-dist-linux-gfx120X-all-{toolchain.version}.tar.gz")
        with STAND_INS.lock(archive.name, "packing a stand-in"):
            if not archive.exists():
                with files.draft_file(archive, durable=False) as file:
                    standin.pack(toolchain.rocm, file)
        server.files[f"/{archive.name}"] = archive.read_bytes()

    server.publish = publish
    monkeypatch.setenv("ROCMFORGE_AMD_MIRROR", server.url)
    return server


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home, on a machine with no GPU and no ROCm of its own."""
    home = Home.at(tmp_path / "home")
    monkeypatch.setenv("ROCMFORGE_HOME", str(home.data))
    monkeypatch.setenv("ROCMFORGE_KFD_TOPOLOGY", str(tmp_path / "topology"))
    monkeypatch.setenv("ROCMFORGE_DRM", str(tmp_path / "drm"))
    monkeypatch.setenv("ROCMFORGE_DXG", str(tmp_path / "dxg"))
    monkeypatch.delenv("ROCM_PATH", raising=False)
    shipped = (Path(__file__).parents[1] / "toolchains/rocm.yaml").read_text()
    write(home.config / "toolchains/rocm.yaml", shipped.replace("/opt/", f"{tmp_path}/opt/").replace(", /usr]", "]"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return home


@pytest.fixture
def store(home):
    return GitStore(home)


@pytest.fixture
def project(home):
    return Path.cwd()


@pytest.fixture
def cli(project):
    return Cli(project)


@pytest.fixture
def real(tmp_path, debian, monkeypatch):
    """The command line in the shared home, for the slow suite."""
    monkeypatch.setenv("ROCMFORGE_HOME", str(SHARED.data))
    return Cli(tmp_path)


@pytest.fixture
def lend(home):
    """Makes a real toolchain part of this test's home."""

    def lend(toolchain):
        (home.data / "toolchains").mkdir(exist_ok=True)
        (home.data / "toolchains" / toolchain.name).symlink_to(toolchain.root)
        return toolchain

    return lend


@pytest.fixture
def mini(tmp_path):
    return Repo.create(tmp_path / "upstream", copy=MINI)


@pytest.fixture
def recipe(project):
    def recipe(repo, text="", name="mine", commit=None):
        source = f"source:\n  repo: {repo.path}\n  commit: {commit or repo.head}\n  track: master\n"
        return write(project / f"recipes/{name}.yaml", source + text)

    return recipe


@pytest.fixture
def model(project):
    """All that the miniature project's programs need of one."""
    return write(project / "models/tiny, for tests.gguf", b"GGUF")


@pytest.fixture
def server():
    with Server() as server:
        yield server
        server.shutdown()


@pytest.fixture
def gpus(tmp_path):
    def gpus(*versions):
        for node, version in enumerate((0, *versions)):
            write(tmp_path / f"topology/{node}/properties", f"simd_count 0\ngfx_target_version {version}\n")

    return gpus
