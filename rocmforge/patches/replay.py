"""Replays a chain of commits on another base, with git's three-way merge and rerere.

The repo that it works in borrows the store's objects and checks out no file, until a person needs one.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rocmforge import process
from rocmforge.errors import WorkError
from rocmforge.patches import hunks
from rocmforge.source.git import Git
from rocmforge.source.gitstore import GitStore

_MAX_SUSPECTS = 25  # upstream commits that are tried for having taken one patch in
_CONFIG = """[core]
\tsparseCheckout = true
[rerere]
\tenabled = true
\tautoUpdate = true
[merge]
\trenameLimit = 20000
"""


@dataclass
class Replay:
    """`old` is a chain that starts with its base. `new` grows beside it, and repeats itself for a dropped patch."""

    store: GitStore
    git: Git
    old: Sequence[str]
    new: list[str]
    upstream: tuple[str, str, str]  # the repo, and its old and new commits
    taken: set[int] = field(default_factory=set)  # patches that upstream has
    reused: set[int] = field(default_factory=set)  # patches merged by a remembered resolution

    @staticmethod
    def repo(store: GitStore, folder: Path) -> Git:
        folder.mkdir(parents=True, exist_ok=True)
        git, inner = Git(folder), folder / ".git"
        git.init()
        (inner / "info").mkdir()
        (inner / "info/sparse-checkout").write_text("!/*\n")
        (inner / "objects/info/alternates").write_bytes(os.fsencode(store.git.path / "objects"))
        (store.home.resolutions).mkdir(exist_ok=True)
        (inner / "rr-cache").symlink_to(store.home.resolutions)
        with (inner / "config").open("a") as config:
            config.write(_CONFIG)
        return git

    @property
    def done(self) -> int:
        return len(self.new) - 1

    def files(self, index: int) -> list[str]:
        return self.git.names("diff-tree", "-r", "--name-only", self.old[index], self.old[index + 1])

    def unmerged(self) -> list[str]:
        return sorted({row.partition("\t")[2] for row in self.git.names("ls-files", "--unmerged")})

    def rewind(self, commit: str | None = None) -> None:
        """Forget any half-made merge, without teaching it to rerere."""
        if (shallow := self.store.path / "shallow").exists():
            shutil.copyfile(shallow, self.git.path / ".git/shallow")
        (self.git.path / ".git/MERGE_RR").unlink(missing_ok=True)
        shutil.rmtree(self.git.path / ".git/sequencer", ignore_errors=True)
        self.git("reset", "--quiet", "--hard", commit or self.new[-1])

    def _pick(self, *args: str, rerere: bool = True) -> process.Result:
        keep = ("--allow-empty", "--keep-redundant-commits", "--allow-empty-message", "--cleanup=verbatim")
        return self.git.run("-c", f"rerere.enabled={rerere}", "cherry-pick", *keep, *args, check=False)

    def commit_index(self) -> None:
        """Take the index as the next patch's result."""
        self.git("update-ref", "HEAD", self.new[-1])  # a person may have committed already
        self.git(
            "commit",
            "--quiet",
            "--allow-empty",
            "--allow-empty-message",
            "--cleanup=verbatim",
            "-C",
            self.old[self.done + 1],
        )
        self.new.append(self.git("rev-parse", "HEAD"))

    def _contains(self, commit: str, change: str) -> bool:
        self.rewind(commit)
        merged = self._pick(change, rerere=False)
        return not merged.returncode and self.git.maybe("diff-tree", "--quiet", "-r", commit, "HEAD") is not None

    def causes(self, paths: Sequence[str]) -> list[tuple[str, str]]:
        """Upstream's commits since the old pin that changed these files, newest first."""
        repo, before, after = self.upstream
        with suppress(WorkError):  # without the history, the tip stands for it
            self.store.fork_point(after, repo, before, repo)
        return self.store.git.subjects(f"{before}..{after}", "--", *(f":(literal){path}" for path in paths))

    def _taken_with(self, index: int) -> list[int]:
        """The patches that upstream took in with this one, if it did: squashed, or changed again since."""
        paths = set(self.files(index))
        suspects = [
            commit
            for commit, _ in self.causes(sorted(paths))[:_MAX_SUSPECTS]
            if paths <= set(self.store.git.names("diff-tree", "-r", "--root", "--name-only", "--no-commit-id", commit))
        ]
        group, tip = [index], self.old[index + 1]
        later = (other for other in range(index + 1, len(self.old) - 1) if paths & set(self.files(other)))
        while True:
            squashed = self.git("commit-tree", "-p", self.old[index], "-m", "squashed", f"{tip}^{{tree}}")
            if any(self._contains(commit, squashed) for commit in (self.new[-1], *suspects)):
                return group
            if (other := next(later, None)) is None:
                return []
            self.rewind(tip)
            if self._pick(self.old[other + 1], rerere=False).returncode:
                return []
            group.append(other)
            tip = self.git("rev-parse", "HEAD")

    def advance(self) -> list[str]:
        """Go on to the end, or to a conflict: then give its files, and leave it in the index."""
        while (index := self.done) < len(self.old) - 1:
            if index in self.taken:
                self.new.append(self.new[-1])
                continue
            self.rewind()
            stop = min((other for other in self.taken if other > index), default=len(self.old) - 1)
            result = self._pick(*self.old[index + 1 : stop + 1])
            self.new += self.git("rev-list", "--reverse", f"{self.new[-1]}..HEAD").split()
            if not result.returncode:
                continue
            index = self.done
            if not (self.git.path / ".git/CHERRY_PICK_HEAD").exists():
                raise WorkError(f"git cherry-pick failed: {process.complaint(result)}")
            if not self.unmerged():
                self.reused.add(index)
                self.commit_index()
            elif group := self._taken_with(index):
                self.taken |= set(group)
            else:
                self.rewind()
                self._pick(self.old[index + 1])
                return self.unmerged()
        return []

    def survey(self, paths: list[str], how: Literal["skip", "force"]) -> tuple["Replay", dict[int, list[str]]]:
        """Go on past this conflict and all later ones, by leaving each patch out or by letting it win."""
        trial = Replay(self.store, self.git, self.old, list(self.new), self.upstream, set(self.taken), set(self.reused))
        conflicts = {}
        while paths:
            conflicts[trial.done] = paths
            trial.rewind()
            if how == "skip":
                trial.new.append(trial.new[-1])
            else:
                trial._pick("--no-commit", "--strategy-option=theirs", self.old[trial.done + 1], rerere=False)
                if left := trial.unmerged():
                    self.git("update-index", "--add", "--remove", "--", *left)
                trial.commit_index()
            paths = trial.advance()
        return trial, conflicts

    def hand_over(self, result: str | None = None) -> None:
        """Check out every file, with the next patch's conflict, or a result to mend, in place."""
        self.git("config", "core.sparseCheckout", "false")
        self.git("read-tree", "--empty")
        self.rewind()
        if result:
            self.git("read-tree", "--reset", "-u", result)
        else:
            self._pick(self.old[self.done + 1])


def touched(diff: bytes) -> list[str]:
    return [file.new for file in hunks.parse(diff)]
