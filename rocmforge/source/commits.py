"""Turns git commits into patches, in the same way in every repo."""

import re
from collections.abc import Sequence

from rocmforge.source.git import Git
from rocmforge.source.patchfile import Change

# Options that make git give the same diff in every repo.
STABLE = (
    "--patch", "--full-index", "--binary", "--find-renames", "--unified=3", "--diff-algorithm=myers", "--no-color",
    "--no-ext-diff", "--no-textconv", "--no-notes", "--src-prefix=a/", "--dst-prefix=b/", "--submodule=short",
    "--ignore-submodules=none",
)  # fmt: skip

_MAIL_START = b"From " + b"0" * 40 + b" Mon Sep 17 00:00:00 2001\n"


def file_name(subject: str, number: int) -> str:
    """The name that `git format-patch` would give a commit's file."""
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", subject)[:52].strip("-")
    return f"{number:04}-{slug or 'patch'}.patch"


def diffs_of(git: Git, commits: Sequence[str]) -> dict[str, bytes]:
    """Each commit's diff from its parent."""
    if not commits:
        return {}
    shown = git.run("log", "--no-walk", "--stdin", "--format=commit %H", *STABLE, input="\n".join(commits).encode())
    _, *parts = re.split(rb"(?m)^commit (\w{40})\n+", shown.stdout)
    return dict(zip(map(bytes.decode, parts[::2]), parts[1::2], strict=True))


def as_changes(git: Git, base: str, tip: str) -> list[Change]:
    """A patch for each commit of base..tip, which must hold no merges."""
    if base == tip:
        return []
    log = ("log", "--reverse", f"{base}..{tip}")
    mails = git.run(*log, "-z", "--format=email", "--no-encode-email-headers", "--no-notes").stdout.split(b"\0")
    diffs = re.split(rb"(?m)^commit \w{40}\n+", git.run(*log, "--format=commit %H", *STABLE).stdout)[1:]
    changes = []
    for number, (mail, diff) in enumerate(zip(mails, diffs, strict=True), 1):
        headers, _, body = mail.partition(b"\n")[2].partition(b"\n\n")
        subject = re.search(rb"(?m)^Subject: (?:\[PATCH\])?(.*(?:\n .*)*)", headers)
        name = file_name(subject[1].decode(errors="replace") if subject else "", number)
        changes.append(Change(name, diff, _MAIL_START + headers.rstrip(b"\n") + b"\n\n" + body + b"---\n"))
    return changes
