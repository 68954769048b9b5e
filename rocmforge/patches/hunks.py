"""Reads git's diffs as files and hunks, to prove that a rebase lost nothing."""

import os
import re
from dataclasses import dataclass, field

from rocmforge.source import commits, diffs
from rocmforge.source.git import Git

_NEAR = 3  # lines


@dataclass
class Hunk:
    """A run of changed lines, which starts at `line` of the old file."""

    line: int
    removed: list[bytes] = field(default_factory=list)
    added: list[bytes] = field(default_factory=list)


@dataclass
class FileDiff:
    """What a diff does to one file."""

    old: str
    new: str
    mode: bytes | None = None  # the new one, if it changes
    deleted: bool = False
    hunks: list[Hunk] = field(default_factory=list)


def _path(text: bytes) -> str:
    return os.fsdecode(diffs.unquote(text))


def parse(diff: bytes) -> list[FileDiff]:
    """The files and hunks of a diff that git itself wrote."""
    parsed = []
    for section in re.split(rb"(?m)^diff --git ", diff)[1:]:
        header, *blocks = re.split(rb"(?m)^@@ -", section)
        if len(names := re.findall(rb"(?m)^rename (?:from|to) (.*)$", header)) == 2:
            old, new = map(_path, names)
        else:
            both = header.partition(b"\n")[0]
            old = new = _path(both[: len(both) // 2])[2:]
        mode = re.search(rb"(?m)^new mode (\d+)", header)
        parsed.append(file := FileDiff(old, new, mode and mode[1], b"\ndeleted file mode" in header))
        for block in blocks:
            first, *lines = block.split(b"\n")
            number, hunk = int(re.split(rb"\D", first)[0]), None
            for line in lines:
                if line[:1] in (b"-", b"+"):
                    if hunk is None:
                        file.hunks.append(hunk := Hunk(number))
                    (hunk.added if line[:1] == b"+" else hunk.removed).append(line[1:])
                elif line[:1] != b"\\":
                    hunk = None
                number += line[:1] in (b"-", b" ")
    return parsed


def essence(diff: bytes) -> bytes:
    """A diff without what changes when it applies at another offset."""
    return re.sub(rb"(?m)^(index \w+\.\.\w+.*|@@ .*)$", b"", diff)


def _mapped(line: int, upstream: list[Hunk]) -> range:
    """The lines of the new base that an old line became."""
    shift = 0
    for hunk in upstream:
        if hunk.line <= line <= hunk.line + len(hunk.removed):
            return range(hunk.line + shift - _NEAR, hunk.line + shift + len(hunk.added) + _NEAR + 1)
        if hunk.line < line:
            shift += len(hunk.added) - len(hunk.removed)
    return range(line + shift - _NEAR, line + shift + _NEAR + 1)


def _holds(text: bytes, lines: list[bytes]) -> int:
    return (b"\n" + text + b"\n").count(b"\n" + b"\n".join(lines) + b"\n")


def _signed(hunks: list[Hunk]) -> set[tuple[bool, bytes]]:
    """The changed lines that say something: a lone brace matches anything."""
    lines = {
        (added, line.strip())
        for hunk in hunks
        for added in (True, False)
        for line in (hunk.added if added else hunk.removed)
    }
    return {line for line in lines if re.search(rb"\w", line[1])} or lines


def _renames(git: Git, old: str, new: str) -> dict[str, str]:
    rows = iter(git.names("diff-tree", "-r", "-M", "--name-status", "--diff-filter=R", old, new))
    return {source: target for _, source, target in zip(rows, rows, rows, strict=True)}


def _blob(git: Git, commit: str, path: str) -> bytes:
    return git.run("cat-file", "blob", f"{commit}:{path}", check=False).stdout


def _entry(git: Git, commit: str, path: str) -> list[str]:
    """A file's mode, kind and hash."""
    return git("ls-tree", commit, "--", f":(literal){path}").split()[:3]


def still_holds(git: Git, change: str, took: str, now: str) -> bool:
    """Whether the commit `now` holds all of a commit's change, given that the earlier commit `took` does.

    Added lines must be there beside one of their old neighbours, and no removed line may be back.
    """
    renamed = _renames(git, took, now)
    for file in parse(commits.diffs_of(git, [change])[change]):
        path = renamed.get(file.new, file.new)
        whole = 3 if file.deleted or not (file.hunks or file.mode) else 1 if file.mode else 0
        if _entry(git, took, file.new)[:whole] != _entry(git, now, path)[:whole]:
            return False
        if file.old != file.new and _entry(git, now, file.old):
            return False
        lines = _blob(git, f"{change}^", file.old).split(b"\n")[:-1]
        then, later = _blob(git, took, file.new), _blob(git, now, path)
        for hunk in file.hunks:
            start, end = max(0, hunk.line - 1), max(0, hunk.line - 1) + len(hunk.removed)
            beside = (lines[max(0, start - 1) : start] + hunk.added, hunk.added + lines[end : end + 1])
            if hunk.added and not any(0 < _holds(then, block) <= _holds(later, block) for block in beside):
                return False
            gone = [[line] for line in hunk.removed if re.search(rb"\w", line)] or [hunk.removed]
            if hunk.removed and any(_holds(later, block) > _holds(then, block) for block in gone):
                return False
    return True


def losses(git: Git, old: str, new: str, old_diff: bytes, new_diff: bytes) -> list[tuple[str, int | None]]:
    """The files, and lines in them, that commit `old` changed, `new` does not, and `new`'s parent lacks.

    A hunk is kept if some line of it is, or if `new` changes the place that it was at.
    """
    if essence(old_diff) == essence(new_diff):
        return []
    after = {file.old: file for file in parse(new_diff)}
    kept = _signed([hunk for file in after.values() for hunk in file.hunks])
    renamed = _renames(git, f"{old}^", f"{new}^")
    lost: list[tuple[str, int | None]] = []
    for file in parse(old_diff):
        path = renamed.get(file.old, file.old)
        counterpart = after.get(path)
        if file.deleted or file.mode or file.old != file.new or not file.hunks:
            wanted, actual = _entry(git, old, file.new), _entry(git, new, path if file.old == file.new else file.new)
            same_mode = wanted[:1] == actual[:1]
            if not same_mode or (not file.hunks and not file.mode and not counterpart and wanted != actual):
                lost.append((file.new, None))
            if file.deleted:
                continue
        missing = [hunk for hunk in file.hunks if not _signed([hunk]) & kept]
        if not missing:
            continue
        before, base = _blob(git, f"{old}^", file.old), _blob(git, f"{new}^", path)
        moves = parse(
            git.run("diff", "-M", f"{old}^", f"{new}^", "--", f":(literal){file.old}", f":(literal){path}").stdout
        )
        for hunk in missing:
            if hunk.added:
                upstream_has = _holds(base, hunk.added) > _holds(before, hunk.added)
            else:
                upstream_has = _holds(base, hunk.removed) < _holds(before, hunk.removed)
            place = _mapped(hunk.line, [moved for diff in moves for moved in diff.hunks])
            strangers = (
                other
                for other in (counterpart.hunks if counterpart else ())
                if not _signed([other]) & _signed(file.hunks)
            )
            if not upstream_has and not any(other.line in place for other in strangers):
                lost.append((file.new, hunk.line if counterpart else None))
    return list(dict.fromkeys(lost))
