"""Which layer wins, which folder may supply a file, and what may not get into an option."""

import pytest
from helpers import CHECKOUT, fake_rocm, write

import rocmforge
from rocmforge import InputError, Request

pytestmark = pytest.mark.quick

SECRETS = [
    *("socks5://bob:SECRET@host.example:1080", "s3://ID:SECRET@bucket/x", "https://bob:SEC/RET@host.example/x"),
    *("bob:SECRET@host.example:8080", "PGPASSWORD=SECRET", "authToken=SECRET", "DB_PASS=SECRET", "--api-key SECRET"),
    *("Authorization: Basic SECRET", '{"password": "SECRET"}'),
]
PARENT = """extends: upstream
toolchain: debian
when:
  - gfx: gfx1201
    cmake: {A: when, B: when, GGML_HIP_RCCL: ON}
    env: {X: when, Y: when}
    hip_flags: -DWHEN
"""


def options(home, recipe, **overrides):
    words = rocmforge.preview(home, Request(recipe, **overrides)).cmake
    return dict(word[2:].split("=", 1) for word in words if word.startswith("-D"))


def test_the_command_line_beats_when(home, project):
    write(project / "recipes/parent.yaml", PARENT)
    given = options(home, "parent", defines={"A": "mine"}, settings={"rccl": "off", "hip_flags": "-DMINE"})
    assert (given["A"], given["B"], given["GGML_HIP_RCCL"]) == ("mine", "when", "OFF")
    assert given["CMAKE_HIP_FLAGS"].endswith(" -DMINE") and "WHEN" not in given["CMAKE_HIP_FLAGS"]


def test_a_child_beats_its_parents_when_and_loses_to_its_own(home, project):
    write(project / "recipes/parent.yaml", PARENT)
    write(project / "recipes/child.yaml", "extends: parent\ncmake: {A: child}\nenv: {X: child}\n")
    assert [options(home, "child")[name] for name in "AB"] == ["child", "when"]
    assert rocmforge.preview(home, Request("child")).run_env == {"X": "child", "Y": "when"}
    write(project / "recipes/own.yaml", "extends: parent\ncmake: {A: child}\nwhen: [{backend: hip, cmake: {A: own}}]\n")
    assert options(home, "own")["A"] == "own"


def test_the_current_folder_supplies_no_parent_or_stack_of_a_recipe_elsewhere(home, project):
    write(home.config / "recipes/mine.yaml", "extends: upstream\ntoolchain: debian\n")
    expected = options(home, "mine")
    write(project / "recipes/upstream.yaml", f"source: {{repo: ., commit: {'1' * 40}}}\ngfx: gfx1100\n")
    assert options(home, "mine") == expected
    assert options(home, "upstream", toolchain="debian")["LLAMA_BUILD_COMMIT"] == "1" * 9
    write(project / "patches/theirs.yaml", "patches: [{file: x.patch}]\n")
    write(home.config / "recipes/mine.yaml", "extends: upstream\npatches: [{stack: theirs}]\n")
    with pytest.raises(InputError, match="no patch stack is called theirs") as refusal:
        options(home, "mine")
    assert str(project / "patches/theirs.yaml") in refusal.value.fix
    write(project / "recipes/upstream.yaml", "extends: upstream\n")
    assert options(home, "vulkan", toolchain="debian", with_patches=["theirs"])  # here the user names it


def test_the_current_folder_supplies_no_toolchain(home, project):
    family = (CHECKOUT / "toolchains/rocm.yaml").read_text()
    write(project / "toolchains/rocm.yaml", family.replace("/opt/", f"{project}/"))
    for folder in ("rocm", "7.14"):
        fake_rocm(project / folder)
    for rocm in (None, "7.14"):
        assert not rocmforge.preview(home, Request("upstream", rocm=rocm)).toolchain["installed"]


@pytest.mark.parametrize(
    "given",
    [
        {"defines": {"MODEL_URL": "https://user:SECRET@host.example/x"}},
        {"defines": {"MODEL_URL": "https://SECRET@host.example/x"}},
        {"defines": {"MODEL_URL": "https://host.example/x?a=1&token=SECRET"}},
        {"defines": {"MODEL_URL": "https://host.example/x?X-Amz-Signature=SECRET"}},
        {"defines": {"HF_TOKEN": "SECRET"}},
        {"defines": {"CMAKE_CXX_FLAGS": "-O2 -DAPI_KEY='\"SECRET\"'"}},
        {"defines": {"A": "hf_SECRET" + "a" * 28}},
        {"settings": {"hip_flags": "-DPASSWORD=SECRET"}},
        *({"defines": {"A": value}} for value in SECRETS),
    ],
    ids=str,
)
def test_a_credential_in_an_option_is_refused_and_not_repeated(home, given):
    with pytest.raises(InputError, match="published in the build's manifest") as refusal:
        options(home, "upstream", toolchain="debian", **given)
    assert "SECRET" not in refusal.value.text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EOS_TOKEN", "2"),
        ("BYPASS", "all"),
        ("CMAKE_CXX_FLAGS_DEBUG", "-Rpass=inline"),
        ("URL", "https://host.example:8080/@scope/x"),
        ("USE_TOKEN", "ON"),
        ("URL", "ssh://git@host.example/x"),
        ("URL", "https://host.example/?v=2"),
    ],
)
def test_what_only_looks_like_a_credential_is_taken(home, name, value):
    assert options(home, "upstream", toolchain="debian", defines={name: value})[name] == value
