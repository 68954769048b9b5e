"""Preprocessor and pragma tricks, and a small project that is built both plainly and through the cache."""

import json
import os
import re
import shlex
from collections import Counter

from helpers import write

from rocmforge import process
from rocmforge.cache import server
from rocmforge.cache.inputs import PathMap
from rocmforge.toolchain.sandbox import Sandbox

# In a trick, @ stands for a number, NAME for a header's name, and STEM for that name without `.h`.
# Each has the assembler read the file `data`, or `data.s`.
ASSEMBLY = {
    "plain": r'__asm__(".incbin \"data\"");',
    "macro": '#define EMBED ".incbin"\n' + r'__asm__(EMBED " \"data\"");',
    "pasted": r'JOIN(__as, m__)(TEXT(.JOIN(inc, bin) "data"));',
    "raw": '__asm__(R"x(.incbin "data")x");',
    "escapes": r'__asm__("\056\x69ncbin \42data\42");',
    "upper case": r'__asm__(".INCBIN \"data\"");',
    "adjacent": r'__asm__(".in" /* */ "cbin\t\"data\"");',
    "spliced": '__asm__(".inc\\\nbin \\"data\\"");',
    "include": r'__asm__("1: .inc" "lude \"data.s\"");',
    "irp": r'__asm__(".irp end,bin\n.inc\\end \"data\"\n.endr");',
    "assembler macro": r'__asm__(".macro m a b\n\\a\\b \"data\"\n.endm\nm .in,cbin\n.purgem m");',
    "dialect": r'__attribute__((used)) static void f(void) { __asm__ volatile(".in{cbin|t} \"data\"" : : "i"(0)); }',
    "operand": 'extern char s __asm__(".incbin") __attribute__((visibility("hidden")));\n'
    r'__attribute__((used)) static void f(void) { __asm__ volatile("%c0 \"data\"" : : "i"(&s)); }',
}
# Each is true if the header exists.
PROBES = {
    "plain": '#if __has_include("NAME")',
    "comment": "# /* a\nb */ if __has_include /* c */ (<NAME>)",
    "spliced": '#if __has_inc\\\nlude("NAME")',
    "digraph": '%:if __has_include("NAME")',
    "alias": '#define HAS __has_include\n#if HAS("NAME")',
    "function": "#define HAS_FILE(x) __has_include(x)\n#if HAS_FILE(<NAME>)",
    "parameter": "#define HAS_STEM(x) __has_include(<x.h>)\n#if HAS_STEM(STEM)",
    "pasted": '#if JOIN(__has_, include)("NAME")',
    "upward": '#if __has_include("../first/NAME")',
}
MACRO_TRICKS = [
    "#undef WIDTH\n#define WIDTH @",
    "#undef TILE\n#define TILE (WIDTH + @)",
    '#pragma push_macro("WIDTH")\n#undef WIDTH\n#define WIDTH 1@',
    '#pragma pop_macro("WIDTH")',
    'PRAGMA(pop_macro("WIDTH"))',
    "#if WIDTH > 1\n#undef TILE\n#define TILE @\n#endif",
    "#ifdef SEEN\n#undef TILE\n#define TILE 2@\n#endif\n#define SEEN",
    "#if __COUNTER__ % 2\n#undef WIDTH\n#define WIDTH 3@\n#endif",
    "#if __INCLUDE_LEVEL__ > 1\n#undef WIDTH\n#define WIDTH 4@\n#endif",
    "#if __LINE__ % 2\n#undef TILE\n#define TILE 5@\n#endif",
    "#undef UNROLL\n#define UNROLL (@ + 1)",
]
PRAGMA_TRICKS = [
    "#pragma pack(push, 1)",
    "#pragma pack(2)",
    "#pragma pack()",
    "#pragma GCC visibility push(hidden)",
    '#pragma clang section data="section@"',
    "#pragma weak outside",
    "#pragma redefine_extname outside renamed@",
    "#pragma clang optimize off",
    "#pragma STDC FP_CONTRACT OFF",
    "#pragma GCC system_header",
    '#pragma GCC diagnostic ignored "-Wunused-variable"',
    '#pragma GCC dependency "NAME"',
    '#ident "version @"',
    '#line @00 "other@.c"',
    "#warning number @",
]
# Each puts its own line into the object, with no trace of that in its tokens.
# UNIQUE becomes a new name each time that the line is read.
PLACES = {
    "line": "KEPT int UNIQUE = __builtin_LINE();",
    "lambda": "KEPT auto UNIQUE = [](auto) { return __PRETTY_FUNCTION__; }([] {});",
    "conversion": "namespace UNIQUE { struct Any { template <class T> operator T *() { return (T *)__func__; } };\n"
    "KEPT struct {} *name = Any(); }",
}
CODE_TRICKS = [
    "",
    "// remark @",
    "#if 0\nnot taken @\n#endif",
    "#define UNUSED_@",
    "struct Unused@;",
    'KEPT char UNIQUE[] = R"(\n#define A @\n# @ "a"\n\n)";',
    *(f"#ifdef __cplusplus\n{text}\n#endif" for text in PLACES.values()),
    "KEPT int UNIQUE = __LINE__;",
    "KEPT char UNIQUE[] = __FILE__ __BASE_FILE__;",
    "KEPT void UNIQUE(void) { int idle; }",
    'KEPT void UNIQUE(void) { __asm__ volatile("pause"); }',
    '#ifdef __has_embed\nKEPT char UNIQUE[] = {\n#embed "../../data"\n};\n#endif',
]
CLOCK_TRICKS = ["KEPT char UNIQUE[] = __DATE__ __TIME__;", "KEPT char UNIQUE[] = TEXT(JOIN(__TIME, STAMP__));"]
INCLUDES = [
    '#include "NAME"',
    "#include <NAME>",
    '#include "../second/NAME"',
    '#undef HEADER\n#define HEADER "NAME"\n#include HEADER',
    "#include TEXT(../second/NAME)",
    "#import <NAME>",
]
GUARDS = ["#pragma once\nBODY\n", "#ifndef GUARD_STEM\n#define GUARD_STEM\nBODY\n#endif\n", "BODY\n"]
# What the tricks before it did shows in this code.
OBSERVER = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
struct Packed { char c; long l; };
int seen[] = {WIDTH, TILE, __COUNTER__, sizeof(struct Packed)};
#ifdef __cplusplus
extern "C"
#endif
int outside(void);
int call(void) { return outside(); }
#ifdef __HIP__
__global__
#endif
void loop(float *x, int n) {
#ifdef UNROLL
#pragma unroll UNROLL
#endif
    for (int i = 0; i < n; i++) x[i] = x[i + n] * WIDTH + TILE;
}
"""
_FLAGS = [
    *("-O2", "-Wunused-variable", "-DWIDTH=1", "-DTILE=1"),
    *("-DKEPT=__attribute__((used)) static", "-DUNIQUE=NAMED(__COUNTER__)", "-DNAMED(n)=JOIN(unique, n)"),
    *("-DTEXT_(x)=#x", "-DTEXT(x)=TEXT_(x)", "-DJOIN(a,b)=a##b", "-DPRAGMA(x)=_Pragma(#x)"),
]


def rocm_flags(toolchain):
    """What a build passes to the compiler of one of AMD's archives."""
    if not toolchain.sysroot:
        return []
    return [
        *(f"--sysroot={toolchain.sysroot}", f"--gcc-install-dir={toolchain.sysroot}/{toolchain.gcc}"),
        *(f"--rocm-path={toolchain.rocm}", f"-isystem{toolchain.rocm}/include"),
    ]


def named(trick, stem):
    return re.sub(r"\bNAME\b", f"{stem}.h", re.sub(r"(?<!HAS_)STEM", stem, trick))


class Project:
    """Sources in `source/main`, and headers there or in the include folders `first`, `second` and `system`."""

    def __init__(self, home, toolchain, work, language, flags=()):
        self.home, self.work, self.language = home, work, language
        self.box = Sandbox(toolchain, work)
        self.outcomes = Counter()
        folder = self.box.folder
        self.argv = [toolchain.cc if language == "c" else toolchain.cxx, f"-ffile-prefix-map={folder}/=", *_FLAGS]
        self.argv += [f"-I{folder}/source/first", f"-I{folder}/source/second", "-isystem", f"{folder}/source/system"]
        self.argv += [*flags, *(["--offload-arch=gfx1201"] if language == "hip" else [])]
        self.argv += rocm_flags(toolchain)
        for name in ("main", "first", "second", "system"):
            (work / "source" / name).mkdir(parents=True)
        self.set_data(0)

    def path(self, name):
        return self.work / "source" / name

    def write(self, name, text):
        self.path(name).unlink(missing_ok=True)
        write(self.path(name), text)

    def link(self, name, target):
        self.path(name).unlink(missing_ok=True)
        self.path(name).symlink_to(f"../{target}")

    def set_time(self, name, seconds):
        os.utime(self.path(name), (seconds, seconds))

    def set_data(self, number):
        write(self.work / "data", f"number {number}".ljust(16))
        write(self.work / "data.s", f".long {number}\n")

    def _results(self, sources, launcher):
        """For each source: the object, or None if it failed, and the places of its warnings."""
        lines = []
        for name in sources:
            (self.work / f"{name}.o").unlink(missing_ok=True)
            argv = [*launcher, *self.argv, *([f"-cuid={name}"] if self.language == "hip" else [])]
            argv += ["-MD", "-MF", f"{name}.d", "-o", f"{name}.o", "-x", self.language]
            lines.append(f"{shlex.join([*argv, '-c', f'{self.box.folder}/source/main/{name}'])} 2>{name}.log")
        self.box.run(["sh", "-c", "\n".join(lines)])
        results = {}
        for name in sources:
            output, log = self.work / f"{name}.o", process.text((self.work / f"{name}.log").read_bytes())
            warnings = set(re.findall(r"([\w.]+:\d+:\d+): warning: (?!.*-Wpass-failed)", log))
            results[name] = (output.read_bytes() if output.exists() else None, warnings)
        return results

    def build(self):
        """Demands the plain compiler's results. Returns the objects."""
        sources = sorted(path.name for path in self.path("main").glob("*.src"))
        listing = [{"file": f"{self.box.folder}/source/main/{name}", "command": "same"} for name in sources]
        write(self.work / "compile_commands.json", json.dumps(listing))
        plain = self._results(sources, [])
        path_map = PathMap(self.work, self.box.folder, self.box.toolchain.root, self.box.toolchain.name)
        with server.serving(self.home, path_map, 2) as cache:
            cache.enabled = True
            cached = self._results(sources, cache.argv)
        assert [name for name in sources if cached[name] != plain[name]] == []
        self.last = {name: cache.figures()[name] for name in ("unchanged", "same_code", "compiled", "plain")}
        objects = [output for output, _ in plain.values()]
        self.outcomes.update(self.last, failed=objects.count(None), builds=1)
        return objects
