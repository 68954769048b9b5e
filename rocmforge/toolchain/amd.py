"""AMD's ROCm archives: which one serves a set of targets, and installing it without root."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home
from rocmforge.plan import public_url
from rocmforge.toolchain import layouts
from rocmforge.toolchain.base import Download, Toolchain
from rocmforge.toolchain.family import Archives

SIZE = 10 << 30  # the download and the unpacked files together


@dataclass
class Archive(Download):
    name: str
    version: str
    url: str
    sha256: str | None
    rccl: bool
    size: int

    def forecast(self, home: Home) -> Toolchain:
        """The toolchain that it will hold."""
        rocm = home.toolchains / self.name
        cc, cxx, bitcode = (f"{rocm}/lib/llvm/{name}" for name in ("bin/clang", "bin/clang++", "amdgcn/bitcode"))
        return Toolchain(self.name, "archive", cc, cxx, self.version, str(rocm), bitcode, download=self)

    def install(self, home: Home) -> Path:
        from rocmforge import download, tarball

        folder = home.toolchains / self.name
        pin = self.sha256 or home.pins.get("amd-archive", self.name, str)
        try:
            with (
                home.report.step(f"download and unpack {public_url(self.url)}") as step,
                download.fetched(home, self.url, pin, step=step, resume=True) as (path, sha256),
                files.draft_folder(folder) as draft,
            ):
                try:
                    tarball.unpack(path, draft)
                    found = layouts.inspect(self.name, draft)
                    if not found or Version(found.version or "0").release != Version(self.version).release:
                        holds = f"ROCm {found.version}" if found else "no ROCm"
                        raise WorkError(f"the archive of ROCm {self.version} holds {holds}", "check `amd_mirror`")
                except WorkError:
                    if not pin:
                        path.unlink()
                    raise
                home.pins.put("amd-archive", self.name, sha256)
                os.sync()
        except download.NotFoundError as error:
            fix = "check the version; or unpack an archive yourself and pass its folder to --rocm"
            raise WorkError(f"there is no {self.name} to download: {error.message}", fix) from error
        return folder


def choose(home: Home, spec: Archives, wanted: SpecifierSet, gfx: tuple[str, ...]) -> Archive | None:
    """The newest archive in a range, for the smallest family that holds all targets."""
    served = {target for members in spec.families.values() for target in members}
    if unserved := sorted(set(gfx) - served):
        raise InputError(f"AMD publishes no stable archive for {unserved[0]}", "try --toolchain debian")
    family = next((name for name, members in spec.families.items() if set(gfx) <= set(members)), spec.all)
    known = [release.version for release in spec.releases if family in (release.families or [family])]
    # A release that is newer than the table is tried under the name that it should have.
    asked = [item.version.removesuffix(".*") for item in wanted if item.operator == "=="]
    guesses = [version + ".0" * (2 - version.count(".")) for version in asked]
    oldest = min(Version(release.version) for release in spec.releases)
    versions = list(wanted.filter(known)) or [guess for guess in wanted.filter(guesses) if Version(guess) >= oldest]
    if not versions:
        return None
    version = max(versions, key=Version)
    host = next(host for host in spec.hosts if Version(version).base_version in SpecifierSet(host.versions))
    base = home.settings.amd_mirror or ((host.nightly or spec.nightly) if re.search(r"a\d{8}", version) else host.url)
    file = spec.file.format(family=family, version=version)
    rccl = not set(gfx) & set(spec.without_rccl)
    return Archive(f"rocm-{version}-{family}", version, f"{base.rstrip('/')}/{file}", spec.sha256.get(file), rccl, SIZE)
