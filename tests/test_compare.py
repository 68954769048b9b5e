import csv
import io
import json
import random
import xml.etree.ElementTree as ET

import pytest
from helpers import write

from rocmforge.errors import InputError
from rocmforge.measure import compare, quality, stats, tables
from rocmforge.measure.results import Result, Row, Test
from rocmforge.recipe.check_settings import Checks

pytestmark = pytest.mark.quick


def table(prefill, wait, decode, model="Qwen3.8-27B-Q8_0"):
    return (
        f"model\ttest\tt/s\tttfr (ms)\n{model}\tpp2520 @ d65536\t{prefill}\t{wait}\n{model}\ttg240 @ d65536\t{decode}\n"
    )


# The deepest rows of stew675's figures for one R9700.
STOCK = table("520.91 ± 1.19", "130652.51 ± 298.47", "11.70 ± 0.00")
VULKAN = table("666.92 ± 2.06", "102047.27 ± 316.31", "17.34 ± 0.00")
BOOSTS = table("792.60 ± 2.77", "85866.79 ± 299.56", "17.69 ± 0.00")


def speeds(text, encoding="utf-8"):
    return [(row.test.name, row.speed.mean) for row in tables.parse(text.encode(encoding), "", "x").rows]


def test_the_published_ratios(cli, project):
    for name, text in (("stock", STOCK), ("vulkan", VULKAN), ("boosts", BOOSTS)):
        write(project / f"{name}.txt", text)
    found = cli.json("compare", "stock.txt", "boosts.txt", "vulkan.txt")
    assert found["columns"] == ["stock", "boosts", "vulkan"]
    decode = found["rows"][1]
    assert (decode["test"], decode["values"]) == ("tg240 @ d65536", [11.70, 17.69, 17.34])
    assert [round(ratio, 3) for ratio in decode["ratios"]] == [1, 1.512, 1.482]
    [request] = found["requests"]
    assert request["values"][1] == pytest.approx(85.86679 + 240 / 17.69)
    assert request["verdicts"] == decode["verdicts"] == [None, "faster", "faster"]
    with (project / "boosts.txt").open() as pasted:
        assert "1.020x (1.0" in cli("compare", "vulkan.txt", "-", stdin=pasted).stdout
    assert cli("compare", "vulkan.txt", "vulkan.txt").stdout.count("no clear difference") == 3


def test_the_published_perplexities():
    assert not quality.Quality(8.6368, 8.6403).faults(Checks())
    assert quality.Quality(8.6368, 9.1400).faults(Checks()) == ["the limit for the rise of perplexity is 1%"]
    assert len(quality.Quality(8.6, *[float("nan")] * 3).faults(Checks())) == 3


def markdown(text):
    header, *rows = (f"| {line.replace(chr(9), ' | ')} |" for line in text.splitlines())
    return "\n".join(["My run, in t/s:", "```", header, "|:--|--:|--:|--:|", *rows, "```", "build: abc (1)"])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (BOOSTS.replace("\n", "\r\n"), "utf-8-sig"),
        (BOOSTS, "utf-16"),
        (BOOSTS, "cp1252"),
        (BOOSTS.replace("\t", ","), "utf-8"),
        (BOOSTS.replace("\t", ";").replace(".", ","), "utf-8"),
        (BOOSTS.replace("\t", "    ").replace("± ", "±  "), "utf-8"),
        (BOOSTS.replace("±", "+/-").replace(" @ ", "\u00a0@\u00a0"), "utf-8"),
        (BOOSTS.replace("85866.79", "85,866.79").upper(), "utf-8"),
        (BOOSTS.replace("tg240", "\x1b[1mtg\uff12\uff140\x1b[0m"), "utf-8"),
        (markdown(BOOSTS), "utf-8"),
        (markdown(BOOSTS).replace("17.69 ± 0.00", "**17.69** ± 0.00").replace("\n", "\n> "), "utf-8"),
    ],
)
def test_a_table_means_the_same_however_it_was_saved(text, encoding):
    assert speeds(text, encoding) == [("pp2520 @ d65536", 792.60), ("tg240 @ d65536", 17.69)]


def test_each_tools_json_and_csv():
    row = {"backends": "ROCm", "n_prompt": 0, "n_gen": 128, "n_depth": 4096, "avg_ts": 20.5, "stddev_ts": 0.1}
    both = row | {"n_prompt": 512, "samples_ts": [20.4, 20.6]}
    expected = [("tg128 @ d4096", 20.5), ("pp512+tg128 @ d4096", 20.5)]
    assert speeds("ggml_cuda_init: found 1\n" + json.dumps([row, both], indent=2)) == expected
    assert speeds(f"{json.dumps(row)}\n{json.dumps(both)}\n") == expected
    assert speeds(",".join(row) + "\n" + ",".join(f'"{value}"' for value in row.values())) == expected[:1]

    metric = {"mean": 30.0, "std": 1.0, "values": [29, 31]}
    run = {"concurrency": 2, "context_size": 8, "prompt_size": 64, "response_size": 32, "pp_throughput": None}
    runs = [run | {"tg_throughput": metric}, run | {"pp_throughput": metric, "is_context_prefill_phase": True}]
    expected = [("tg32 @ d8 (c2)", 30), ("ctx_pp @ d8 (c2)", 30)]
    assert speeds("llama-benchy (0.4.0)\n" + json.dumps({"model": "m", "benchmarks": runs}, indent=2)) == expected
    assert speeds("model,test_name,t_s_mean,t_s_std\nm,tg32 @ d8 (c2),30.0,1.0\n") == expected[:1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOOSTS.replace("792.60 ± 2.77", "1,108"), "thousands or decimals"),
        (BOOSTS.replace("\t", ",").replace("792.60", "792,60"), "more cells than the header"),
        (BOOSTS.replace("17.69", "#VALUE!"), "is not a figure"),
        (BOOSTS.replace("17.69", "-17.69"), "is not a figure"),
        (BOOSTS.replace("tg240", "decode"), "no test such as"),
        (BOOSTS.partition("\n")[2], "no benchmark figures"),
        ('[{"n_prompt": 512, "avg', "not a whole result"),
        ("<!DOCTYPE html><table>", "web page"),
    ],
)
def test_what_is_unclear_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        speeds(text)


def test_damaged_tables_give_input_errors_only():
    rng = random.Random(6)
    row = json.dumps([{"n_prompt": 512, "n_gen": 0, "avg_ts": 2.5, "stddev_ts": 0.1, "samples_ts": [1, 2]}])
    run = {"context_size": 0, "prompt_size": 4, "response_size": 2, "pp_throughput": {"mean": 3.5, "std": 0.1}}
    read = 0
    for _ in range(3000):
        data = bytearray(rng.choice([BOOSTS, markdown(BOOSTS), row, json.dumps({"benchmarks": [run]})]).encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 3)] = rng.choice(
                [b"", b"0", b"e999", b"-", b",", b'"', b"|", b"\n", b"\xff", b"\0"]
            )
        try:
            result = tables.parse(bytes(data), "", "x")
        except InputError:
            continue
        read += 1
        assert all(line.ratios[0] in (1, None) for line in compare.compare([result, result]).rows)
    assert read > 500


def test_two_backends_in_one_table_become_columns():
    text = "backend\tfa\ttest\tt/s\nROCm\t1\ttg256\t42.51 ± 0.06\nVulkan\t1\ttg256\t47.59 ± 0.01\n"
    result = tables.parse(text.encode(), "one", "x")
    found = compare.compare([result])
    assert (found.columns, round(found.rows[0].ratios[1], 3)) == (["backend=ROCm", "backend=Vulkan"], 1.120)
    assert [line.test for line in compare.compare([result, result]).rows] == [
        "tg256 backend=ROCm",
        "tg256 backend=Vulkan",
    ]


def test_labels_stay_text_and_differences_are_named(cli, project):
    write(project / "a.txt", STOCK)
    write(project / "=1+2 | $x_$ <b>.txt", table("792.60", "85866.79", "17.69", model="Other"))
    names = ("a.txt", "=1+2 | $x_$ <b>.txt")
    ran = cli("compare", *names, "--format=csv", "--plot=a.png", "--plot=a.svg")
    assert {row["result"] for row in csv.DictReader(io.StringIO(ran.stdout))} == {"a", "'=1+2 | $x_$ <b>"}
    assert "the model differs: model is Other, not Qwen" in ran.stderr and "faster" not in ran.stdout
    assert r"| =1+2 \| $x\_$ \<b\> |" in cli("compare", *names, "--format=markdown").stdout
    assert (project / "a.png").read_bytes().startswith(b"\x89PNG") and ET.parse(project / "a.svg")


@pytest.mark.parametrize(("freedom", "expected"), [(1, 12.706), (2, 4.303), (5, 2.571), (10, 2.228), (121, 1.980)])
def test_students_t(freedom, expected):
    assert stats.critical(0.05, freedom) == pytest.approx(expected, abs=0.001)


def test_drift_and_noise_are_not_called_a_difference_and_a_slowdown_is():
    rng = random.Random(3)

    def verdicts(factor):
        drift = [rng.uniform(0.7, 1.3) for _ in range(6)]
        results = [
            Result(
                "",
                [
                    Row(test, stats.figure([level * scale * rng.gauss(1, 0.02) for level in drift]))
                    for test in (Test("pp", "8"), Test("tg", "8"))
                ],
                run="one",
            )
            for scale in (1, factor)
        ]
        found = compare.compare(results)
        return {line.verdicts[1] for line in found.rows + found.requests}

    assert sum(verdicts(1) == {compare.UNCLEAR} for _ in range(300)) >= 294
    assert sum(compare.SLOWER in verdicts(0.85) for _ in range(300)) >= 294
