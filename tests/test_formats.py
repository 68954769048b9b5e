"""Files that a released rocmforge wrote must open, whole, in every later one. Never edit tests/formats."""

import json
import shutil

import pytest
from helpers import CHECKOUT

from rocmforge.recipe import load

pytestmark = pytest.mark.quick

SAMPLES = CHECKOUT / "tests/formats/1"
MANIFEST = json.loads((SAMPLES / "manifest.json").read_text())


def test_a_recipe_and_its_stack(home):
    recipe = load.load(home, SAMPLES / "recipes/everything.yaml").for_targets(("gfx1151",))
    assert (recipe.commit, recipe.build_number, recipe.rocm, recipe.cpu) == (
        "12e4567",
        7,
        "==7.10.*",
        "x86-64-v3+AVX_VNNI",
    )
    assert (len(recipe.mirrors), len(recipe.entries), recipe.trees[0].after) == (3, 8, 8)
    assert (recipe.cmake, recipe.env) == ({"A": "ON", "B": "1"}, {"C": "x", "D": "y"})


def test_a_manifest(cli):
    assert cli.json("show", SAMPLES / "manifest.json") == MANIFEST


def test_a_bundle(cli):
    assert cli.json("install", SAMPLES / "bundle.tar.zst", "--yes")["id"] == MANIFEST["id"]
    assert cli.json("verify", "sample")["identical"]


def test_a_store(cli, home):
    shutil.copytree(SAMPLES / "store", home.data, dirs_exist_ok=True)
    assert [(item["id"], item["references"]) for item in cli.json("list")] == [(MANIFEST["id"], ["sample"])]
    assert "A=b" in cli("show", "sample").stdout


def test_a_benchmark_result(cli):
    [row, _] = cli.json("compare", SAMPLES / "result.json")["rows"]
    assert (row["test"], row["values"], row["spreads"]) == ("pp2520 @ d4096 (c2)", [101], [1])


def test_a_store_of_format_2_beside_names_of_format_1(cli, home):
    for samples in (SAMPLES, SAMPLES.with_name("2")):
        shutil.copytree(samples / "store", home.data, dirs_exist_ok=True)
    laptop, sample = cli.json("status")
    assert laptop["request"] == json.loads((home.refs / "laptop.json").read_text())["request"]
    assert (laptop["night"]["status"], sample["request"]) == ("built", {"recipe": "recipes/sample.yaml"})
