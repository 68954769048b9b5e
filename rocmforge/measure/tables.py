"""Reads what llama-bench and llama-benchy write, and what is left of it after a forum or a spreadsheet."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.measure.results import Figure, Result, Row, Test

MAX_BYTES = 16 << 20
MAX_ROWS = 10_000
# How often each tool repeats a test unless it is told otherwise. Its tables do not say.
_REPEATS = {"llama-bench": 5, "llama-benchy": 3}
_TEST = re.compile(r"(?:(ctx_pp|ctx_tg)|pp(\d{1,9})\+tg(\d{1,9})|(pp|tg)(\d{1,9}))(?:@d(\d{1,9}))?(?:\(c(\d{1,9})\))?")
_NUMBER = re.compile(r"\d[\d.,']*(?:[eE][+-]?\d{1,3})?")
_SPEED = ("t/s", "t/s (total)", "t_s_mean", "avg_ts")
_STD = {"t_s_mean": "t_s_std", "avg_ts": "stddev_ts", "ttfr_mean": "ttfr_std"}
_MEASURED = re.compile(r"test|n_(prompt|gen|depth)$|.*(t/s|_ts$|_ns$|_mean$|_std$|\(ms\))|sar$|$")
# llama-bench's tables and its JSON name the same things differently.
_ALIASES = {
    "model_type": "model", "backends": "backend", "gpu_info": "gpu", "cpu_info": "cpu", "n_gpu_layers": "ngl",
    "flash_attn": "fa", "n_threads": "threads", "sm": "split_mode", "dev": "devices", "ts": "tensor_split",
}  # fmt: skip
_FIX = "give the JSON, CSV or table of llama-bench or llama-benchy, with its header row"


def _number(word: str) -> tuple[float, float]:
    """Its value, and half of its last digit."""
    word = word.replace("'", "")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", word):
        raise ValueError(f"the comma in {word} may mark thousands or decimals")
    if word.rfind(",") > word.rfind("."):
        word = word.replace(".", "").replace(",", ".")
    word = word.replace(",", "")
    return float(word), 0.5 * 10.0 ** -len(word.partition(".")[2])


def _figure(cells: Mapping[str, str], columns: tuple[str, ...], count: int, scale: float = 1) -> Figure | None:
    column = next((column for column in columns if cells.get(column)), None)
    if column is None:
        return None
    cell = re.sub(r"(?<=\d) (?=\d{3}[.,])", "", cells[column])
    words = [*_NUMBER.findall(cell), *_NUMBER.findall(cells.get(_STD.get(column, ""), ""))]
    if not 1 <= len(words) <= 2 or not cell.lstrip("*` ")[:1].isdigit():
        raise ValueError(f"{cells[column][:40]!r} is not a figure like 17.69 ± 0.02")
    (mean, _), (std, rounding) = _number(words[0]), _number(words[-1])
    if not (1e-9 < mean < 1e12 and std < 1e12):
        raise ValueError(f"{cells[column][:40]!r} is not a measured figure")
    if len(words) == 1 or (std == 0 and rounding < 1e-4):  # llama-bench gives one run a spread of 0.000000
        return Figure(mean * scale, 0, 1)
    # A spread of 0.00 is still that of the rounding.
    return Figure(mean * scale, max(std, rounding / math.sqrt(3)) * scale, count)


def _test(cells: Mapping[str, str]) -> Test | None:
    name = cells.get("test") or cells.get("test_name") or ""
    if "n_prompt" in cells:
        parts = (f"{kind}{cells.get(column)}" for kind, column in (("pp", "n_prompt"), ("tg", "n_gen")))
        name = "+".join(part for part in parts if part[2:] != "0") + f"@d{cells.get('n_depth', 0)}"
    if not (found := _TEST.fullmatch(re.sub(r"[\s*`\\]", "", name.lower()))):
        return None
    kind: Any = found[1] or found[4] or "pp+tg"
    tokens = f"{found[2]}+{found[3]}" if found[2] else found[5] or ""
    return Test(kind, tokens, int(found[6] or 0), int(found[7] or 1))


def _row(cells: Mapping[str, str], count: int | None = None) -> Row | None:
    tool = "llama-bench" if {"backend", "backends"} & cells.keys() else "llama-benchy"
    count = count or _REPEATS[tool]
    test = _test(cells)
    if not test and any(cells.get(column, "")[:1].isdigit() for column in _SPEED):
        raise ValueError("this row has a figure, and no test such as pp512 or tg128 @ d4096")
    if not test or not (speed := _figure(cells, _SPEED, count)):
        return None
    facts = {_ALIASES.get(name, name): value for name, value in cells.items() if value and not _MEASURED.match(name)}
    return Row(test, speed, facts | {"tool": tool}, _figure(cells, ("ttfr (ms)", "ttfr_mean"), count, 0.001))


def _cells(line: str, separator: str) -> list[str]:
    if separator == "|":
        cells = re.split(r"(?<!\\)\|", line.strip().lstrip("> ").removeprefix("|"))
    else:
        cells = (
            re.split(r"\s{2,}(?![\s±])", re.sub(r"±\s+", "± ", line.strip()))
            if separator == " "
            else next(csv.reader([line], delimiter=separator))
        )
    return [" ".join(cell.split()) for cell in cells]


def _from_table(text: str, where: str) -> Iterator[Row]:
    header: list[str] = []
    separator = ""
    for number, line in enumerate(io.StringIO(text, None), 1):
        try:
            if re.search(r"(?i)t/s|t_s_mean|avg_ts", line):
                sign = next((sign for sign in "|\t;," if sign in line), " ")
                names = [name.strip("*`").lower() for name in _cells(line, sign)]
                if set(names) & set(_SPEED):
                    header, separator = names, sign
                    continue
            cells = _cells(line, separator) if header else []
            row = _row(dict(zip(header, cells, strict=False)))
            if any(cells[len(header) :]) and any(_test({"test": cell}) for cell in cells):
                raise ValueError("this row has more cells than the header; a decimal comma needs quotes in CSV")
            if row:
                yield row
        except (ValueError, csv.Error) as error:
            raise InputError(
                str(error), "mend or remove that row, or give the tool's JSON", f"{where}:{number}"
            ) from error


def _measured(metric: Mapping[str, Any], scale: float = 1) -> Figure:
    mean, std = float(metric["mean"]), float(metric["std"])
    if not (mean > 1e-9 and math.isfinite(mean + std)):
        raise ValueError(f"{mean} is not a measured figure")
    return Figure(mean * scale, std * scale, len(metric.get("values") or ()) or _REPEATS["llama-benchy"])


def _from_json(item: Any) -> Iterator[Row]:
    if "benchmarks" not in item:
        cells = {
            name: str(int(value) if isinstance(value, bool) else value).removesuffix(".0")
            for name, value in item.items()
        }
        yield from filter(None, [_row(cells, len(item.get("samples_ts") or ()))])
        return
    for run in item["benchmarks"]:
        for kind, size in (("pp", "prompt_size"), ("tg", "response_size")):
            stem = f"ctx_{kind}" if run.get("is_context_prefill_phase") else f"{kind}{run[size]}"
            test = _test({"test": f"{stem}@d{run['context_size']}(c{run.get('concurrency', 1)})"})
            if test and (speed := run.get(f"{kind}_throughput")):
                first = _measured(run["ttfr"], 0.001) if kind == "pp" and run.get("ttfr") else None
                yield Row(test, _measured(speed), {"model": str(item.get("model", "")), "tool": "llama-benchy"}, first)


def _documents(text: str) -> Iterator[Any]:
    """Each JSON value that starts a line. Banners and logs may stand between them."""
    start, position = re.compile(r'(?m)^ {0,8}(\{\s*"|\[\s*\{)'), 0
    while found := start.search(text, position):
        value, position = json.JSONDecoder().raw_decode(text, found.start(1))
        yield from value if isinstance(value, list) else [value]


def parse(data: bytes, label: str, where: str) -> Result:
    """The output of llama-bench or llama-benchy in any of its forms, as a result."""
    text = files.plain(files.text(data))
    if re.match(r"(?i)\s*<(!doctype|html)", text):
        raise InputError("this is a web page, not a result", "copy the table out of it into a text file", where)
    try:
        rows = list(islice((row for item in _documents(text) for row in _from_json(item)), MAX_ROWS + 1))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"this JSON is not a whole result: {error}", _FIX, where) from error
    rows = rows or list(islice(_from_table(text, where), MAX_ROWS + 1))
    if not rows:
        raise InputError("found no benchmark figures", _FIX, where)
    if len(rows) > MAX_ROWS:
        raise InputError(f"a result may have {MAX_ROWS} rows, and this has more", "split it", where)
    return Result(label, rows)
