"""Makes Debian sid's programs and libraries like AMD's: they start on old distributions, and hold no kernels."""

import struct
import subprocess

from elftools.elf.elffile import ELFFile
from packaging.version import Version

# The newest symbol versions that Debian 12 has.
NEWEST = {"GLIBC": "2.36", "GLIBCXX": "3.4.30", "CXXABI": "1.3.13", "GCC": "12.0.0"}
PAGE = 4096
# What later versions of the C and C++ libraries added, in terms of what the older ones have.
BACKPORTS = r"""
#include <cstring>
#include <exception>
#include <iostream>
#define SAME(new, old) asm(".globl " new "\n.type " new ", @function\n" new ": jmp " old "@PLT");
#define C23(name) SAME("__isoc23_" #name, #name)
C23(fscanf) C23(scanf) C23(sscanf) C23(vfscanf) C23(vsscanf) C23(strtoimax) C23(strtoumax) C23(wcstol)
C23(strtol) C23(strtoll) C23(strtoul) C23(strtoull)
SAME("__inet_ntop_chk", "inet_ntop") SAME("__inet_pton_chk", "inet_pton")
static std::ios_base::Init streams;
namespace std { void ios_base_library_init() {} }
extern "C" void __cxa_call_terminate(void *) { std::terminate(); }
extern "C" float __truncsfbf2(float) { std::terminate(); }
extern "C" void _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm(
        void *, char *at, size_t old, const char *text, size_t size, size_t tail) {
    std::string copy(text, size);
    memmove(at + size, at + old, tail);
    memcpy(at, copy.data(), size);
}
"""


def patchelf(path, *options):
    subprocess.run(["patchelf", *options, path], check=True)


def needed(path):
    with path.open("rb") as file:
        return [tag.needed for tag in ELFFile(file).get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]


def _too_new(version):
    library, _, number = version.partition("_")
    return library in NEWEST and Version(number) > Version(NEWEST[library])


def backport(path):
    """Drop the symbol versions that Debian 12 lacks. Says whether there were any: the file then needs BACKPORTS."""
    with path.open("r+b") as file:
        elf = ELFFile(file)
        wanted, symbols = (elf.get_section_by_name(name) for name in (".gnu.version_r", ".gnu.version"))
        edits, dropped, start = {}, set(), wanted["sh_offset"] if wanted else 0
        for library, versions in wanted.iter_versions() if wanted else ():
            versions, at = list(versions), start + library["vn_aux"]
            for version in versions:
                if _too_new(version.name):  # it becomes a second mention of an old one
                    old = next(other for other in versions if not _too_new(other.name))
                    edits[at] = struct.pack("<IHHI", old["vna_hash"], 0, version["vna_other"], old["vna_name"])
                    dropped.add(version["vna_other"])
                at += version["vna_next"]
            start += library["vn_next"]
        if dropped:
            indexes = (1 if index in dropped else index for [index] in struct.iter_unpack("<H", symbols.data()))
            edits[symbols["sh_offset"]] = b"".join(struct.pack("<H", index) for index in indexes)
        for at, data in edits.items():
            file.seek(at)
            file.write(data)
    return bool(dropped)


def copy_without_kernels(source, target):
    """Copy a library, and leave zeros that take no room in place of its GPU code, as AMD's kernel packs do."""
    with source.open("rb") as file:
        elf = ELFFile(file)
        code = elf.get_section_by_name(".hip_fatbin")
        start = -(-code["sh_offset"] // PAGE) * PAGE
        end = (code["sh_offset"] + code["sh_size"]) // PAGE * PAGE
        segments, sections = ([item.header for item in items] for items in (elf.iter_segments(), elf.iter_sections()))
        file.seek(0)
        data = bytearray(file.read(start))
        file.seek(end)
        data += file.read()

    def moved(offset):
        return offset - (end - start) if offset >= end else offset

    # The segment is split around the hole. The note's entry in the table makes room for that.
    table = []
    for segment in (segment for segment in segments if segment.p_type != "PT_NOTE"):
        if segment.p_type == "PT_LOAD" and 0 <= start - segment.p_offset < segment.p_filesz:
            head, skipped = segment.copy(), end - segment.p_offset
            head.p_filesz, head.p_memsz = start - segment.p_offset, skipped
            table.append(head)
            for field, step in (("offset", 1), ("vaddr", 1), ("paddr", 1), ("filesz", -1), ("memsz", -1)):
                segment[f"p_{field}"] += step * skipped
        segment.p_offset = moved(segment.p_offset)
        table.append(segment)
    for section in sections:
        if section.sh_name == code["sh_name"]:
            section.sh_size = start - section.sh_offset
        section.sh_offset = moved(section.sh_offset)
    elf.header.e_phnum, elf.header.e_shoff = len(table), moved(elf["e_shoff"])
    for at, form, items in (
        (0, elf.structs.Elf_Ehdr, [elf.header]),
        (elf["e_phoff"], elf.structs.Elf_Phdr, table),
        (elf["e_shoff"], elf.structs.Elf_Shdr, sections),
    ):
        packed = b"".join(map(form.build, items))
        data[at : at + len(packed)] = packed
    target.write_bytes(data)
