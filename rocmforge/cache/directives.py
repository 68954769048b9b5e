"""Finds the file names that a source's preprocessor directives may look up.

A dependency file lists what the compiler found, and not what it looked for in vain. So the cache reads the
directives itself, in every branch. Whatever is not a plain name makes the list incomplete.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

_PROBES = (b"__has_include", b"__has_include_next", b"__has_embed")
_FRAGMENTS = {name[start:end] for name in _PROBES for end in range(len(name) + 1) for start in range(end)}
_COMMENT = rb"/\*(?s:.*?)\*/"
_QUOTED = rb""""(?>(?:[^"\\\n]|\\.)*)"|(?:(?<!\w)|(?<=\b[LuU])|(?<=\bu8))'(?>(?:[^'\\\n]|\\.)*)'|<[\w./+-]+>"""
# The lookahead lets matches overlap, so that a false directive in a comment cannot hide a true one.
_DIRECTIVE = re.compile(
    rb"#(?=(?>(?:[ \t\f\v\0]|%s)*)(include_next|include|import|embed|define|if|elif)\b"
    rb"((?>(?:[^\n/\"'<]++|%s|%s|//.*|.)*)))" % (_COMMENT, _QUOTED, _COMMENT)
)
_QUOTED_OR_COMMENT = re.compile(rb"(%s)|%s|//.*" % (_QUOTED, _COMMENT))
_NAME = re.compile(rb'\s*(?:"([^"\0]+)"|<([^>\0]+)>)')
_PLAIN_PROBE = re.compile(rb"__has_include(?:_next)?\s*\(%s\s*\)" % _NAME.pattern)
_TEST_FOR_PROBE = re.compile(rb"\bdefined[\s(]+__has_\w+")
_MACRO_HEAD = re.compile(rb"\s*(\w+)(?:\(([^)]*)\))?")
_END_OF_COMMENT_OR_RAW_STRING = re.compile(rb'\*/|\)\S{0,16}"')
_WORD = re.compile(rb"\w+")
_SPLICE = re.compile(rb"\\[ \t\f\v]*\n")
_DEPENDENCY_PRAGMA = re.compile(rb'dependency\s*\\*["<]')


@dataclass(frozen=True)
class Lookups:
    """What the directives of one file may look up."""

    names: frozenset[str]
    computed: bool  # only the preprocessor can tell some of the names
    macros: frozenset[bytes]
    probed_words: frozenset[bytes]  # in the names of probes, where a macro would replace them
    fragments: frozenset[bytes]  # the words in macros and conditions that `##` could join to a probe's own name


def _is_in_comment(text: bytes, place: int) -> bool:
    """True only if that is certain: a comment opened at the start of a line, and no raw string ended since."""
    start = text.rfind(b"/*", 0, place)
    if start < 0 or text[text.rfind(b"\n", 0, start) + 1 : start].strip():
        return False
    return not _END_OF_COMMENT_OR_RAW_STRING.search(text, start, place)


def scan(text: bytes) -> Lookups:
    """Read the directives of a source file."""
    computed = b"??/" in text or b"??=" in text  # trigraphs, which only some standards replace
    text = _SPLICE.sub(b"", text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")).replace(b"%:", b"#")
    computed |= bool(_DEPENDENCY_PRAGMA.search(text))
    names: set[bytes] = set()
    macros: set[bytes] = set()
    probed_words: set[bytes] = set()
    fragments: set[bytes] = set()
    for found in _DIRECTIVE.finditer(text):
        before = text[max(found.start() - 200, 0) : found.start()].rstrip(b" \t\f\v\0")
        if before and not before.endswith((b"\n", b"*/", b"\xef\xbb\xbf")):
            continue
        kind, body = found.groups()
        if b"/" in body:
            body = _QUOTED_OR_COMMENT.sub(rb"\1 ", body)
        if kind not in (b"define", b"if", b"elif"):
            if name := _NAME.match(body):
                names.add(name[1] or name[2])
            computed |= not name and not _is_in_comment(text, found.start())
            continue
        parameters = []
        if kind == b"define" and (head := _MACRO_HEAD.match(body)):
            macros.add(head[1])
            parameters, body = _WORD.findall(head[2] or b""), body[head.end() :]
        if b"__has_" in body:
            computed |= b"'" in body or b'R"' in body  # a quote in such a literal could mislead the search
            for quoted, angled in _PLAIN_PROBE.findall(body):
                names.add(quoted or angled)
                probed_words.update(_WORD.findall(angled))
                macros.update(parameters)
            body = _TEST_FOR_PROBE.sub(b" ", _PLAIN_PROBE.sub(b" ", body))
            computed |= any(probe in body for probe in _PROBES)
        if b";" not in body:  # a macro with statements cannot stand in a condition
            fragments |= _FRAGMENTS.intersection(_WORD.findall(body)).difference(parameters)
    return Lookups(frozenset(map(os.fsdecode, names)), computed, *map(frozenset, (macros, probed_words, fragments)))


def _spells(word: bytes, fragments: frozenset[bytes]) -> bool:
    return not word or any(word.startswith(part) and _spells(word[len(part) :], fragments) for part in fragments)


def are_complete(all_lookups: Sequence[Lookups]) -> bool:
    """Whether a compile that reads these files can look up no other names than theirs."""
    probed_words = frozenset().union(*(lookups.probed_words for lookups in all_lookups))
    fragments = frozenset().union(*(lookups.fragments for lookups in all_lookups))
    if any(lookups.computed or not probed_words.isdisjoint(lookups.macros) for lookups in all_lookups):
        return False
    return not any(_spells(probe, fragments) for probe in _PROBES)
