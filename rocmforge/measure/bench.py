"""Measures builds in turns, so that drift hits all alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

import msgspec

from rocmforge.builder import cpu
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home
from rocmforge.measure import benchy, devices, results, runner, stats, tables
from rocmforge.measure.results import Result, Row, Test
from rocmforge.recipe.check_settings import Checks
from rocmforge.runtime import tuning
from rocmforge.store.builds import Build
from rocmforge.toolchain import gpus
from rocmforge.wording import abbrev

REPEATS = 2  # in one process; their mean is the round's sample
# llama-bench ignores the variables that llama-server reads, so a recipe's are given to both as flags.
_FLAGS = {
    "type_k": ("LLAMA_ARG_CACHE_TYPE_K", "-ctk"),
    "type_v": ("LLAMA_ARG_CACHE_TYPE_V", "-ctv"),
    "split_mode": ("LLAMA_ARG_SPLIT_MODE", "-sm"),
    "fa": ("LLAMA_ARG_FLASH_ATTN", "-fa"),
    "load_mode": ("LLAMA_ARG_LOAD_MODE", "-lm"),
    "ngl": ("LLAMA_ARG_N_GPU_LAYERS", "-ngl"),
    "n_cpu_moe": ("LLAMA_ARG_N_CPU_MOE", "-ncmoe"),
    "n_batch": ("LLAMA_ARG_BATCH", "-b"),
    "n_ubatch": ("LLAMA_ARG_UBATCH", "-ub"),
    "threads": ("LLAMA_ARG_THREADS", "-t"),
    "devices": ("LLAMA_ARG_DEVICE", "-dev"),
}


class BusyError(WorkError):
    """Something else is using the GPU, so a benchmark would mean nothing."""


class Method(msgspec.Struct, frozen=True):
    """How to measure. Each combination of KV type, split mode and GPU count is run."""

    tool: str = "llama-bench"
    kv: tuple[str, ...] = ()
    split_modes: tuple[str, ...] = ()
    gpu_counts: tuple[int, ...] = ()
    tokenizer: str | None = None
    book_url: str | None = None
    even_if_busy: bool = False


PLAIN = Method()


def settings(build: Build) -> dict[str, str]:
    """What a build's environment says of the settings that both tools take as flags."""
    env = build.variables
    given = {name: env[variable] for name, (variable, _) in _FLAGS.items() if variable in env}
    if given.get("ngl") in ("all", "auto"):
        del given["ngl"]
    return given


def flags(chosen: dict[str, str], tool: str = "llama-bench") -> list[str]:
    """In llama-bench a comma would start another test, so its devices are joined by slashes."""
    joint = "/" if tool == "llama-bench" else ","
    return [word for name, value in chosen.items() for word in (_FLAGS[name][1], value.replace(",", joint))]


def _variants(method: Method, build: Build, seen: devices.Seen) -> Iterator[dict[str, str]]:
    for kv, mode, count in product(method.kv or [""], method.split_modes or [""], method.gpu_counts or [0]):
        if count > len(seen.devices):
            raise InputError(f"{abbrev(build.manifest.id)} sees {len(seen.devices)} GPUs, not {count}", "lower --gpus")
        chosen = {"type_k": kv.partition("/")[0], "type_v": kv.rpartition("/")[2], "split_mode": mode}
        chosen["devices"] = ",".join(device.name for device in seen.devices[:count])
        yield settings(build) | {name: value for name, value in chosen.items() if value}


def _llama_bench(home: Home, build: Build, checks: Checks, chosen: dict[str, str]) -> list[Row]:
    sizes = [
        (flag, ",".join(map(str, counts)))
        for flag, counts in (("-p", checks.pp), ("-n", checks.tg), ("-d", checks.depth))
    ]
    argv = ["llama-bench", *(word for pair in sizes for word in pair), *flags(chosen), "-r", str(REPEATS), "-o", "json"]
    output = runner.run(home, build, argv, checks.timeout, model=checks.model).stdout
    try:
        return tables.parse(output, "", "llama-bench").rows
    except InputError as error:
        raise runner.BinaryError(
            f"llama-bench of {abbrev(build.manifest.id)} gave no result: {error.message}"
        ) from error


def _facts(build: Build, seen: devices.Seen, method: Method) -> dict[str, str]:
    env = tuning.of_drivers(build.variables)
    return {
        "tool": method.tool,
        "cpu": cpu.name(),
        "gpu": ", ".join(device.description for device in seen.devices) or "none",
        "driver": seen.driver or "none",
        "env": " ".join(f"{name}={value}" for name, value in sorted(env.items())) or "none",
    }


def _combined(rounds: list[Row], chosen: dict[str, str]) -> Row:
    firsts = [row.first_token.mean for row in rounds if row.first_token]
    facts = {"type_k": "f16", "type_v": "f16", "split_mode": "layer"} | chosen
    return Row(
        rounds[0].test,
        stats.figure([row.speed.mean for row in rounds]),
        facts,
        stats.figure(firsts) if firsts else None,
    )


def measure(
    home: Home, builds: Sequence[Build], labels: Sequence[str], checks: Checks, method: Method = PLAIN
) -> list[Result]:
    """Each round starts each build once, and every other round goes backwards. Nothing is stored."""
    model = results.model_facts(home, checks.model)
    seen = [devices.seen(home, build) for build in builds]
    for build, label, sight in zip(builds, labels, seen, strict=True):
        if devices.wants_gpu(build) and not sight.devices:
            raise WorkError(f"{label} sees no GPU, and would fall back to the CPU", "see `rocmforge doctor`")
    variants = [list(_variants(method, build, sight)) for build, sight in zip(builds, seen, strict=True)]
    turns = list(product(range(len(variants[0])), range(len(builds))))
    taken: dict[tuple[int, int], dict[Test, list[Row]]] = {turn: defaultdict(list) for turn in turns}
    # A driver compiles a build's shaders while it first runs, so on a GPU one more round comes first, uncounted.
    on_gpu = any(sight.devices for sight in seen)
    with runner.alone(home), home.report.step(f"{method.tool}, {checks.rounds} rounds") as step:
        if on_gpu and not method.even_if_busy and (reason := gpus.busy()):
            raise BusyError(f"the GPU is busy: {reason}", "stop what uses it, or try later")
        for number in range(-on_gpu, checks.rounds):
            for done, (variant, index) in enumerate(turns[:: -1 if number % 2 else 1]):
                step.advance((number + on_gpu) * len(turns) + done, (checks.rounds + on_gpu) * len(turns))
                build, chosen = builds[index], variants[index][variant]
                if method.tool == "llama-bench":
                    rows = _llama_bench(home, build, checks, chosen)
                else:
                    rows = benchy.run(
                        home, build, checks, flags(chosen, method.tool), method.tokenizer, method.book_url
                    )
                for row in rows if number >= 0 else ():
                    taken[variant, index][row.test].append(row)
    run = results.new_run()
    return [
        Result(
            labels[index],
            [
                _combined(rounds, chosen)
                for variant, chosen in enumerate(variants[index])
                for rounds in taken[variant, index].values()
            ],
            model | _facts(build, seen[index], method),
            build.manifest.id,
            run,
            index,
        )
        for index, build in enumerate(builds)
    ]
