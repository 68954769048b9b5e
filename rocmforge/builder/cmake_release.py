"""Gets the release of CMake that a Plan names: the installed one, or another from its wheel."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home

_IN_WHEEL = "cmake/data/"


@cache
def installed() -> tuple[str, Path]:
    """The version and the folder of the CMake that came with rocmforge."""
    spec = find_spec("cmake")
    assert spec and spec.origin
    package = Path(spec.origin).parent
    return max(package.parent.glob("cmake-*.dist-info")).stem.partition("-")[2], package / "data"


def _download(home: Home, version: str, folder: Path) -> None:
    import zipfile

    from rocmforge import download
    from rocmforge.source import archives

    with home.report.step(f"download CMake {version}") as step:
        try:
            url, sha256 = archives.locate(home, f"cmake=={version}", wheel=True)
        except WorkError as error:
            fix = "check the network, or set `pypi_index` to an index that has it"
            raise WorkError(f"cannot get CMake {version}, which this build needs: {error.message}", fix) from error
        with (
            download.fetched(home, url, sha256, step=step) as (path, _),
            zipfile.ZipFile(path) as wheel,
            files.draft_folder(folder) as draft,
        ):
            wheel.extractall(draft, [name for name in wheel.namelist() if name.startswith(_IN_WHEEL)])
            for program in draft.glob(f"{_IN_WHEEL}bin/*"):
                program.chmod(0o755)


def provide(home: Home, version: str) -> Path:
    """The folder that holds bin/cmake of this version, downloaded if it has to be."""
    if version == installed()[0]:
        return installed()[1]
    if not re.fullmatch(r"\d+(\.\d+)+[\w.]*", version):
        raise InputError(f"{version!r} is not a version of CMake", "get an unedited copy of the manifest")
    folder = home.cmake / version
    with home.lock(f"install-cmake-{version}", f"downloading CMake {version}"):
        if not folder.exists():
            _download(home, version, folder)
    return folder / _IN_WHEEL
