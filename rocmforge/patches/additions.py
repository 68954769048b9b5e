"""Resolves the conflicts in which both sides only added different lines at one place, by keeping both.

When a patch is removed, it also undoes that: its lines go, and those that were added beside them stay.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from rocmforge.source.git import Git

_MARKER_SIZE = 47  # so long that no source file has such a line
_CONFLICT = re.compile(rb"(?ms)^<{47} [^\n]*\n(.*?)^\|{47} [^\n]*\n(.*?)^={47}\r?\n(.*?)^>{47} [^\n]*\n")


def _statements(lines: bytes) -> set[bytes]:
    """What each line says, less its spaces and its comment; or only what it sets. Any two blocks share a brace."""
    said = set()
    for line in lines.split(b"\n"):
        code = re.split(rb"(?<!:)//|/\*|\s#\s", line)[0].strip() or line
        named = re.match(rb"\s*+(?:#\s*define\s+\w+|(?:set|option)\(\w+|[\w\s*&.:<>\[\]-]++=(?!=))", code)
        said.add(b"".join((named[0] if named else code).split()))
    return {line for line in said if re.search(rb"\w", line)}


def _added_beside(base: bytes, theirs: bytes) -> bytes | None:
    """The lines that stand before or after the base's, if those are still there."""
    if theirs.startswith(base):
        return theirs.removeprefix(base)
    return theirs.removesuffix(base) if theirs.endswith(b"\n" + base) else None


def _joined(conflicted: bytes, removing: bool) -> tuple[bytes, list[int]] | None:
    """A file with both sides of each conflict, and the lines at which those start."""
    merged, *parts = _CONFLICT.split(conflicted)
    lines = []
    for ours, base, theirs, after in zip(*[iter(parts)] * 4, strict=True):
        if removing and not ours and (added := _added_beside(base, theirs)):
            merged += added + after
            continue
        if base or _statements(ours) & _statements(theirs):
            return None
        lines.append(merged.count(b"\n") + 1)
        merged += ours + theirs + after
    return (merged, lines) if parts else None


def keep_both(git: Git, paths: Sequence[str], scratch: Path, *, removing: bool = False) -> list[str] | None:
    """Resolve all of these files in the index, and give each place with both sides as FILE:LINE; or resolve none.

    With `removing`, lines that our side lacks are those of a patch that was taken out.
    """
    places, entries = [], ""
    for path in paths:
        stages = [row.split(None, 3) for row in git.names("ls-files", "--unmerged", "--", f":(literal){path}")]
        modes = {mode for mode, *_ in stages}
        if len(stages) != 3 or modes not in ({"100644"}, {"100755"}):
            return None
        for _, blob, stage, _ in stages:
            (scratch / stage).write_bytes(git.run("cat-file", "blob", blob).stdout)
        sides = (scratch / stage for stage in "213")
        conflicted = git.run("merge-file", "-p", "--diff3", f"--marker-size={_MARKER_SIZE}", *sides, check=False)
        if not (joined := _joined(conflicted.stdout, removing)):
            return None
        places += [f"{path}:{line}" for line in joined[1]]
        entries += f"{modes.pop()} {git('hash-object', '-w', '--stdin', input=joined[0])}\t{path}\0"
    git("update-index", "-z", "--index-info", input=entries.encode(errors="surrogateescape"))
    return places if paths else None
