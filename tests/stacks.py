"""An upstream, a fork of it, and a recipe whose patches are the fork's commits."""

import hashlib
import json
import subprocess
from pathlib import Path

from click.testing import CliRunner
from helpers import Cli, Repo, numbered, write

from rocmforge.cli import cli as commands
from rocmforge.errors import RocmforgeError


class InProcess(Cli):
    """The command line without the time that Python takes to start. A `status` of None accepts any."""

    def __call__(self, *args, status=0):
        result = CliRunner().invoke(commands, list(map(str, args)))
        code, said, error = result.exit_code, result.stderr, result.exception
        if isinstance(error, RocmforgeError):
            code, said = error.status, f"{said}error: {error.text}"
        elif error and not isinstance(error, SystemExit):
            raise error
        assert status in (code, None), f"exit {code}\n{result.stdout}\n{said}"
        return subprocess.CompletedProcess(args, code, result.stdout, said)


def line(name, number, new):
    """The edit that replaces one line of a numbered file."""
    return {f"{name}.txt": (f"{name} line {number}\n", f"{new}\n")}


class Stack:
    def __init__(self, upstream, project, cli):
        self.upstream, self.cli = upstream, cli
        self.fork = upstream.clone(project.parent / "fork")
        self.pin = upstream.head
        self.folder = project / "recipes"
        self.path = self.folder / "mine.yaml"

    @classmethod
    def create(cls, tmp_path, project):
        content = {f"{name}.txt": numbered(name) for name in "abcd"}
        content |= {"dos.txt": numbered("dos").replace("\n", "\r\n"), "blob": b"\0one", "tool.sh": "echo\n"}
        return cls(Repo.create(tmp_path / "upstream", content), project, InProcess(project))

    def patch(self, name, files):
        self.fork.commit(files, name)
        number = len(list(self.folder.glob("p/*.patch"))) + 1
        return write(self.folder / f"p/{number:02}-{name}.patch", self.fork.mail())

    def save(self, patches="  - series: p  # my patches\n", more=""):
        source = f"source:\n  repo: {self.upstream.path}\n  commit: {self.pin}  # the pin\n  track: master\n"
        return write(self.path, f"# My recipe\n{source}patches:\n{patches}tree: {self.fork.tree}\n{more}")

    def rebase(self, *args, status=0):
        self.result = self.cli.json("rebase", "mine", *args, status=status)
        return [patch["status"] for patch in self.result["patches"]]

    @property
    def work(self):
        return Repo(self.result["path"])

    def tree(self, name="mine"):
        return self.cli.json("check", name, "--fetch")[0]["tree"]

    def git_rebase(self):
        self.fork.git("pull", "-q", "--rebase")
        return self.fork.tree


def publish(holder, fork, base, name):
    mails = {
        path.name: path.read_bytes()
        for path in map(Path, fork.git("format-patch", "-o", fork.path / ".git" / name, base).split())
    }
    release = {
        "release": name,
        "base": base[:9],
        "base_tree": fork.git("rev-parse", f"{base}^{{tree}}"),
        "tree": fork.tree,
        "patches": {file: hashlib.sha256(mail).hexdigest() for file, mail in mails.items()},
    }
    return holder.commit(
        {f"patches/{file}": mail for file, mail in mails.items()} | {"release.json": json.dumps(release)}
    )
