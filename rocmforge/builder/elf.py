"""Reads linked files: what they load, and the GPU code in them."""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO

import zstandard
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from rocmforge import files
from rocmforge.errors import WorkError

_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
_COMPRESSED_HEADERS = {2: "<4sHHIIQ", 3: "<4sHHQQQ"}  # magic, version, method, size, unpacked size, hash


@dataclass(frozen=True)
class GpuCode:
    """One code object of an offload bundle."""

    gfx: str
    cuid: str
    sha256: str


def is_elf(path: Path) -> bool:
    """Whether a path is an ELF file, and not a link to one."""
    if path.is_symlink():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def cuid(object_path: str) -> str:
    """The hash by which clang names a -cuid in symbols."""
    return f"{int.from_bytes(hashlib.md5(object_path.encode(), usedforsecurity=False).digest()[:8], 'little'):x}"


def needed(path: Path) -> list[str]:
    """The libraries that a file itself names."""
    with path.open("rb") as file:
        dynamic = ELFFile(file).get_section_by_name(".dynamic")
        tags = dynamic.iter_tags("DT_NEEDED") if isinstance(dynamic, DynamicSection) else ()
        return [getattr(tag, "needed", "") for tag in tags]


def set_runpath(path: Path, wanted: str) -> None:
    """Cut a RUNPATH down to `wanted`. Some compilers add their own folders, whatever CMake asks."""
    with path.open("r+b") as file:
        elf = ELFFile(file)
        dynamic = elf.get_section_by_name(".dynamic")
        if not isinstance(dynamic, DynamicSection):
            return
        for tag in list(dynamic.iter_tags()):
            actual = getattr(tag, "runpath", None) or getattr(tag, "rpath", None)
            if actual and actual != wanted:
                if wanted not in actual:
                    raise WorkError(f"{path.name} looks for libraries in {actual}", "remove what sets its RPATH")
                file.seek(elf.get_section(dynamic["sh_link"])["sh_offset"] + tag["d_val"])
                file.write(wanted.encode().ljust(len(actual.encode()), b"\0"))


def _entries(file: IO[bytes]) -> Iterator[GpuCode]:
    """Read the bundle that starts here, and stop at its end."""
    start = file.tell()
    file.seek(len(_BUNDLE), 1)
    table = []
    for _ in range(struct.unpack("<Q", file.read(8))[0]):
        offset, size, length = struct.unpack("<QQQ", file.read(24))
        table.append((offset, size, file.read(length).decode()))
    for offset, size, name in sorted(table):
        file.seek(start + offset)
        code = file.read(size)
        if target := re.search(r"gfx[\w-]+", name):
            unit = re.search(rb"__hip_cuid_([0-9a-f]+)", code)
            yield GpuCode(target[0], unit[1].decode() if unit else "", files.sha256(code))


def gpu_code(path: Path) -> list[GpuCode]:
    """Every code object in a file's offload bundles, plain or compressed."""
    found: list[GpuCode] = []
    with path.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".hip_fatbin")
        position, end = (section["sh_offset"], section["sh_offset"] + section["sh_size"]) if section else (0, 0)
        while position < end:
            file.seek(position)
            head = file.read(min(4096, end - position))
            file.seek(position)
            if head.startswith(_BUNDLE):
                found += _entries(file)
            elif head.startswith(_COMPRESSED) and (layout := _COMPRESSED_HEADERS.get(head[4])):
                _, _, method, size, unpacked, _ = struct.unpack(layout, file.read(struct.calcsize(layout)))
                data = file.read(size - struct.calcsize(layout))
                found += _entries(BytesIO(zstandard.decompress(data, unpacked) if method else zlib.decompress(data)))
            elif head[0]:
                raise WorkError(
                    f"{path.name} holds GPU code in a form that rocmforge cannot check", "upgrade rocmforge"
                )
            else:
                file.seek(len(head) - len(head.lstrip(b"\0")), 1)
            position = file.tell()
    return found


def sections(path: Path) -> dict[str, str]:
    """A short hash of each section, to say where two files differ."""
    found = {}
    with path.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section.name and section["sh_type"] != "SHT_NOBITS":
                hasher, size = hashlib.sha256(), section["sh_size"]
                file.seek(section["sh_offset"])
                for start in range(0, size, 1 << 20):
                    hasher.update(file.read(min(1 << 20, size - start)))
                found[section.name] = hasher.hexdigest()[:12]
    return found


def glibc_versions(path: Path) -> list[tuple[int, ...]]:
    """The versions of glibc whose symbols a file needs."""
    with path.open("rb") as file:
        needs = ELFFile(file).get_section_by_name(".gnu.version_r")
        names = (
            [item.name for _, items in needs.iter_versions() for item in items]
            if isinstance(needs, GNUVerNeedSection)
            else []
        )
    return [tuple(map(int, name[6:].split("."))) for name in names if re.fullmatch(r"GLIBC_[\d.]+", name)]
