"""Random lives of a patch stack, through the command line.

After every step, each line that the user wrote is still in a plain file, no file outside the recipe's folder has
changed, and the stack has each line that nobody took out. Where git needs no person, the tree is git's.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path

import pytest
from helpers import GIT_ENV, MINI, Repo, numbered, snapshot, write
from hypothesis import HealthCheck, Phase, note, seed, settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from stacks import InProcess

WRITTEN = re.compile(rb"written-\d+-")
# Few files and near lines, so that changes meet.
EDITS = st.tuples(
    st.integers(0, 2), st.sampled_from([1, 2, 4, 9]), st.sampled_from(["replace", "insert", "delete", "new"])
)
COMMITS = st.lists(st.lists(EDITS, min_size=1, max_size=2), min_size=1, max_size=2)
FORMS = [
    "format-patch --stdout",
    "format-patch --stdout -p",
    "log --reverse -p",
    "diff",
    "diff -U0",
    "diff --no-prefix",
]
UPSTREAM = st.lists(
    st.one_of(EDITS, EDITS, st.sampled_from(["take", "squash", "revert", "take and revert", "rename"])),
    min_size=1,
    max_size=3,
)
STEPS = Counter()


def succeeds(repo, *args, input=b""):
    command = ["git", *map(str, args)]
    return not subprocess.run(
        command, cwd=repo.path, env=os.environ | GIT_ENV, input=input, capture_output=True
    ).returncode


def waiting(machine):
    return machine.work is not None


def idle(machine):
    return machine.work is None


class Life(RuleBasedStateMachine):
    def __init__(self, root, monkeypatch):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=root))
        self.home, self.project, self.documents = (self.root / name for name in ("home", "project", "documents"))
        self.upstream = Repo.create(self.root / "upstream", {f"x/{name}.h": numbered(name, 14) for name in "ab"}, MINI)
        source = f"source: {{repo: {self.upstream.path}, commit: {self.upstream.head}, track: master}}\n"
        self.recipe = write(self.project / "recipes/mine.yaml", f"{source}backend: cpu\nbinaries: [llama-cli]\n")
        monkeypatch.setenv("ROCMFORGE_HOME", str(self.home))
        monkeypatch.chdir(self.project)
        self.cli, self.numbers = InProcess(self.project), count(1)
        self.written = set()  # all that the user gave to rocmforge
        self.wanted = set()  # what the stack must hold once the rebase that is under way has ended
        self.outside, self.backups = {}, []
        self.work = self.checkout = None
        STEPS["lives"] += 1

    def teardown(self):
        os.chdir(self.root.parent)
        shutil.rmtree(self.root)

    def run(self, *args):
        """A command's result if it did all its work, else None."""
        before = self.tree()
        done = self.cli(*args, "--json", status=None)
        note(f"    rocmforge {' '.join(map(str, args))}: exit {done.returncode}\n{done.stderr}")
        assert "please report this" not in done.stderr
        result = json.loads(done.stdout or "{}")
        result = result[0] if isinstance(result, list) else result
        self.backups += [(result["backup"], before)] if result.get("backup") else []
        self.work = next((Repo(path.parents[1]) for path in self.home.glob("rebases/*/.git/rocmforge.json")), None)
        STEPS["commands"] += 1
        STEPS.update(patch["status"] for patch in result.get("patches", ()) if isinstance(patch, dict))
        if done.returncode and args[0] != "nightly":
            assert self.tree() == before
            return None
        return result

    def tree(self):
        return self.cli.json("check", "mine", "--fetch")[0]["tree"]

    def pin(self):
        return re.search(r"commit: (\w+)", self.recipe.read_text())[1]

    def lines_in(self, tree):
        found = subprocess.run(["git", "--git-dir", self.home / "git", "grep", "written-", tree], capture_output=True)
        return set(WRITTEN.findall(found.stdout))

    def own_lines(self):
        return self.lines_in(self.tree()) - self.lines_in(self.pin())

    def fresh_checkout(self):
        """With upstream's whole history, so that git can rebase in it."""
        repo = Repo(self.cli.json("checkout", "mine", self.root / f"checkout-{next(self.numbers)}")["path"])
        repo.git("fetch", "-q", "--depth=1000", "upstream")
        return repo

    def edit(self, folder, edit, author="written"):
        file, at, kind = edit
        text, paths = f"{author}-{next(self.numbers)}-\n", sorted(folder.glob("x/*.h"))
        path = paths[file % len(paths)]
        lines = path.read_text().splitlines(keepends=True)
        lines[at : at + (kind != "insert")] = [] if kind == "delete" else [text]
        write(*((folder / f"x/new{next(self.numbers)}.h", text) if kind == "new" else (path, "".join(lines))))

    def commit(self, repo, commits, author="written"):
        for edits in commits:
            for edit in edits:
                self.edit(repo.path, edit, author)
            repo.commit({}, f"change {next(self.numbers)}")

    def ended(self):
        if idle(self):
            assert self.wanted <= self.lines_in(self.tree()), "the stack has lost a line"

    @initialize(commits=st.lists(COMMITS, min_size=1, max_size=2), as_series=st.booleans())
    def start(self, commits, as_series):
        repo = self.fresh_checkout()
        self.commit(repo, [edits for some in commits for edits in some])
        mails = repo.git("format-patch", "--always", "-o", self.recipe.parent / "p", self.pin()).split()
        items = ["series: p"] if as_series else [f"file: p/{Path(mail).name}" for mail in mails]
        write(self.recipe, self.recipe.read_text() + "patches:\n" + "".join(f"  - {item}\n" for item in items))
        self.written |= set(WRITTEN.findall(b"".join(snapshot(self.project).values())))
        assert self.tree() == repo.tree

    @precondition(idle)
    @rule(commits=COMMITS, form=st.sampled_from(FORMS))
    def add_file(self, commits, form):
        repo = self.fresh_checkout()
        start, was = repo.head, repo.tree
        self.commit(repo, commits)
        if repo.tree != was:
            path = write(self.documents / f"{next(self.numbers)}/fix.patch", repo.raw(*form.split(), f"{start}..HEAD"))
            self.outside[path] = path.read_bytes()
            if self.run("patch", "add", "mine", path):
                assert self.tree() == repo.tree
            else:
                STEPS["refused files"] += 1

    @precondition(idle)
    @rule(commits=COMMITS)
    def add_pull_request(self, commits):
        number, oracle = next(self.numbers), self.fresh_checkout()
        self.upstream.git("checkout", "-q", "--detach")
        self.commit(self.upstream, commits, "pulled")
        self.upstream.git("update-ref", f"refs/pull/{number}/head", "HEAD")
        self.upstream.git("checkout", "-q", "master")
        oracle.git("fetch", "-q", "upstream", f"refs/pull/{number}/head")
        self.wanted = self.own_lines()
        added = self.run("patch", "add", "mine", number)
        if succeeds(oracle, "cherry-pick", "--keep-redundant-commits", "upstream/master..FETCH_HEAD"):
            assert not added or self.tree() == oracle.tree
            assert idle(self), "a conflict where git has none"
            self.wanted &= self.lines_in(self.tree())
        self.ended()

    @rule(
        commits=COMMITS,
        how=st.sampled_from(["commit", "amend", "drop", "pause"]),
        export=st.booleans(),
        renew=st.booleans(),
    )
    def edit_in_a_checkout(self, commits, how, export, renew):
        if renew or not self.checkout:
            self.checkout, self.made_from = self.fresh_checkout(), self.tree()
            self.checkout.pin = self.pin()
        repo = self.checkout
        if how in ("amend", "drop") and repo.head != repo.pin:
            repo.git("reset", "-q", "--soft" if how == "amend" else "--hard", "HEAD~")
        self.commit(repo, commits)
        if how == "pause":
            assert not succeeds(repo, "rebase", "--exec=false", repo.pin)
        is_whole = how != "pause" and self.tree() == self.made_from
        if export or how == "pause":
            before = self.tree()
            if self.run("patch", "export", repo.path):
                assert is_whole or self.tree() == before, "an export from a paused or stale checkout"
                assert self.tree() == repo.tree
                self.made_from, self.written = repo.tree, self.written | self.own_lines()
        if how == "pause":
            repo.git("rebase", "--abort")

    def change_upstream(self, changes):
        upstream = self.upstream
        for change in changes:
            if change in ("take", "squash", "take and revert"):
                repo = self.fresh_checkout()
                commits = repo.git("rev-list", f"{self.pin()}..").split() or ["HEAD"]
                diff = repo.raw("diff", self.pin(), commits[0] if change == "squash" else commits[-1])
                succeeds(upstream, "apply", input=diff)
                upstream.commit({}, change)
            if change in ("revert", "take and revert") and upstream.git("rev-list", "--count", "HEAD") != "1":
                succeeds(upstream, "revert", "--no-edit", "HEAD")
            elif change == "rename":
                upstream.git("mv", min(upstream.path.glob("x/*.h")), f"x/moved{next(self.numbers)}.h")
                upstream.commit({}, change)
            elif isinstance(change, tuple):
                self.commit(upstream, [[change]], "upstream")

    def follow(self, changes, *command):
        self.change_upstream(changes)
        oracle, old, self.wanted = self.fresh_checkout(), self.pin(), self.own_lines()
        self.run(*command)
        if succeeds(oracle, "rebase", "--onto", self.upstream.head, old):
            assert (self.pin(), self.tree()) == (self.upstream.head, oracle.tree)
            STEPS["trees equal to git's"] += 1
        self.ended()

    @precondition(idle)
    @rule(changes=UPSTREAM)
    def rebase(self, changes):
        self.follow(changes, "rebase", "mine")

    @precondition(idle)
    @rule(changes=UPSTREAM)
    def nightly(self, changes):
        self.follow(changes, "nightly", "mine")

    @precondition(waiting)
    @rule(
        makes=st.sampled_from([None, "x/made{}.h", "notes{}.txt"]),
        then=st.sampled_from(["--continue", "--continue", "--skip", "--abort"]),
    )
    def resolve(self, makes, then):
        """Keep both sides of each conflict, with a line of one's own, and perhaps make a file."""
        conflicts = [self.work.path / name for name in self.work.git("diff", "--name-only", "--diff-filter=U").split()]
        assert conflicts, "the work folder shows no conflict"
        lines = [f"written-{next(self.numbers)}-".encode() for _ in range(2)]
        for path in filter(Path.exists, conflicts):
            write(path, re.sub(rb"(?m)^[<>]{7}.*\n", b"", path.read_bytes()).replace(b"=======", lines[0]))
            self.written |= set(WRITTEN.findall(path.read_bytes())) & {lines[0]}
        if makes:
            write(self.work.path / makes.format(next(self.numbers)), lines[1] + b"\n")
            self.written.add(lines[1])
        if then == "--continue":
            self.wanted |= {lines[1]} if makes and makes.endswith(".h") else set()
        elif then == "--skip":
            self.wanted -= set(WRITTEN.findall(self.work.raw("show", "CHERRY_PICK_HEAD")))
        else:
            self.wanted = set()
        self.run("rebase", "mine", then)
        self.ended()

    @precondition(lambda self: self.backups)
    @rule(which=st.integers(0, 3))
    def restore(self, which):
        backup, tree = self.backups[-1 - which % len(self.backups)]
        assert self.run("patch", "restore", backup)
        assert self.tree() == tree
        self.wanted = set()

    @invariant()
    def nothing_is_lost(self):
        kept = [self.project, self.documents, self.home / "backups", self.home / "rebases", self.home / "config"]
        files = (path for folder in kept for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
        assert self.written <= {line for path in files for line in WRITTEN.findall(path.read_bytes())}, "a line is gone"
        assert {path: path.exists() and path.read_bytes() for path in self.outside} == self.outside


def live(tmp_path, monkeypatch, lives, steps, number):
    options = settings(
        max_examples=lives,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    STEPS.clear()
    run_state_machine_as_test(seed(number)(lambda: Life(tmp_path, monkeypatch)), settings=options)
    print(dict(STEPS))
    assert STEPS["trees equal to git's"] and not STEPS["refused files"]


def test_a_few_lives(home, tmp_path, monkeypatch):
    live(tmp_path, monkeypatch, lives=4, steps=8, number=1)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(2, 8))
def test_many_lives(home, tmp_path, monkeypatch, number):
    live(tmp_path, monkeypatch, lives=12, steps=20, number=number)
