"""Puts GPU code into a host object that was compiled with a stand-in for it.

The host code does not depend on what it embeds. So it is compiled once, and serves every list of targets.
"""

import struct

from rocmforge.cache.command import NotUnderstoodError

STAND_IN = b"\x01rocmforge: the GPU code goes here; 7c0d9a51e4b6f328"
_HEADER = struct.Struct("<40sQ12sH2s")  # of ELF64, around the place and the length of the section table
_SECTION = struct.Struct("<4sI16sQQ8sQ8s")  # around the type, offset, size and alignment
_NO_BITS = 8


def _laid_out(host: bytes, code: bytes) -> bytes:
    """As LLVM writes an object: each section at the next place that its alignment allows, and their table last."""
    before, table, between, count, after = _HEADER.unpack_from(host)
    sections = [list(fields) for fields in _SECTION.iter_unpack(host[table : table + count * _SECTION.size])]
    at, out = host.index(STAND_IN), bytearray(_HEADER.size)
    for section in sorted(sections[1:], key=lambda section: (section[3], section[1] != _NO_BITS and section[4] > 0)):
        _, kind, _, offset, size, _, alignment, _ = section
        out += bytes(-len(out) % max(alignment, 1))
        section[3] = len(out)
        if kind != _NO_BITS:
            content = host[offset : offset + size]
            content = code + content[len(STAND_IN) :] if offset == at and size else content
            section[4] = len(content)
            out += content
    out += bytes(-len(out) % 8)
    out[: _HEADER.size] = _HEADER.pack(before, len(out), between, count, after)
    return b"".join([out, *(_SECTION.pack(*section) for section in sections)])


def embed(host: bytes, code: bytes) -> bytes:
    """The host object with the GPU code in it.

    A file with no kernels embeds nothing. Any other must first come out the same with the stand-in itself.
    """
    if STAND_IN not in host:
        return host
    if (
        not host.startswith(b"\x7fELF\x02\x01")
        or _laid_out(host, STAND_IN) != host
        or STAND_IN in (made := _laid_out(host, code))
    ):
        raise NotUnderstoodError("this compiler's way to embed GPU code")
    return made
