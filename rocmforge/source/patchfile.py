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


def _split(mail: bytes) -> tuple[bytes, bytes]:
    """A mail's message may quote a diff. Its own follows the `---` line, where it has one."""
    rule = re.search(rb"(?m)^---\n", mail)
    start = (rule and _DIFF_START.search(mail, rule.end())) or _DIFF_START.search(mail)
    first = _DIFF_START.search(mail)
    if not mail.startswith(b"From") or start is None:
        start = first
    if start is None:
        return _SIGNATURE.sub(b"", mail), b""
    diff = mail[start.start() :]
    tail = _SIGNATURE.search(diff, max(0, len(diff) - 200)) if mail.startswith(b"From") else None
    diff = diff[: tail.start()] if tail else diff
    return mail[: start.start()], diff if diff.endswith(b"\n") else diff + b"\n"


def parse(name: str, data: bytes, where: str | None = None) -> list[tuple[str, bytes, bytes]]:
    """The name, preamble and diff of each patch in a file. An empty file or commit has an empty diff."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{name} is saved as UTF-16", "write it with `git diff --output=FILE`, not `>`", where)
    if re.match(rb"\s*<(!doctype|html|\?xml)", data.removeprefix(b"\xef\xbb\xbf"), re.I):
        raise InputError(f"{name} is a web page, not a patch", "save the raw file: add .patch to its address", where)
    mails = [_decoded(mail) for mail in _MAIL_START.split(_unix(data)) if mail.strip()] or [b""]
    parts = [_split(mail) for mail in mails]
    if not any(diff or not preamble or preamble.startswith(b"From") for preamble, diff in parts):
        raise InputError(f"{name} holds no diff", "make it with `git format-patch` or `git diff`", where)
    if len(parts) == 1:
        return [(name, *parts[0])]
    return [(f"{name}#{number}", *part) for number, part in enumerate(parts, 1)]
