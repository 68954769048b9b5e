"""Finds the known causes of failure in any build or run log, and its first real error. The rules are data."""

import io
import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from typing import IO, Literal

import msgspec

from rocmforge import files
from rocmforge.home import load_table
from rocmforge.toolchain import needs

UNKNOWN = "unknown"
PIECE = 1 << 18  # characters
MAX_LINE = 2000  # a longer line is a command or a dump; only what is near a sign is read
# Source that a compiler quotes, and commands, can hold any words.
_QUOTED = re.compile(r"\s*\d* \|(?: |$)|\$ |\[\d+/\d+\] ")


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    signs: list[str]
    cause: str
    fix: str
    pattern: str = ""
    needs: str = ""
    unless: str = ""
    kind: Literal["", "machine", "silent"] = ""


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    cause: str
    fix: str
    line: int = 0
    text: str = ""

    @property
    def advice(self) -> str | None:
        return None if self.id == UNKNOWN else f"{self.cause}: {self.fix}"

    @property
    def is_environment_fault(self) -> bool:
        return self.id in rules() and rules()[self.id].kind == "machine"


_NOT_KNOWN = ("not known", "start from this first error; later ones often only follow from it")
_ERROR = Rule(
    [
        "rror",
        "undefined reference to",
        "Segmentation fault",
        "GGML_ASSERT",
        "terminate called",
        "fatal: ",
        "Aborted",
        "Traceback",
    ],
    *_NOT_KNOWN,
    r"CMake Error|(?<![\w-])([Ee]rror|fatal)( \w+)?:(?!:)|undefined reference to|Segmentation fault|GGML_ASSERT.*failed"
    r"|terminate called|Aborted( +\(core|$)|^Traceback \(most|\berror (while )?loading",
)
# What a build tool says of a failure. It comes before the real error, or in place of one.
_ECHO = Rule(
    ["FAILED", "*** ", "build stopped"], *_NOT_KNOWN, r"\bFAILED: |\*\*\* .*(Error \d|Stop\.)|ninja: build stopped"
)


@cache
def rules() -> dict[str, Rule]:
    return msgspec.convert(load_table("failures"), dict[str, Rule])


def _pieces(log: IO[bytes]) -> Iterator[str]:
    """Whole lines, where they are not too long for that."""
    buffered = io.BufferedReader(log)  # type: ignore[type-var]
    text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)[:4]), errors="replace")
    while piece := text.read(PIECE):
        yield files.plain(piece + text.readline(PIECE))


def _first(rule: Rule, piece: str) -> tuple[int, re.Match[str]] | None:
    """The start of the first line for which a rule holds."""
    best = None
    for sign in rule.signs:
        end = 0
        while (at := piece.find(sign, end, best[0] if best else None)) >= 0:
            reach = max(0, at - MAX_LINE)
            start = piece.rfind("\n", reach, at) + 1 or reach
            line = piece[start : at + MAX_LINE].partition("\n")[0]
            end = start + len(line)
            if not _QUOTED.match(line) and (found := re.search(rule.pattern, line.rstrip())):
                best = start, found
    return best


def _finding(id: str, rule: Rule, piece: str, before: int) -> Finding | None:
    if not (hit := _first(rule, piece)):
        return None
    start, found = hit
    following = piece[start : start + 8 * MAX_LINE].split("\n")[1:6] if id == UNKNOWN else []
    lines = [found.string, *takewhile(lambda line: line[:1] in " \t", following)]
    install = needs.install_command(rule.needs.split())
    return Finding(
        id,
        rule.cause.format(**found.groupdict()),
        rule.fix.format(**found.groupdict()) + (f" ({install})" if install else ""),
        before + piece.count("\n", 0, start) + 1,
        "\n".join(line[:300] for line in lines if line.strip()),
    )


def scan(log: IO[bytes]) -> tuple[list[Finding], Finding | None]:
    """The known causes, in the log's order, and the first error."""
    found: dict[str, Finding] = {}
    error = echo = None
    before = 0
    for piece in _pieces(log):
        for id, rule in rules().items():
            if id not in found and (finding := _finding(id, rule, piece, before)):
                found[id] = finding
        error = error or _finding(UNKNOWN, _ERROR, piece, before)
        echo = echo or _finding(UNKNOWN, _ECHO, piece, before)
        before += piece.count("\n")
    known = (finding for id, finding in found.items() if rules()[id].unless not in found)
    return sorted(known, key=lambda finding: finding.line), error or echo


def causes(known: list[Finding]) -> list[Finding]:
    """Those that can be why something failed."""
    return [finding for finding in known if rules()[finding.id].kind != "silent"]


def read(log: IO[bytes]) -> list[Finding]:
    """The findings in a log. An error that no rule accounts for is one too, with the cause `not known`."""
    known, error = scan(log)
    return [error, *known] if error and not causes(known) else known


def advice(output: bytes) -> str | None:
    """The cause and the fix for the first known failure in what a program printed."""
    return next((finding.advice for finding in causes(scan(io.BytesIO(output))[0])), None)
