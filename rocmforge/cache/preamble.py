"""Chooses which headers to precompile for each source file.

A precompiled header may only hold what the file would read first anyway: whole headers, in order, by
the same spelling, before any definition, and each safe to include twice. Files that start alike share one.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rocmforge.cache.command import Command
from rocmforge.cache.inputs import PathMap

Headers = tuple[str, ...]  # each a path, or <name> for one of the toolchain's

_COMMENT = r"//(?:[^\n\\]|\\.)*|/\*.*?\*/"
_LEADING = re.compile(
    rf"(?>(?:\s|{_COMMENT})*)"
    r'\#[ \t]*(?:(pragma[ \t]+once)|include[ \t]*(<[^>\n]+>|"[^"\n]+"))[ \t]*(?=[\r\n]|//|/\*|\Z)',
    re.S,
)
_ANY_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*(<[^>\n]+>|"[^"\n]+")')
_READ_AGAIN = ("<assert.h>", "<cassert>")
# Rough costs of parsing, in bytes of project source: for one of the toolchain's headers, and for HIP's own.
_SYSTEM_WEIGHT = 60_000
_HIP_WEIGHT = 2_000_000
_MAKING_COST = 1.5  # of making a precompiled header, over parsing the same once


class _CompileCommand(msgspec.Struct):
    file: str
    command: str


@dataclass(frozen=True)
class HeaderChoice:
    headers: Headers
    unfinished: tuple[str, ...]  # the files that are half read at that point, which the headers must not reach


@dataclass(frozen=True)
class _File:
    leading: list[str]
    includes: list[str]
    once: bool
    size: int


def _guarded(text: str) -> bool:
    """Whether one #ifndef X, #define X spans the whole file."""
    code = re.sub(rf'("(?:[^"\\\n]|\\.)*")|{_COMMENT}', r"\1 ", text, flags=re.S).strip()
    if not re.match(r"#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\b", code):
        return False
    depth = 0
    for found in re.finditer(r"(?m)^[ \t]*#[ \t]*(if|el|endif).*", code):
        depth += {"if": 1, "el": 0, "endif": -1}[found[1]]
        if depth == 0 or (depth == 1 and found[1] == "el"):
            return depth == 0 and found.end() == len(code)
    return False


def scan(text: str) -> _File:
    leading, once, position = [], False, 0
    while found := _LEADING.match(text, position):
        once |= bool(found[1])
        leading += [found[2]] if found[2] else []
        position = found.end()
    return _File(leading, _ANY_INCLUDE.findall(text), once or _guarded(text), len(text))


class Preambles:
    def __init__(self, path_map: PathMap) -> None:
        self.path_map = path_map
        self._files: dict[str, _File] = {}
        self._groups: dict[str, list[str]] | None = None
        self._chosen: dict[tuple[str, tuple[str, ...]], HeaderChoice | None] = {}

    def _file(self, path: str) -> _File:
        key = os.path.normpath(path)
        if key not in self._files:
            with open(self.path_map.on_host(path), encoding="utf-8-sig", errors="replace") as file:
                self._files[key] = scan(file.read(1 << 20))
        return self._files[key]

    def _find(self, include: str, includer: str, search: Sequence[str]) -> str | None:
        """The path by which clang would open a project header."""
        for folder in ([os.path.dirname(includer)] if include[0] == '"' else []) + list(search):
            path = os.path.join(folder, include[1:-1]).removeprefix(f"{self.path_map.folder}/")
            if os.path.isfile(self.path_map.on_host(path)):
                return path
        return None

    def _choices(
        self, path: str, search: Sequence[str], done: Headers = (), stack: Headers = ()
    ) -> Iterator[HeaderChoice]:
        """Each point before a file's first definition at which only whole headers have been read."""
        stack = (*stack, os.path.normpath(path))
        for include in self._file(path).leading:
            header = self._find(include, path, search)
            if header is None:
                if include[0] == '"' or include in _READ_AGAIN:
                    return
            elif os.path.normpath(header) in stack or len(stack) > 8:
                return
            elif header not in done:
                yield from self._choices(header, search, done, stack)
                if not self._file(header).once:
                    return
            if (header or include) not in done:
                done = (*done, header or include)
                yield HeaderChoice(done, stack)

    def _closure(self, header: str, search: Sequence[str], memo: dict[str, dict[str, int]]) -> dict[str, int]:
        if header.startswith("<"):
            return {header: _SYSTEM_WEIGHT}
        key = os.path.normpath(header)
        if key not in memo:
            memo[key] = weights = {key: self._file(header).size}
            for include in self._file(header).includes:
                weights |= self._closure(self._find(include, header, search) or f"<{include[1:-1]}>", search, memo)
        return memo[key]

    def _choose(self, sources: list[str], command: Command) -> dict[str, HeaderChoice]:
        """Greedily take the headers that save most, until none is worth making."""
        search = command.include_folders
        users: dict[Headers, dict[str, HeaderChoice]] = defaultdict(dict)
        for source in sources:
            for choice in self._choices(source, search):
                users[choice.headers][source] = choice
        memo: dict[str, dict[str, int]] = {}
        weight = {
            headers: _HIP_WEIGHT * (command.language == "hip")
            + sum(
                {
                    name: size for header in headers for name, size in self._closure(header, search, memo).items()
                }.values()
            )
            for headers, sharing in users.items()
            if len(sharing) > 1
        }
        chosen: dict[str, HeaderChoice] = {}

        def gains(headers: Headers) -> dict[str, int]:
            now = {source: weight[chosen[source].headers] if source in chosen else 0 for source in users[headers]}
            return {source: weight[headers] - saved for source, saved in now.items() if weight[headers] > saved}

        while weight:
            profit, best = max(
                (sum(gains(headers).values()) - _MAKING_COST * weight[headers], headers) for headers in weight
            )
            if profit <= 0:
                break
            chosen |= {source: users[best][source] for source in gains(best)}
        return chosen

    def _siblings(self, source: str) -> list[str]:
        """The files that CMake compiles with the same options."""
        if self._groups is None:
            listing = Path(self.path_map.work, "compile_commands.json")
            groups = defaultdict(list)
            for unit in (
                msgspec.json.decode(listing.read_bytes(), type=list[_CompileCommand]) if listing.exists() else ()
            ):
                groups[re.split(" -cuid=| -o ", unit.command)[0]].append(
                    unit.file.removeprefix(f"{self.path_map.folder}/")
                )
            self._groups = {file: group for group in groups.values() for file in group}
        return [file for file in self._groups.get(source, ()) if os.path.isfile(self.path_map.on_host(file))]

    def choice(self, command: Command) -> HeaderChoice | None:
        """It follows from the sources alone, so that a file's IR is made the same way every night."""
        if (command.source, command.flags) not in self._chosen:
            sources = self._siblings(command.source)
            chosen = self._choose(sources, command)
            self._chosen |= {(source, command.flags): chosen.get(source) for source in (*sources, command.source)}
        return self._chosen[command.source, command.flags]
