"""Turns a CMake command from a forum into a recipe's keys. Nothing in it is run."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.home import load_table
from rocmforge.recipe import gfx, values
from rocmforge.recipe.from_git import ScriptSource

MAX_BYTES = 1 << 20
WHERE = "the pasted command"

# What web pages and word processors make of quotes, dashes and spaces.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u2013\u2014\u00a0", "\"\"''-- ", "\r\u200b\ufeff")
# Atomic groups, as possessive quantifiers match wrongly in Debian 12's Python.
_SUBSTITUTION = r"\$\((?>(?:[^()]|\([^()]*\))*)\)|`[^`\n]*`"
_PIECE = re.compile(
    rf"""'[^']*'|"(?>(?:{_SUBSTITUTION}|\\.|[^"\\])*)"|{_SUBSTITUTION}|\\.|[^\s'"\\;&|$`]+|[$`]""", re.S
)
# A semicolon inside a word is a list that lost its quotes, as in gfx1100;gfx1201.
_WORD = re.compile(rf"(?:{_PIECE.pattern}|;(?=gfx))+", re.S)
_VARIABLE = re.compile(rf"\\([\\\"$`])|\$\{{(\w+)(?::?-([^}}]*))?\}}|\$(\w+)|{_SUBSTITUTION}")
_UNKNOWN = "\0"  # stands for what only a shell could tell
_TOOLCHAIN_VARIABLES = re.compile(r"CC|CXX|HIPCXX|(LD_LIBRARY_)?PATH|(ROCM|HIP)_\w*(PATH|ROOT|PLATFORM)|VULKAN_SDK")
_FLAG_VARIABLES = {"CFLAGS": "CMAKE_C_FLAGS", "CXXFLAGS": "CMAKE_CXX_FLAGS", "HIPFLAGS": "CMAKE_HIP_FLAGS"}
_PATH_FLAG = re.compile(r"(-I|-L|-isystem|-Wl,-rpath|--(rocm|hip|gcc)[\w-]*(path|dir|toolchain))")


@dataclass
class Imported:
    """The recipe keys that a pasted command gives, and what it could not keep."""

    keys: dict[str, Any] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)  # the reason for each setting left out
    retired: dict[str, str] = field(default_factory=dict)  # of those, the options that an older tree may have
    source: ScriptSource = field(default_factory=ScriptSource)


def _commands(script: str) -> Iterator[list[str]]:
    script = re.sub(r"\\[ \t]*\n|(?<= )[\^`][ \t]*\n|\n(?=[ \t]*-[A-Za-z-])", " ", script.translate(_TYPOGRAPHY))
    script = re.sub(r"(?m)^[ \t]*(```\w*|[$>] )|(?<=\s)\\(?=\s)|\\\s*\Z", " ", script)
    script = re.sub(r"(?m)^[ \t]*#[ \t]+(?=cmake .*-D)", "", script)  # root's prompt
    command: list[str] = []
    for token in re.finditer(rf"#[^\n]*|{_WORD.pattern}|[\n;&|'\"]", script, re.S):
        if token[0] in ("'", '"'):
            raise InputError("a quote is never closed", "paste the whole command, and only the command", WHERE)
        if token[0] in "\n;&|":
            yield command
            command = []
        elif not token[0].startswith("#"):
            command.append(token[0])
    yield command


def _expand(word: str, variables: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        default = _UNKNOWN if found[3] is None else found[3]
        return found[1] or variables.get(found[2] or found[4], default)

    def piece(found: re.Match[str]) -> str:
        text = found[0]
        if text[0] in "'\\":
            return text[1:].removesuffix("'") if text[0] == "'" else text[1]
        return _VARIABLE.sub(value, text[1:-1] if text[0] == '"' else text)

    expanded = re.sub(rf"\$\{{[^}}]*\}}|\$\w+|{_PIECE.pattern}", piece, word, flags=re.S)
    if len(expanded) > 1 << 16:
        raise InputError("a variable expands to more than 64 KiB", "paste only the command", WHERE)
    return expanded


def _read(script: str, source: ScriptSource) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """The variables, the -D options, and the targets that the script builds. Its other commands go to `source`."""
    variables: dict[str, str] = {}
    options: dict[str, str] = {}
    targets: list[str] = []
    for command in _commands(script):
        words = iter(command)
        for raw in words:
            word = _expand(raw, variables)
            if assignment := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", word, re.S):
                variables[assignment[1]] = assignment[2]
            elif word.rpartition("/")[2] == "cmake":
                break
            elif word not in ("export", "env", "sudo", "time", "RUN"):
                source.take([word, *(_expand(raw, variables).replace(_UNKNOWN, "$?") for raw in words)])
                break
        arguments = [
            part
            for raw in words
            for part in (_expand(raw, variables).split() if raw[0] == "$" else [_expand(raw, variables)])
        ]
        flag = ""
        for argument in arguments:
            if argument.startswith("-D") or flag == "-D":
                key, equals, value = argument.removeprefix("-D").partition("=")
                if key and not equals:
                    raise InputError(f"-D{key} has no value", f"write -D{key}=VALUE, with no spaces", WHERE)
                if key:
                    options[key.partition(":")[0]] = " ".join(value.split())
                flag = "" if key else "-D"
            elif argument.startswith("-"):
                flag = argument
            elif flag in ("--target", "-t") and argument not in ("all", "install", "clean"):
                targets.append(values.name(argument, "binary", WHERE))
    return variables, options, targets


def _take(result: Imported, name: str, value: str) -> None:
    """Put one option where it belongs in a recipe."""
    keys, dropped = result.keys, result.dropped
    on = values.as_switch(value)
    if (successor := load_table("options")["retired"].get(name)) is not None:
        dropped[name] = "upstream retired it" + (f" for {successor}, which is used instead" if successor else "")
        if successor:
            _take(result, successor, value)
        elif _UNKNOWN not in value:
            result.retired[name] = values.option(name, value, WHERE)[1]
    elif name in ("GGML_HIP", "GGML_VULKAN"):
        if on:
            keys["backend"] = sorted({*keys.get("backend", ()), name.removeprefix("GGML_").lower()})
    elif name == "GGML_HIP_RCCL":
        keys["rccl"] = "on" if on else "off"
    elif name == "GGML_NATIVE":
        keys["cpu"] = "native" if on else "x86-64-v3"
    elif re.fullmatch(r"(AMD)?GPU_TARGETS|CMAKE_HIP_ARCHITECTURES", name) and _UNKNOWN not in value:
        keys["gfx"] = list(gfx.parse(re.sub(r":[\w+-]+", "", value), WHERE))
    elif values.owner_advice(name):
        dropped[name] = "rocmforge sets it"
    elif name.endswith("_FLAGS"):
        flags = values.flags(value.replace("$", _UNKNOWN), WHERE)
        kept = [flag for flag in flags if not (_PATH_FLAG.match(flag) or flag[:1] == "/" or _UNKNOWN in flag)]
        if len(kept) < len(flags):
            dropped[f"paths in {name}"] = "rocmforge sets the toolchain's paths"
        if kept and name == "CMAKE_HIP_FLAGS":
            keys["hip_flags"] = kept
        elif kept:
            keys.setdefault("cmake", {})[name] = " ".join(kept)
    elif _UNKNOWN in value:
        dropped[name] = "its value comes from a command or a variable that is not in the text"
    elif (name, value) != ("CMAKE_BUILD_TYPE", "Release"):
        key, text = values.option(name, value, WHERE)
        keys.setdefault("cmake", {})[key] = text


def parse(script: str) -> Imported:
    """Read a pasted command or script."""
    result = Imported()
    variables, options, targets = _read(script, result.source)
    if not options:
        raise InputError("found no cmake command with -D options", "paste the line that configures the build", WHERE)
    result.dropped |= result.source.dropped
    for name, value in variables.items():
        if name in _FLAG_VARIABLES:
            options.setdefault(_FLAG_VARIABLES[name], value)
        elif _TOOLCHAIN_VARIABLES.fullmatch(name):
            result.dropped[name] = "rocmforge sets it"
        elif name not in options and re.match("HSA_|HIP_|ROCR_|GGML_|LLAMA_ARG_", name) and _UNKNOWN not in value:
            result.keys.setdefault("env", {})[name] = value
        elif not re.search(rf"\$\{{?{name}\b", script):
            result.dropped[name] = "builds run in a clean environment"
    for name, value in options.items():
        _take(result, name, value)
    backends = result.keys.pop("backend", ["cpu"])
    result.keys = {"backend": backends[0] if len(backends) == 1 else backends, **result.keys}
    if targets:
        result.keys["binaries"] = targets
    return result


def text_of(given: str) -> str:
    """The command itself, the file that holds it, or `-` for standard input."""
    if given != "-" and "-D" in given and not os.path.isfile(given):
        return given
    return files.text(files.read_limited(Path("/dev/stdin" if given == "-" else given), MAX_BYTES))
