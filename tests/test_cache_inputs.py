"""Inputs that a dependency file does not show must never give a stale object."""

from itertools import pairwise, product

import pytest
from cache_tricks import ASSEMBLY, OBSERVER, PLACES, PROBES, Project, named
from hypothesis import given, settings, strategies as st

from rocmforge import cache
from rocmforge.cache import assembler, directives, shared, storage
from rocmforge.toolchain import catalog

COMPILERS = ["clang", "clang -g", "gcc"]


@pytest.fixture
def make(home, tmp_path, request):
    def make(compiler, source, language="c++"):
        name, *flags = compiler.split()
        toolchain = catalog.system() if name == "gcc" else request.getfixturevalue("debian")
        project = Project(home, toolchain, tmp_path / "work", language, flags)
        project.write("main/a.src", source + OBSERVER)
        return project

    return make


def changes(project, edit):
    """Whether the edit changes the object. Both builds must give the plain compiler's."""
    before = project.build()
    edit()
    after = project.build()
    assert all(before + after)
    return before != after


@pytest.mark.parametrize(("compiler", "spelling"), [*product(["clang", "gcc"], ASSEMBLY), ("clang -g", "macro")])
def test_a_file_that_the_assembler_reads(make, compiler, spelling):
    project = make(compiler, ASSEMBLY[spelling])
    assert changes(project, lambda: project.set_data(1))
    assert project.last["plain"] == 1


def test_a_file_that_the_gpus_assembler_reads(make):
    kernel = "#include <hip/hip_runtime.h>\n" + r'__global__ void k() { asm volatile(".inc" "bin \"data\""); }'
    project = make("clang", kernel, "hip")
    assert changes(project, lambda: project.set_data(1))


@pytest.mark.parametrize("compiler", COMPILERS)
def test_ordinary_assembly_is_cached(make, compiler):
    source = """#include <cpuid.h>
    asm(".globl outside");
    unsigned f() { unsigned a, b, c, d; __cpuid(1, a, b, c, d); asm volatile(".p2align 4\\n1: pause"); return a; }"""
    project = make(compiler, source)
    assert not changes(project, lambda: None)
    assert project.last["unchanged"] == 1


@pytest.mark.parametrize("compiler", ["clang", "gcc"])
@pytest.mark.parametrize("spelling", PROBES)
def test_a_header_that_was_probed_in_vain(make, compiler, spelling):
    project = make(compiler, named(PROBES[spelling], "new") + "\nint found;\n#endif")
    assert changes(project, lambda: project.write("first/new.h", ""))


def test_a_probe_in_an_option(make):
    project = make("clang -DHAS=__has_include", '#if HAS("new.h")\nint found;\n#endif')
    assert changes(project, lambda: project.write("first/new.h", ""))


def test_a_probe_for_a_file_to_embed(make):
    project = make("clang", '#define HAS __has_embed\n#if HAS("new.bin")\nint found;\n#endif')
    assert changes(project, lambda: project.write("main/new.bin", "x"))


def test_an_embedded_file(make):
    project = make("clang", 'char bytes[] = {\n#embed "../../data"\n};')
    assert changes(project, lambda: project.set_data(1))


def test_a_link_whose_target_appears(make):
    project = make("clang", '#if __has_include("new.h")\nint found;\n#endif')
    project.link("first/new.h", "second/target")
    assert changes(project, lambda: project.write("second/target", ""))


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_copy_that_stops_being_the_same_file(make, compiler):
    project = make(compiler, '#include "one.h"\n#include "two.h"')
    text = "#pragma once\nKEPT int UNIQUE = 1;\n"
    project.write("first/one.h", text)
    project.set_time("first/one.h", 0)
    project.link("first/two.h", "first/one.h")
    assert changes(project, lambda: project.write("first/two.h", text))


def test_the_time_of_a_file(make):
    project = make("gcc", "char stamp[] = TEXT(JOIN(__TIME, STAMP__));")
    assert changes(project, lambda: project.set_time("main/a.src", 0))


def test_a_precompiled_header_beside_a_header(make):
    project = make("gcc", '#include "one.h"')
    project.write("main/one.h", "int value = 1;\n")
    project.write("main/other.h", "int value = 2;\n")
    argv = [*project.argv, "-x", "c++-header", "source/main/other.h", "-o", "source/main/one.h.gch"]
    assert changes(project, lambda: project.box.run(argv))


def test_a_dependency_that_goes_away(make):
    project = make("clang", '#pragma GCC dependency "table"')
    project.write("main/table", "")
    assert all(project.build())
    project.path("main/table").unlink()
    assert project.build() == [None]


def test_a_header_that_only_the_gpu_reads_with_debug_info(make):
    project = make("clang -g", '#ifdef __HIP_DEVICE_COMPILE__\n#include "gpu.h"\n#endif', "hip")
    project.write("first/gpu.h", "")
    assert changes(project, lambda: project.write("first/gpu.h", "#undef WIDTH\n#define WIDTH 9\n"))


@pytest.mark.parametrize(
    ("header", "after"),
    [
        ('#pragma push_macro("WIDTH")\n#undef WIDTH\n#define WIDTH 64', '#pragma pop_macro("WIDTH")'),
        ("#pragma GCC visibility push(hidden)", ""),
        ('#pragma clang section data="mine"', ""),
        ("#pragma redefine_extname outside other", ""),
    ],
)
def test_a_shared_header_that_leaves_a_pragma_open(make, header, after):
    project = make("clang", "")
    project.write("first/shared.h", f"#pragma once\n{header}\n")
    for name in "ab":
        project.write(f"main/{name}.src", f'#include "shared.h"\n{after}{OBSERVER}')
    assert all(project.build())
    assert project.last["plain"] == 0


@pytest.mark.parametrize("use", PLACES)
def test_code_that_knows_its_place(make, use):
    project = make("clang", PLACES[use])
    assert changes(project, lambda: project.write("main/a.src", f"\n{PLACES[use]}{OBSERVER}"))


def test_a_warning_comes_with_its_new_line(make):
    project = make("clang", '#include "one.h"')
    project.write("first/one.h", "void f() { int idle; }\n")
    assert not changes(project, lambda: project.write("first/one.h", "\n\nvoid f() { int idle; }\n"))
    assert "one.h:3:16: warning" in (project.work / "a.src.log").read_text()


@pytest.mark.quick
def test_entries_of_an_older_cache_are_not_used(home, monkeypatch):
    local = storage.LocalStorage(home)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "VERSION", cache.VERSION - 1)
        local.put("0" * 64, b"old")
    assert local.get("0" * 64, bytes) is None
    assert shared.FOLDER != "v1"


@pytest.mark.quick
@pytest.mark.parametrize(
    "text",
    [
        "#if defined(__has_include) && __has_include(<a.h>) // __has_include(NAME)\n#endif // __has_include\n",
        "#ifndef __has_include\n#define __has_include(x) 0\n#endif\n#include <a.h>\n",
        "#define HAS_A __has_include(<a.h>)\n",
        "/* Be careful with\n   #include directives */\n\xef\xbb\xbf#include <a.h>\r\n",
    ],
)
def test_usual_directives_leave_nothing_unknown(text):
    lookups = directives.scan(text.encode("latin-1"))
    assert lookups.names == {"a.h"}
    assert directives.are_complete([lookups])


@pytest.mark.quick
@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["__has_include", "__has_include_next", "__has_embed"]), st.sets(st.integers(1, 10)))
def test_a_probe_is_noticed_in_any_pieces(probe, cuts):
    places = [0, *sorted(cuts), len(probe)]
    pieces = [probe[start:end] for start, end in pairwise(places)]
    scans = [directives.scan(f"#define PIECE{number} {piece}\n".encode()) for number, piece in enumerate(pieces)]
    assert not directives.are_complete(scans)


@pytest.mark.quick
@pytest.mark.parametrize(
    "assembly",
    ["v_dot2_f32_f16 $0, $1, $2, $0", "ds_read_b128 $0, $1 offset:$2", "v_mul_f16 v0.l, 0.5, $1", r"1:\0A.byte 15"],
)
def test_instructions_are_harmless(assembly):
    assert not assembler.may_read_files(f'\n  call void asm sideeffect "{assembly}", ""()'.encode())


@pytest.mark.quick
@pytest.mark.parametrize("literal", ["'\"'", "L'\"'", "u8'\"'", "U'\\''"])
def test_a_quote_in_a_character_literal_hides_no_probe(literal):
    lookups = directives.scan(f'#if {literal} && __has_include("new.h") /* " */\n#endif\n'.encode())
    assert "new.h" in lookups.names
