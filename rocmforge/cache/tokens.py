"""Hashes preprocessed text without its line numbers, where nothing in it can depend on them.

Preprocessing costs about an eighth of a front end. It hides edits to comments, to unused macros and to
branches that are not taken.
"""

import hashlib
import re
from collections.abc import Sequence

# More bytes than these are generated data, which has no comments to edit.
MAX_SOURCE = 4 << 20
MAX_PREPROCESSED = 32 << 20

# Under these options, a comment or a macro's use can decide whether the compile fails, or what it warns of.
# The driver itself adds the one for atomics, which depends on neither.
_STRICT_OPTION = re.compile(r"-Werror(?!=atomic-alignment).*|-pedantic-errors|-Wdocumentation.*|-Weverything")
_LAYOUT = re.compile(rb'\n(?:(?=\n)|#(?:define|undef) .*|# \d+(?: "[^"\n]*"(?=\n))?)')
_MACRO = re.compile(rb"\n#define (\w+)")
_RAW_STRING = re.compile(rb'R"(?=([^\s()\\]{0,16})\()')
_ASKS_FOR_PLACE = re.compile(
    rb"__(?:builtin_(?:LINE|COLUMN|F[A-Z]{3}|source_location|dump_struct)|PRETTY_FUNC|FUNCSIG)"
)
_ANNOTATION = re.compile(rb"annotat(?:e|ion)(?:__)?\s*\(")
_PRAGMA = re.compile(rb"#pragma (.*)")
_PLACELESS_PRAGMA = re.compile(
    rb"""(?:GCC|clang)\ (?:diagnostic\ (?:push|pop|ignored|warning)|visibility|unroll|loop|fp|force_cuda_host_device)\b
    |(?:unroll|nounroll|pack|STDC)\b|omp\ (?:parallel|for|simd|barrier|single|critical|atomic)\b""",
    re.X,
)
_STRING_OR_WORD = re.compile(rb'"[^"\\]*"|\b([^\W\d]\w*)')


def suit(argv: Sequence[str]) -> bool:
    """Whether a job with these options may be looked up by its tokens."""
    return not any(map(_STRICT_OPTION.fullmatch, argv))


def digest(preprocessed: bytes) -> str | None:
    """A hash of the output of `-E -dD`, or None if the same tokens might compile to something else."""
    text = _LAYOUT.sub(b"", preprocessed)
    if _ASKS_FOR_PLACE.search(text) or _ANNOTATION.search(text):
        return None
    macros = set(_MACRO.findall(preprocessed))
    for pragma in set(_PRAGMA.findall(text)):
        # The compiler expands the macros in a pragma, but the preprocessor alone prints their names.
        words = _STRING_OR_WORD.findall(pragma)
        if not _PLACELESS_PRAGMA.match(pragma) or any(word in macros or word.startswith(b"_") for word in words):
            return None
    hasher = hashlib.sha256(text)
    # In a raw string, what looks like layout is content. Whatever may start one is hashed as it is.
    for start in _RAW_STRING.finditer(preprocessed):
        end = preprocessed.find(b')%s"' % start[1], start.end())
        hasher.update(hashlib.sha256(preprocessed[start.end() : max(end, 0)]).digest())
    return hasher.hexdigest()
