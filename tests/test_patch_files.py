"""A patch is applied whole and in the right place, or refused with the true reason."""

import hashlib
import random
import re
import subprocess

import pytest
from helpers import Repo, numbered, write

from rocmforge.errors import InputError, TreeError, WorkError
from rocmforge.recipe import adjust, load
from rocmforge.source import patchfile, patchstore, tree
from rocmforge.source.patchfile import Change

pytestmark = pytest.mark.quick
FILES = {
    "NOTES": "title\n--\n-- more\nend\n--\n",
    "a.txt": numbered("a"),
    "lib/a.txt": numbered("a"),
    "gaps.txt": "one\ntwo\n\n\n\nthree\n",
    "same.txt": "x\ny\n" * 10,
}


@pytest.fixture
def repo(tmp_path, store):
    repo = Repo.create(tmp_path / "upstream", FILES)
    repo.pin = store.obtain(repo.head, str(repo.path))
    return repo


@pytest.fixture
def applied(repo, store):
    return lambda data: tree.fit_and_apply(store, repo.pin, patchfile.parse("x.patch", data))


def diff(*args, cwd):
    return subprocess.run(["diff", *map(str, args)], cwd=cwd, capture_output=True).stdout


@pytest.mark.parametrize(
    "command",
    [
        "format-patch --stdout -p -2",
        "format-patch --stdout -2 --cover-letter --interdiff=HEAD~",
        "format-patch --stdout -2 --cover-letter",
        "format-patch --stdout -2 --start-number=0",
        "format-patch --stdout -2 --attach",
        "format-patch --stdout -2 -U0",
        "show HEAD~ HEAD",
        "show --stat -p HEAD~ HEAD",
        "log --reverse -p --oneline -2",
        "diff -U0 HEAD~2",
        "diff --no-prefix HEAD~2",
        "diff --no-prefix -U0 HEAD~2",
        "diff --src-prefix=old/x/ --dst-prefix=new/x/ HEAD~2",
    ],
)
def test_each_form_that_git_writes_gives_gits_tree(repo, applied, command):
    repo.commit({"NOTES": "title\nend\n", "lib/a.txt": ("a line 3\n", "a line 3\nhere\n"), "lib/new.h": "new\n"})
    repo.commit({"same.txt": "x\ny\n" * 6 + "y\n" + "x\ny\n" * 3, "gaps.txt": None})
    assert applied(repo.raw(*command.split())).tree == repo.tree


@pytest.mark.parametrize("context", ["-u", "-U0"])
@pytest.mark.parametrize(
    "names",
    [
        ("lib/a.txt.orig", "lib/a.txt"),
        ("./lib/a.txt.orig", "./lib/a.txt"),
        ("../upstream/lib/a.txt.orig", "../upstream/lib/a.txt"),
        ("{}/lib/a.txt.orig", "{}/lib/a.txt"),
    ],
)
def test_diff_finds_its_file_at_any_depth_and_records_no_path(repo, applied, context, names):
    repo.commit({"lib/a.txt": ("a line 3\n", "a line 3\nhere\n")})
    write(repo.path / "lib/a.txt.orig", FILES["lib/a.txt"])
    patched = applied(diff(context, *(name.format(repo.path) for name in names), cwd=repo.path))
    assert patched.tree == repo.tree
    assert str(repo.path) not in patchstore.to_plan(patched.changes[0]).diff


def test_a_diff_of_two_folders_keeps_its_digest(repo, applied, tmp_path):
    for name, content in FILES.items():
        write(tmp_path / "old" / name, content)
    repo.commit({"a.txt": ("line 3\n", "3\n"), "lib/new.h": "new\n", "gaps.txt": None})
    data = diff("-ruN", "-x.git", "old", "upstream", cwd=tmp_path)
    [change] = applied(data).changes
    assert change.diff == data[data.index(b"--- ") :]


@pytest.mark.parametrize(
    "remark", ["Only in new/lib: x.h", "Nur in old: x.h.", "Binärdateien old/x und new/x sind verschieden."]
)
def test_a_diff_of_two_folders_that_leaves_a_file_out_is_refused(remark):
    text = "Only in new: build\ndiff -ru old/a new/a\n--- old/a\n+++ new/a\n@@ -1 +1 @@\n-1\n+2\n"
    assert len(patchfile.parse("x", text.encode())) == 1
    with pytest.raises(InputError, match="line 8: diff has left this file"):
        patchfile.parse("x", f"{text}{remark}\n".encode())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("log -p -2", "newest first"),
        ("log -p -1 --graph", "indented or quoted"),
        ("show --word-diff", "ends before any line"),
        ("format-patch --stdout -1 -D", "deleted file's lines are missing"),
    ],
)
def test_a_form_that_cannot_be_applied_is_named(repo, command, cause):
    repo.commit({"a.txt": ("a line 5\n", "five\n")})
    repo.commit({"a.txt": ("five", "5"), "gaps.txt": None})
    with pytest.raises(InputError, match=cause):
        patchfile.parse("x", repo.raw(*command.split()))


def test_a_new_file_without_prefixes_lands_in_its_folder(repo, applied):
    repo.commit({"lib/new.h": "new\n"})
    assert applied(b"--- /dev/null\n+++ lib/new.h\n@@ -0,0 +1 @@\n+new\n").tree == repo.tree


def test_a_series_file_may_give_the_strip(repo, recipe, project, store):
    write(project / "recipes/p/new.patch", "--- /dev/null\n+++ fresh/new.h\n@@ -0,0 +1 @@\n+new\n")
    write(project / "recipes/p/series", "new.patch -p0\n")
    recipe(repo, "patches: [{series: p}]\n")
    repo.commit({"fresh/new.h": "new\n"})
    assert tree.prepare(store, load.load(store.home, "mine")).tree == repo.tree


def test_without_context_a_hunk_moves_only_where_one_place_fits(repo, applied):
    repo.commit({"a.txt": ("a line 9\n", "nine\n")})
    assert applied(b"--- a/a.txt\n+++ b/a.txt\n@@ -2 +2 @@\n-a line 9\n+nine\n").tree == repo.tree
    with pytest.raises(TreeError, match="no context"):
        applied(b"--- a/same.txt\n+++ b/same.txt\n@@ -2 +2 @@\n-x\n+z\n")
    repo.commit({"a.txt": ("a line 3\n", "a line 3\nhere\n")})
    with pytest.raises(TreeError, match="another version of a"):
        applied(repo.raw("diff", "-U0", "HEAD~"))


def test_lines_added_by_hand_are_applied(repo, applied):
    repo.commit({"a.txt": ("a line 5\n", "five\n"), "n.h": "A\n"})
    edited = repo.mail().replace(b"+five\n", b"+five\n+more\n").replace(b"+A\n", b"+A\n+B\n")
    repo.commit({"a.txt": ("five\n", "five\nmore\n"), "n.h": "A\nB\n"})
    assert applied(edited).tree == repo.tree


def test_trimmed_blank_context_is_put_back(repo):
    repo.commit({"gaps.txt": ("two", "2")})
    whole = repo.raw("diff", "HEAD~")
    assert patchfile.parse("x", whole.rstrip())[0].diff == whole


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda mail: mail.replace(b"+five\n", b""), "counts 7 old and 7 new lines, but 7 and 6"),
        (lambda mail: mail.replace(b" a line 4\n", b" a line\n4\n"), "ends before any line"),
        (lambda mail: mail[: mail.index(b"+five")], "counts 7 old"),
        (lambda mail: mail[: mail.index(b"@@")], "has no hunk"),
        (lambda mail: mail[: mail.index(b"diff --git")] + b"[cut]\n", "changes that it lists are missing"),
        (lambda mail: mail.replace(b"@@ -2,7", b"@@ -2,x"), "header is broken"),
        (lambda mail: mail.replace(b"+++ b/a.txt\n", b""), "header is cut off"),
        (lambda mail: mail.replace(b"-- \n", b"\n+1 from me\n-- \n"), "counts 7 old"),
        (lambda mail: mail.replace(b"-- \n", b"Binary files a/x and b/x differ\n-- \n"), "binary file is missing"),
        (lambda mail: mail.replace(b"diff --git a/a.txt b/a.txt", b"diff --cc a.txt"), "merge commit"),
    ],
)
def test_a_patch_that_is_not_whole_is_refused(repo, spoil, cause):
    repo.commit({"a.txt": ("a line 5\n", "five\n")})
    with pytest.raises(InputError, match=rf"damaged at line \d+: .*{cause}"):
        patchfile.parse("x.patch", spoil(repo.mail()))


@pytest.mark.parametrize(("old", "new"), [(b"\n", b" \n"), (b"a line", b"a\tline")])
def test_changed_white_space_is_named(repo, applied, old, new):
    repo.commit({"a.txt": ("a line 5\n", "five\n")})
    with pytest.raises(TreeError) as raised:
        applied(repo.raw("diff", "HEAD~").replace(old, new))
    assert "spaces, tabs or line ends" in raised.value.fix


def test_no_author_or_message_is_in_a_recorded_diff(repo, applied, store):
    repo.commit({"one": "1\n"}, "first secret")
    repo.commit({"two": "2\n"}, "second secret")
    changes = applied(repo.raw("show", "HEAD~", "HEAD")).changes
    assert [change.message.text for change in changes] == ["first secret", "second secret"]
    recorded = [patchstore.to_plan(change) for change in changes]
    for file in patchstore.from_range(store, str(repo.path), repo.pin, repo.head, None):
        recorded += map(patchstore.to_plan, patchstore.changes_in(file))
    assert len(recorded) == 4 and not re.search("secret|Author|example.org", repr(recorded))


def test_a_diff_that_an_older_release_misread_still_gives_its_tree(repo, store):
    repo.commit({"NOTES": "title\n-- more\nend\n--\n", "a.txt": ("a line 3\n", "a line 3\nhere\n")})
    mail = repo.raw("format-patch", "--stdout", "-p", "-U0", "-1")
    recorded = mail[mail.index(b"diff --git a/a.txt") : mail.index(b"-- \n")]
    found = patchstore.recorded_change(("x", mail, None), hashlib.sha256(recorded).hexdigest())
    repo.commit({"NOTES": FILES["NOTES"], "a.txt": FILES["a.txt"] + "here\n"})
    assert tree.apply(store, repo.pin, [found]).tree == repo.tree
    assert tree.apply(store, repo.pin, [Change("embedded", recorded)]).tree == repo.tree


def test_random_edits_arrive_whole_in_any_form(repo, applied):
    rng = random.Random(12)
    words = ["--", "-- ", "---", "", " ", "x", "y", "++ b", "@@ -1 +1 @@", "\\ x", "2.39.5", "1 file changed"]
    for _ in range(20):
        repo.git("reset", "-q", "--hard", repo.pin)
        for _ in range(2):
            name = rng.choice(list(FILES))
            lines = (repo.path / name).read_text().split("\n")
            for _ in range(3):
                at = rng.randrange(len(lines) + 1)
                lines[at : at + rng.randint(0, 2)] = rng.choices(words, k=rng.randint(0, 2))
            repo.commit({name: "\n".join([*lines, ""][: len(lines) + rng.randint(0, 1)])})
        form = rng.choice(["format-patch --stdout -p -2", "format-patch --stdout -2", "show HEAD~ HEAD"]).split()
        form += [f"-U{rng.choice([0, 1, 3])}", *rng.choice([[], ["--no-prefix"]])]
        assert applied(repo.raw(*form)).tree == repo.tree, form


@pytest.mark.parametrize(
    ("name", "left"),
    [("fix", "fix-kv 01-a 01-b"), ("fix-kv.patch", "fix 01-a 01-b"), ("recipes/01-b.patch", "fix fix-kv 01-a")],
)
def test_without_takes_only_what_it_names(repo, recipe, project, store, name, left):
    names = ["fix", "fix-kv", "01-a", "01-b"]
    for each in names:
        write(project / f"recipes/{each}.patch", f"--- /dev/null\n+++ b/{each}\n@@ -0,0 +1 @@\n+new\n")
    recipe(repo, "patches:\n" + "".join(f"  - file: {each}.patch\n" for each in names))

    def without(name):
        return patchstore.gather(store, adjust.without_patches(load.load(store.home, "mine"), [name]))

    assert [change.name for change in without(name)] == [f"{each}.patch" for each in left.split()]
    with pytest.raises(InputError, match="more than one patch"):
        without("01")
    with pytest.raises(InputError, match="has no patch"):
        without("elsewhere/fix.patch")


@pytest.mark.parametrize(("item", "file"), [("stack: s", "patches/s.yaml"), ("series: p", "recipes/p/series")])
def test_an_empty_list_of_patches_is_refused(repo, recipe, project, store, item, file):
    write(project / file, "")
    recipe(repo, f"patches: [{{{item}}}]\n")
    with pytest.raises(InputError, match=r"lists no patches|is empty"):
        tree.prepare(store, load.load(store.home, "mine"))


def test_a_failure_of_git_names_its_command(store):
    with pytest.raises(WorkError, match="git read-tree failed"):
        store.git("-c", "checkout.workers=0", "read-tree", "nothing")
