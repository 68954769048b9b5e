"""Reads patch files: plain diffs, mails and mailboxes, as they are really saved."""

import re
from dataclasses import dataclass
from functools import cached_property

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.plan import Origin

MAX_BYTES = 64 << 20

ORIGIN_HEADER = re.compile(rb"(?m)^X-Origin: ([0-9a-f]{64}) (.+)$")
_MAIL_START = re.compile(rb"(?m)^(?=From \S+ +\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4}$)")
_DIFF_START = re.compile(rb"(?m)^(?:diff --git |--- .*\n\+\+\+ )")
_SIGNATURE = re.compile(rb"(?m)^-- ?\n\d.*\s*\Z")


@dataclass(frozen=True)
class Message:
    text: str
    author: str | None = None
    email: str | None = None
    date: str | None = None  # as git stores it


@dataclass(frozen=True)
class Change:
    """One patch: a diff, and the mail headers and words before it."""

    name: str
    diff: bytes
    preamble: bytes = b""
    sha256: str | None = None  # of the file that it came in
    origin: Origin | None = None
    entry: int | None = None  # which of the recipe's entries gave it

    @cached_property
    def digest(self) -> str:
        return files.sha256(self.diff)

    @property
    def published(self) -> str | None:
        """The URL or repo that it, or the patch that it is a rebased copy of, came from."""
        copied = ORIGIN_HEADER.search(self.preamble)
        return (self.origin.url or self.origin.repo) if self.origin else copied and copied[2].decode(errors="replace")

    @cached_property
    def message(self) -> Message:
        import email.policy
        import email.utils

        mail = email.message_from_string(self.preamble.decode(errors="replace"), policy=email.policy.default)
        if not mail["Subject"]:
            return Message(self.name)
        subject = re.sub(r"^\[[^]]*PATCH[^]]*\]\s*", "", mail["Subject"])
        body = re.split(r"(?m)^---$", str(mail.get_payload()))[0].strip()
        author, address = email.utils.parseaddr(str(mail["From"] or ""))
        date = mail["Date"] and mail["Date"].datetime
        return Message(
            f"{subject}\n\n{body}".strip(),
            author or None,
            address,
            f"{max(0, int(date.timestamp()))} {date:%z}" if date and date.tzinfo else None,
        )


def _unix(data: bytes) -> bytes:
    """Undo a conversion of the whole file to CRLF. A patch to a CRLF file has LF in its own headers."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    header = re.search(rb"(?m)^(?:diff --git |\+\+\+ |From ).*?(\r?)$", data)
    return data.replace(b"\r\n", b"\n") if header and header[1] else data


def _decoded(mail: bytes) -> bytes:
    headers, _, body = mail.partition(b"\n\n")
    encoding = re.search(rb"(?mi)^Content-Transfer-Encoding: (quoted-printable|base64)$", headers)
    if not encoding:
        return mail
    import email

    payload = email.message_from_bytes(mail).get_payload(decode=True)
    return headers + b"\n\n" + (payload if isinstance(payload, bytes) else body)


def _trimmed(diff: bytes) -> bytes:
    """Without a signature or blank lines after it. The last hunk's counts say where it ends."""
    diff += b"" if diff.endswith(b"\n") else b"\n"
    start = diff.rfind(b"\n@@ -") + 1
    hunk = re.compile(rb"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@.*\n").match(diff, start)
    if not hunk or b"\ndiff --git " in diff[start:]:
        tail = _SIGNATURE.search(diff, max(0, len(diff) - 200))
        body = diff[: tail.start() if tail else None].rstrip()
        return body + b"\n" * (1 + (b"\nGIT binary patch\n" in body[body.rfind(b"diff --git ") :]))
    old, new = (int(count or 1) for count in hunk.groups())
    end = hunk.end()
    while end < len(diff) and (old > 0 or new > 0 or diff[end : end + 1] == b"\\"):
        old -= diff[end : end + 1] in b"- \n"
        new -= diff[end : end + 1] in b"+ \n"
        end = diff.index(b"\n", end) + 1
    rest = diff[end:]
    return diff if rest.strip() and not _SIGNATURE.match(rest.lstrip()) and rest[:1] in b"+- " else diff[:end]


def _split(mail: bytes) -> tuple[bytes, bytes]:
    """A mail's message may quote a diff. Its own follows the `---` line, where it has one."""
    rule = re.search(rb"(?m)^---\n", mail)
    start = (rule and _DIFF_START.search(mail, rule.end())) or _DIFF_START.search(mail)
    first = _DIFF_START.search(mail)
    if not mail.startswith(b"From") or start is None:
        start = first
    if start is None:
        return _SIGNATURE.sub(b"", mail), b""
    return mail[: start.start()], _trimmed(mail[start.start() :])


def parse(name: str, data: bytes, where: str | None = None) -> list[tuple[str, bytes, bytes]]:
    """The name, preamble and diff of each patch in a file. The mail of an empty commit has an empty diff."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{name} is saved as UTF-16", "write it with `git diff --output=FILE`, not `>`", where)
    if re.match(rb"\s*<(!doctype|html|\?xml)", data.removeprefix(b"\xef\xbb\xbf"), re.I):
        raise InputError(f"{name} is a web page, not a patch", "save the raw file: add .patch to its address", where)
    if b"\n" not in data and b"\r" in data:
        raise InputError(f"{name} has CR alone at its lines' ends", "save it with LF", where)
    mails = [_decoded(mail) for mail in _MAIL_START.split(_unix(data)) if mail.strip()] or [b""]
    parts = [_split(mail) for mail in mails]
    if not any(diff or preamble.startswith(b"From") for preamble, diff in parts):
        raise InputError(f"{name} holds no diff", "make it with `git format-patch` or `git diff`", where)
    if len(parts) == 1:
        return [(name, *parts[0])]
    return [(f"{name}#{number}", *part) for number, part in enumerate(parts, 1)]
