"""Understands a compiler's command line, or says that it does not."""

import os
import re
from dataclasses import dataclass, replace

# Options whose only inputs are the files that a depfile lists, and whose only output is the object.
_KNOWN = re.compile(
    r"""-[DUI].+ | -isystem.+ | -O[0-3sz]? | -O(fast|g) | -std=\S+ | -w | -pthread | -pipe | -pedantic(-errors)?
    | -W(?![alp],)[\w=+#-]* | -m(?!llvm)[\w.=+-]+ | -g(?!\w*3)\w*(-\d)? | --driver-mode=g\+\+
    | --(offload-arch|rocm-path|rocm-device-lib-path|hip-path|gcc-install-dir|gcc-toolchain|sysroot|target)=.+
    | --(no-)?offload-(compress|new-driver) | --offload-compression-level=\d+ | --gpu-max-threads-per-block=\d+
    | -f(file|macro|debug)-prefix-map=.+ | -fopenmp(=libg?omp)? | -f(p|PI|pi)[CEce] | -fvisibility[\w=-]*
    | -f(no-)?(fast-math|finite-math-only|unsafe-math-optimizations|math-errno|associative-math|reciprocal-math
      |signed-zeros|trapping-math|honor-(nans|infinities)|approx-func|fp-contract=[\w-]+|exceptions|rtti
      |omit-frame-pointer|strict-aliasing|unroll-loops|(slp-|tree-)?vectorize|(function|data)-sections|plt
      |stack-protector(-\w+)?|semantic-interposition|gpu-flush-denormals-to-zero|gpu-approx-transcendentals
      |diagnostics-color(=\w+)?|color-diagnostics|inline-functions|wrapv|builtin|offload-lto(=full)?|rtlib-add-rpath)""",
    re.X,
)
_GLSLC = re.compile(r"-[DI].+|-O[0s]?|-g|-fshader-stage=\w+|--target-(env|spv)=[\w.]+")
# An LLVM option that is a switch or a number cannot name a file. These write or print all the same.
_LLVM = re.compile(r"--?(?!.*(print|dump|stats|time|debug|view|dot-|save|report))[a-z][\w-]*(=(-?[\d.]+|true|false))?")
_LANGUAGES = {".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++"}
_PREFIX_MAP = re.compile(r"-f\w+-prefix-map=")


class NotUnderstoodError(Exception):
    """The command must be run as it is. The message says why."""


@dataclass(frozen=True)
class Command:
    """A command that compiles one file, with known options only."""

    compiler: str
    flags: tuple[str, ...]
    source: str
    output: str
    language: str
    cuid: str | None = None
    depfile: str | None = None
    target: str | None = None
    relative: bool = False

    @property
    def is_clang(self) -> bool:
        """Whether the compiler is clang, and not GCC or glslc."""
        return "clang" in os.path.basename(self.compiler)

    @property
    def is_gcc(self) -> bool:
        """Whether the compiler is GCC."""
        return not self.is_clang and self.language != "glsl"

    @property
    def splits(self) -> bool:
        """Whether it can be cut into clang's jobs. If not, it is cached as a whole."""
        debug = any(flag.startswith("-g") and flag != "-g0" for flag in self.flags)
        named = self.language != "hip" or self.cuid is not None
        return self.is_clang and not debug and named

    def values(self, *options: str) -> list[str]:
        """What follows each of these options."""
        return [flag.removeprefix(option) for flag in self.flags for option in options if flag.startswith(option)]

    def argv(self, output: str) -> list[str]:
        """The command line, with no dependency file."""
        cuid = [f"-cuid={self.cuid}"] if self.cuid else []
        return [self.compiler, *self.flags, *cuid, "-o", output, "-x", self.language, "-c", self.source]

    def relative_to(self, folder: str) -> "Command":
        """The command with paths from the build folder, if the options already hide that folder from the output."""
        maps = [_PREFIX_MAP.sub("", flag) for flag in self.flags if _PREFIX_MAP.match(flag)]
        olds = [item.partition("=")[0] for item in maps if item != f"{folder}/="]
        if f"-ffile-prefix-map={folder}/=" not in self.flags or any(
            not old.startswith("/") or old.startswith(folder) or folder.startswith(old) for old in olds
        ):
            return self
        flags = tuple(re.sub(rf"^(-I|-isystem){re.escape(folder)}/(?=[^/])", r"\1", flag) for flag in self.flags)
        # Beside a bare name, clang would find "./header.h", and `__FILE__` would show that.
        source = re.sub(rf"^{re.escape(folder)}/(?=[^/]+/)", "", self.source)
        return replace(self, flags=flags, source=source, relative=True)


def parse(argv: list[str]) -> Command:
    """Understand a command line, or raise NotUnderstoodError."""
    name = os.path.basename(argv[0])
    shader = name == "glslc"
    if not shader and not re.fullmatch(r"(amd)?clang(\+\+)?(-\d+)?|g(cc|\+\+)(-\d+)?", name):
        raise NotUnderstoodError(f"the compiler {name}")
    flags: list[str] = []
    named: dict[str, str] = {}
    sources = []
    words = iter(argv[1:])
    for word in words:
        if word in ("-D", "-U", "-I", "-isystem"):
            word += next(words, "")
        if word in ("-o", "-MF", "-MT", "-x"):
            named[word] = next(words, "")
        elif word in ("-c", "-MD") or word.startswith("-cuid="):
            named[word.partition("=")[0]] = word.partition("=")[2]
        elif word in ("-mllvm", "-Xclang"):
            value = next(words, "")
            if not (_LLVM.fullmatch(value) if word == "-mllvm" else value == "-fno-pch-timestamp"):
                raise NotUnderstoodError(f"the option {word} {value}")
            flags += [word, value]
        elif not word.startswith(("-", "@")):
            sources.append(word)
        elif (_GLSLC if shader else _KNOWN).fullmatch(word):
            flags.append(word)
        else:
            raise NotUnderstoodError(f"the option {word}")
    if len(sources) != 1 or named.get("-o", "-") == "-" or not (shader or "-c" in named):
        raise NotUnderstoodError("a command that does not compile one file")
    language = "glsl" if shader else named.get("-x") or _LANGUAGES.get(os.path.splitext(sources[0])[1])
    if language == "c" and "-x" not in named and "++" in name:
        language = "c++"
    if language not in ("c", "c++", "hip", "glsl") or ("-MD" in named) != ("-MF" in named):
        raise NotUnderstoodError(f"a file like {os.path.basename(sources[0])}")
    return Command(
        argv[0], tuple(flags), sources[0], named["-o"], language, named.get("-cuid"), named.get("-MF"), named.get("-MT")
    )
