"""Finds the files and hunks in the text of a unified diff.

`git apply` passes over whatever it does not understand. This reader accounts for every line, so that a patch is
applied whole or refused.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass

START = re.compile(
    rb"(?m)^(?:diff --git .*\n(?=(?:old|new|deleted|similarity|dissimilarity|rename|copy|index|---) )|--- .*\n\+\+\+ )"
)
HUNK = re.compile(rb"(?m)^@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@(.*\n)")
_HEADER = re.compile(
    rb"(?:diff --git .*\n"
    rb"(?>(?:(?:(?:old|new|deleted file|new file) mode|(?:dis)?similarity|rename|copy|index) .*\n)*))?"
    rb"(?:--- (.*)\n\+\+\+ (.*)\n|GIT binary patch\n(?>(?:(?:literal|delta) \d+\n(?>(?:[A-Za-z]\S+\n)+)\n?)+))?"
)
_NEXT_HUNK = re.compile(rb"\n*+(?=@@ -)")
_HUNK_END = re.compile(rb"\n(?=[^-+ \\\n]|--- .*\n\+\+\+ .*\n@@ -)")
_SIGNATURE = re.compile(rb"(?m)^-- ?\n\s*+\Z")
_CHANGED_LINE = re.compile(rb"(?m)^(?:\+|-(?!-+ ?$))")
# What may not stand outside a file's hunks, with the cause and the fix.
_STRAY = (
    (rb"Binary files .* differ$", "the content of a binary file is missing", "make it with `git diff --binary`"),
    (rb"diff --(?:cc|combined) ", "this is the diff of a merge commit", "make it with `git diff BASE TIP`"),
    (rb"\*{15}.*\n\*\*\* \d", "this is a context diff", "make it with `diff -u` or `git diff`"),
    (rb"\x1b\[[\d;]*m(?:diff|---) ", "it holds colour codes", "make it with `git diff --no-color`"),
    (rb"@@ -\d|diff --git ", "a file's header is cut off or broken", "save it again from where it came, unedited"),
)
_LEFTOVER = re.compile(rb": (?:\.git|build.*|__pycache__|.*(?:\.orig|\.rej|\.o|\.swp|~))\.?$")
_MAX_TRIMMED = 3  # blank lines of context that an editor may have taken from a hunk's end


class DiffError(Exception):
    """A diff is not whole, at this position in its text."""

    def __init__(self, position: int, cause: str, fix: str) -> None:
        self.position, self.cause, self.fix = position, cause, fix


@dataclass(frozen=True)
class Section:
    """One file's part of a diff. `before` is the text between it and the part before."""

    before: bytes
    header: bytes
    names: tuple[bytes, bytes] | None  # what follows `---` and `+++`
    hunks: list[bytes]

    @property
    def text(self) -> bytes:
        """The part as a diff of its own."""
        return self.header + b"".join(self.hunks)

    @property
    def has_git_prefixes(self) -> bool:
        """Whether its paths start with a/ and b/, which shows that it is in -p1 form."""
        if self.header.startswith(b"diff --git "):
            return bool(re.match(rb'diff --git "?a/.* "?b/', self.header))
        return bool(re.match(rb'--- "?(?:a/|/dev/null).*\n\+\+\+ "?(?:b/|/dev/null)', self.header))

    @property
    def creates(self) -> bool:
        """Whether it makes a new file."""
        return b"\nnew file mode " in self.header or any(hunk.startswith(b"@@ -0,0 ") for hunk in self.hunks[:1])

    @property
    def blobs(self) -> tuple[bytes, bytes] | None:
        """The hashes of the file before and after, as far as its `index` line gives them."""
        found = re.search(rb"(?m)^index (\w+)\.\.(\w+)", self.header)
        return (found[1], found[2]) if found else None

    @property
    def old_path(self) -> bytes:
        """The file that the hunks of a -p1 diff change."""
        old, new = (unquote(name.partition(b"\t")[0]).partition(b"/")[2] for name in self.names or (b"", b""))
        return old if self.header.startswith(b"diff --git ") or new.startswith((old, b"dev/null")) else new

    @property
    def lacks_context(self) -> bool:
        """Whether some hunk has only its line number to say where it goes."""
        is_whole_file = any(name.startswith(b"/dev/null") for name in self.names or ())
        is_submodule = re.search(rb"(?m)^index \S+ 160000$", self.header)
        return not is_whole_file and not is_submodule and not all(map(has_context, self.hunks))


def has_context(hunk: bytes) -> bool:
    """Whether a hunk has a line that it does not change."""
    return b"\n " in hunk or b"\n\n" in hunk


def preimage(hunk: bytes) -> tuple[int, list[bytes]]:
    """How many lines of the old file come before a hunk, and the lines that it expects there."""
    header = HUNK.match(hunk)
    assert header
    old = [line[1:] for line in hunk[header.end() :].split(b"\n")[:-1] if line[:1] in b"- "]
    return int(header[1]) - bool(old), old


def unquote(name: bytes) -> bytes:
    """A file's name, which git and diff put in quotes if it has unusual characters."""
    return codecs.escape_decode(name[1:-1])[0] if name.startswith(b'"') else name


def _stated(header: re.Match[bytes]) -> tuple[int, int]:
    return int(header[2] or 1), int(header[4] or 1)


def _counted(body: bytes) -> tuple[int, int]:
    """How many lines of the old file and of the new one a hunk's body holds."""
    added, removed, remarks = (body.count(b"\n" + sign) + body.startswith(sign) for sign in (b"+", b"-", b"\\"))
    lines = body.count(b"\n") - remarks
    return lines - added, lines - removed


def _length(body: bytes, old: int, new: int) -> int | None:
    """Where a hunk with these counts ends, if its lines add up to them."""
    if _counted(body) == (old, new):
        return len(body)
    end = 0
    while end < len(body) and (old > 0 or new > 0 or body[end] in b"\\"):
        old -= body[end] in b"- \n"
        new -= body[end] in b"+ \n"
        end = body.index(b"\n", end) + 1
    return end if old == new == 0 else None


def _body(text: bytes, header: re.Match[bytes]) -> bytes:
    """All lines after a hunk's header that could belong to it."""
    following = _HUNK_END.search(text, header.end() - 1)
    return text[header.end() : following and following.end()]


def is_in_hunk(text: bytes, position: int) -> bool:
    """Whether the line that starts here is part of a whole hunk."""
    header = HUNK.match(text, text.rfind(b"\n@@ -", 0, position) + 1)
    return header is not None and position < header.end() + (_length(_body(text, header), *_stated(header)) or 0)


def _hunk(text: bytes, start: int) -> tuple[bytes, int]:
    """The hunk that starts here, with counts that fit its lines, and where it ends in the text."""
    if not (header := HUNK.match(text, start)):
        raise DiffError(start, "this hunk's header is broken", "it must read like `@@ -10,7 +10,8 @@`")
    body, (old, new) = _body(text, header), _stated(header)
    length = _length(body, old, new)
    if length is not None and not _CHANGED_LINE.search(body, length):
        return header[0] + body[:length], header.end() + length

    body = _SIGNATURE.sub(b"", body).rstrip(b"\n")
    body += b"\n" if body else b""
    end, (has_old, has_new) = header.end() + len(body), _counted(body)
    if 0 < old - has_old == new - has_new <= _MAX_TRIMMED and _CHANGED_LINE.search(body):
        return header[0] + body + b" \n" * (old - has_old), end
    if not _CHANGED_LINE.search(body):
        fix = "make it with plain `git diff` or `diff -u`: no --word-diff or -T, and no lines cut off or wrapped"
        raise DiffError(start, "this hunk ends before any line that starts with + or -", fix)
    right = b"@@ -%s,%d +%s,%d @@" % (header[1], has_old, header[3], has_new)
    # Lines that were put in by hand are taken. Missing ones may have been lost, and those after a gap may be prose.
    if has_old >= old and has_new >= new and (length is None or b"\n\n" not in body[max(0, length - 1) :]):
        return right + header[5] + body, end
    cause = f"this hunk's header counts {old} old and {new} new lines, but {has_old} and {has_new} follow"
    fix = (
        f"if you edited the hunk, write `{right.decode()}`; if it was cut off or its lines were wrapped, save it again"
    )
    raise DiffError(start, cause, fix)


def _check_prose(text: bytes, start: int, end: int, folders: bytes) -> None:
    for pattern, cause, fix in _STRAY:
        if stray := re.compile(rb"(?m)^(?:%s)" % pattern).search(text, start, end):
            raise DiffError(stray.start(), cause, fix)
    # In any language, `diff -r` names one of its two folders when it tells of a file that it leaves out.
    for line in (
        re.compile(rb"(?m)^(?!diff ).* (?:%s)(?:/| ?: ).*" % folders).finditer(text, start, end) if folders else ()
    ):
        if not _LEFTOVER.search(line[0]):
            fix = "make it with `diff -ruN` or `git diff --binary`; or delete this line, if that file does not matter"
            raise DiffError(line.start(), "diff has left this file's change out", fix)


def sections(text: bytes, position: int = 0) -> Iterator[Section]:
    """Each file's part of a text that ends with a newline. Raises DiffError if a change would be passed over."""
    recursive = re.search(
        rb"\ndiff (?=.{0,200}?-[a-zA-Z]{0,9}r)(?!--git )(?:\S++ )+?(/?[^/\s]++)/\S++ (/?[^/\s]++)/\S++\n", b"\n" + text
    )
    folders = b"|".join(map(re.escape, recursive.groups())) if recursive else b""
    while start := START.search(text, position):
        _check_prose(text, position, start.start(), folders)
        header = _HEADER.match(text, start.start())
        assert header
        before, hunks, position = text[position : start.start()], [], header.end()
        while header[1] is not None and (gap := _NEXT_HUNK.match(text, position)):
            hunk, position = _hunk(text, gap.end())
            hunks.append(hunk)
        if header[1] is not None and not hunks:
            _check_prose(text, position, len(text), folders)
            raise DiffError(start.start(), "this file has no hunk", "save it again from where it came, unedited")
        if re.search(rb"\ndeleted file mode \d+\nindex (?!e69de29)\S+\n\Z", header[0]):
            raise DiffError(start.start(), "the deleted file's lines are missing", "make it without git's -D option")
        closing = b"\n" if b"\nGIT binary patch\n" in header[0] and not header[0].endswith(b"\n\n") else b""
        yield Section(before, header[0] + closing, (header[1], header[2]) if hunks else None, hunks)
    _check_prose(text, position, len(text), folders)
