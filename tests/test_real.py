"""Builds of real llama.cpp. They share one home, so that later ones find the cache warm."""

import json
import shutil
import subprocess
import urllib.request
from pathlib import Path

import history
import pytest
from conftest import SHARED
from helpers import Repo, eventually, snapshot, write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("one real build at a time")]
DEBIAN = ("--toolchain", "debian", "--gfx", "gfx1201")


def gpu_files(real, a, b):
    ran = real.start("diff", a["id"], b["id"], "--json").communicate()[0]
    return [item["name"] for item in json.loads(ran)["differences"] if item["kind"] == "gpu code"]


@pytest.mark.parametrize("name", ["upstream", "rdna4-tunables", "vulkan"])
def test_the_server_answers_with_its_page(real, name):
    real("build", name, *DEBIAN)
    assert "build 12651, commit f5e6915c2" in real("run", name, "--", "llama-server", "--version").stderr
    pages = []

    def answers():
        request = urllib.request.Request("http://127.0.0.1:18471/", headers={"Accept-Encoding": "gzip"})
        try:
            pages.append(urllib.request.urlopen(request, timeout=5).headers["Content-Type"])
        except OSError:
            return bool(pages)
        return True

    with real.start("run", name, "--", "llama-server", "--port", "18471", stderr=subprocess.DEVNULL) as server:
        eventually(answers)
        server.terminate()
    assert pages[0].startswith("text/html") and server.returncode == 0


def test_vulkan_lists_mesas_cpu_device(real):
    real("build", "vulkan", *DEBIAN)
    assert (
        "llvmpipe"
        in real("run", "vulkan", "--", "llama-cli", "--list-devices", env={"GGML_VK_VISIBLE_DEVICES": 0}).stdout
    )


def test_the_tunables_change_gpu_code_only_when_they_are_changed(real):
    stock = real.json("build", "upstream", *DEBIAN)
    patched = real.json("build", "upstream", *DEBIAN, "--with", "rdna4-tunables")
    assert gpu_files(real, stock, patched) == []
    tuned = real.json("build", "upstream", *DEBIAN, "--with", "rdna4-tunables", "-DGGML_HIP_RDNA4_MMVQ_NWARPS=4")
    assert gpu_files(real, stock, tuned) == ["ggml/src/ggml-cuda/mmvq.cu gfx1201"]


@pytest.mark.parametrize("name", ["rdna4-tunables", "vulkan"])
def test_the_plain_compiler_gives_the_caches_bytes(real, name):
    real("build", name, *DEBIAN)
    assert "same bytes as the stored build" in real("build", name, *DEBIAN, "--no-cache").stderr


# Each is changed by upstream in the steps that are replayed.
PATCHED = (
    "common/common.h", "common/speculative.h", "src/llama-arch.h", "src/llama-batch.h", "src/llama-graph.h",
    "src/llama-model.h", "src/models/models.h", "tools/server/server-common.h", "tools/server/server-task.h",
    "ggml/include/ggml-backend.h", "ggml/src/ggml-cuda/common.cuh",
)  # fmt: skip


def test_a_replay_of_real_nights(real, tmp_path):
    """Every night's tree is the one that `git rebase` gives. Three of the nights are built."""
    for leftovers in ("rebases", "resolutions"):  # of an earlier run
        shutil.rmtree(SHARED.data / leftovers, ignore_errors=True)
    steps = history.make(SHARED, SHARED.cache / "history")
    upstream = Repo(steps).clone(tmp_path / "upstream")
    upstream.git("checkout", "-q", "-B", "nightly", f"b{history.STEPS[0]}")
    pin = upstream.head
    fork = upstream.clone(tmp_path / "fork")
    for path in PATCHED:
        assert upstream.git("diff", "--name-only", pin, f"b{history.STEPS[-1]}", "--", path)
        fork.commit({path: (fork.path / path).read_bytes() + b"// patched\n"}, f"Touch {Path(path).name}")
    taken = "common/jinja/value.h"
    fork.commit({taken: upstream.raw("show", f"b11311:{taken}")}, "What upstream takes in")
    clash = "ggml/src/ggml-cuda/mma.cuh"
    changed = upstream.raw("diff", "-U0", "b11393", "b11401", "--", clash).split(b"\n@@ -")[1]
    lines = (fork.path / clash).read_bytes().split(b"\n")
    lines[int(changed.split()[0].split(b",")[0]) - 1] += b" // mine"
    fork.commit({clash: b"\n".join(lines)}, "What conflicts")
    fork.git("format-patch", "-q", "-o", tmp_path / "recipes/p", pin)
    source = f"source: {{repo: {upstream.path}, commit: {pin}, track: nightly}}\n"
    write(tmp_path / "recipes/replay.yaml", source + "patches: [{series: p}]\nbinaries: [llama-server, llama-bench]\n")

    conflicts = ["src/llama-arch.h", clash]  # on one night, upstream changes the end of the first too

    def resolve(path):
        text = path.read_text()
        start, middle, end = (text.index(f"\n{sign * 7}") for sign in "<=>")
        theirs = text[text.index("\n", start + 1) : middle]
        write(path, text[:start] + theirs + "\n// still mine" + text[text.index("\n", end + 1) :])

    seen = {}
    for number in history.STEPS[1:]:
        upstream.git("reset", "-q", "--hard", f"b{number}")
        if number == 11401:
            before = snapshot(tmp_path / "recipes")
            stopped = real.json("rebase", "replay", status=1)
            assert [patch["files"][0] for patch in stopped["patches"] if patch["status"] == "conflict"] == conflicts
            theirs = ("pull", "-q", "--rebase")
            for name in conflicts:
                resolve(Path(stopped["path"], name))
                real("rebase", "replay", "--continue", status=int(name != clash))
                with pytest.raises(subprocess.CalledProcessError):
                    fork.git(*theirs)
                resolve(fork.path / name)
                fork.git("add", "-u")
                theirs = ("rebase", "--continue")
            fork.git(*theirs)
            for name, content in before.items():  # as if that night's result had been thrown away
                write(tmp_path / "recipes" / name, content)
        else:
            fork.git("pull", "-q", "--rebase")
        if number in (11378, 11382, 11393):
            [night] = real.json("nightly", "replay", *DEBIAN)
            assert night["status"] == "built"
            print(f"b{number}: built in {night['seconds']} s; GPU code changed in {night['gpu_files']}")
        else:
            night = real.json("rebase", "replay")
        seen[number] = [patch["status"] for patch in night["patches"]]
        assert real.json("check", "replay", "--fetch")[0]["tree"] == fork.tree
    print(seen)
    assert seen[11311].count("upstreamed") == 1 and seen[11401][-1] == "merged"
    assert not [number for number, statuses in seen.items() if "conflict" in statuses]
