"""Turns what people paste into a shell script: a forum post, a terminal session, a Dockerfile or a PKGBUILD."""

import re

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.recipe import dockerfile
from rocmforge.recipe.shell_syntax import WHERE

MAX_LINE = 1 << 14

# What web pages and word processors make of quotes and dashes.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u2013\u2014", "\"\"''--", "\0\u200b\ufeff")
_PROMPT = re.compile(
    r"[ \t]*(?:\([\w.-]+\) )?"  # a virtual environment
    r"(?:\[[\w.-]+@[^\]]*\][$#]|[\w.-]+@[\w.-]+[: ][^$#%]{0,200}[$#%]|(?:ba)?sh-[\d.]+[$#]|PS [^>]{1,200}>"
    r"|(?:[~/][^\s$#]* ?)?[$%\u276f]|[~/][^\s$#]* ?#(?= (?:git|cmake|cd) )"
    r"|\u279c +\S+(?: git:\(\S+\))?(?: \u2717)?)(?: +|$)"
)
_TYPED = re.compile(
    r"(?:(?:git|cmake)(?! version)|gh|cd|pushd|popd|export|env|sudo|sed|patch|curl|wget|make|mkdir|rm) |\w+=|\./"
    r"|\(?\[? ?(?:!|-[def]|cd|git) "
)
_OPENS_BLOCK = re.compile(r"(?:if|for|while|case) ")
_CLOSES_BLOCK = re.compile(r"\b(?:fi|done|esac)\s*(?:$|[;&|])")
_GOES_ON = re.compile(r"[ \t]*(?:--?[A-Za-z]|&&|\|\|)")
# A sentence, or a status line of CMake.
_PROSE = re.compile(r"""(?m)^(?:-- |[A-Z][a-z]*(?:[,:]|'[a-z]+)? )(?!.*\b(?:git|gh|cmake) )[^"`\n]*$""")


def _typed_lines(lines: list[str]) -> list[str]:
    """The commands of a terminal session, without the prompts and the output."""
    typed: list[str] = []
    follows_command = in_quotes = False
    blocks = 0
    for line in lines:
        prompt = _PROMPT.match(line)
        text = line[prompt.end() :] if prompt else line.removeprefix("> ")
        is_unfinished = follows_command and (in_quotes or blocks > 0 or typed[-1].endswith(("\\", "&&", "|")))
        goes_on = follows_command and (line.startswith("> ") or bool(_GOES_ON.match(line)))
        follows_command = bool(prompt or is_unfinished or goes_on or _TYPED.match(line) or _OPENS_BLOCK.match(line))
        if follows_command:
            typed.append(text)
            in_quotes ^= text.count('"') % 2 == 1
            blocks += bool(_OPENS_BLOCK.match(text.lstrip())) - bool(_CLOSES_BLOCK.search(text))
    return typed


def _script(text: str) -> str:
    """The commands of a script, a post or a terminal session."""
    text = re.sub(r"(?m)(?<= )[\^`]$", r"\\", text)  # how Windows continues a line
    lines = text.split("\n")
    if any(_PROMPT.match(line) for line in lines):
        lines = _typed_lines(lines)
    text = "\n".join(re.sub(r"^[ \t]*> ", "", line) for line in lines)
    text = re.sub(r"\A\s*`([^`\n]+)`\s*\Z", r"\1", _PROSE.sub("", text))
    if not re.search(r"(?m)^[^#\n]*\bcmake\b", text):
        # With no other cmake command, these are root's prompts and not comments.
        text = re.sub(r"(?m)^[ \t]*# +(?=(?:cmake|git|gh|cd|export|sed|patch) |\w+=)", "", text)
    text = re.sub(r"(?<=[ \t])\\(?=[ \t])|\\\s*\Z", " ", text)  # lines that were joined, or cut off
    return re.sub(r"(?:\\\n|\n)(?=[ \t]*(?:&&|\|\|))", " ", text)


def _pkgbuild(text: str) -> str:
    """A PKGBUILD, with the steps that makepkg takes."""
    steps = [step for step in ("prepare", "build") if re.search(rf"(?m)^(?:function )?{step} *\(\)", text)]
    calls = [f'cd "$srcdir"; {step}' for step in steps]
    return "\n".join(["srcdir=$PWD", text, 'makepkg-source "${source[@]:-}"', *calls])


def as_script(pasted: str) -> str:
    """The shell script that a paste stands for."""
    lines = [line.rstrip() for line in files.plain(pasted).splitlines()]
    if any(len(line) > MAX_LINE for line in lines):
        raise InputError(f"a line is longer than {MAX_LINE} characters", "paste only the build's commands", WHERE)
    text = "\n".join(lines).encode(errors="replace").decode()
    text = re.sub(r"(?<= )[\u2013\u2014](?=[a-z]{2})", "--", text).translate(_TYPOGRAPHY)
    parts = re.split(r"(?m)^[ \t]*```\w*$", text)
    if any("cmake" in fenced for fenced in parts[1::2]):
        parts = parts[1::2]
    text = "\n".join(parts)
    if dockerfile.is_one(text):
        return dockerfile.as_script(text)
    if re.search(r"(?m)^pkg(?:name|base)=", text) and re.search(r"(?m)^(?:function )?build *\(\)", text):
        return _pkgbuild(text)
    return _script(text)
