"""Projects made from preprocessor and pragma tricks, and edited at random, must give the plain compiler's objects."""

import os
import re
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from cache_tricks import (
    ASSEMBLY,
    CLOCK_TRICKS,
    CODE_TRICKS,
    GUARDS,
    INCLUDES,
    MACRO_TRICKS,
    OBSERVER,
    PRAGMA_TRICKS,
    PROBES,
    Project,
    named,
)
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies as st

from rocmforge.toolchain import catalog

STEMS = ["one", "two", "three"]  # each is always in `second`, and may include those after it
SOURCES = ["main/a.src", "main/b.src"]
UNCACHEABLE = [text.replace(" f(", " UNIQUE(") for text in ASSEMBLY.values()] + CLOCK_TRICKS
numbers = st.integers(1, 3)


@st.composite
def tricks(draw, stems):
    """Some lines that may include these headers."""
    kinds = ["macro"] * 4 + ["pragma"] * 3 + ["code"] * 4 + ["probe"] * 2 + ["include"] * 2 * bool(stems)
    kind = draw(st.sampled_from(kinds))
    if kind == "probe":
        text = (
            named(draw(st.sampled_from(list(PROBES.values()))), "optional") + "\n#undef TILE\n#define TILE 9@\n#endif"
        )
    elif kind == "include":
        text = named(draw(st.sampled_from(INCLUDES)), draw(st.sampled_from(stems)))
    else:
        table = {"macro": MACRO_TRICKS, "pragma": PRAGMA_TRICKS, "code": CODE_TRICKS}[kind]
        text = named(draw(st.sampled_from(table)), "three")
    return text.replace("@", str(draw(numbers)))


def lines(stems):
    return st.lists(tricks(stems), min_size=1, max_size=3).map("\n".join)


@st.composite
def headers(draw, stem):
    guard = named(draw(st.sampled_from(GUARDS)), stem)
    return guard.replace("BODY", draw(lines(STEMS[STEMS.index(stem) + 1 :])))


@st.composite
def projects(draw):
    """The sources start with the same includes, as those of a real project do."""
    files = {f"second/{stem}.h": draw(headers(stem)) for stem in STEMS}
    shared = draw(st.lists(st.sampled_from(STEMS), min_size=1, max_size=3))
    start = "".join(named(draw(st.sampled_from(INCLUDES[:2])), stem) + "\n" for stem in shared)
    return files | {name: start + draw(lines(STEMS)) + OBSERVER for name in SOURCES}


@st.composite
def edits(draw):
    stem = draw(st.sampled_from(STEMS))
    header, shadow = f"second/{stem}.h", f"{draw(st.sampled_from(['main', 'first', 'system']))}/{stem}.h"
    return draw(
        st.one_of(
            st.tuples(st.just("set_data"), numbers),
            st.tuples(st.just("write"), st.sampled_from([header, shadow]), headers(stem)),
            st.tuples(st.just("prepend"), st.sampled_from([header, *SOURCES]), tricks([])),
            st.tuples(st.just("prepend"), st.just(SOURCES[0]), st.sampled_from(UNCACHEABLE)),
            st.tuples(st.just("prepend"), st.sampled_from([header, *SOURCES]), st.sampled_from(["", "// remark"])),
            st.tuples(st.just("renumber"), st.sampled_from([header, *SOURCES]), numbers),
            st.tuples(st.just("toggle"), st.just("first/optional.h")),
            st.tuples(st.sampled_from(["link", "copy"]), st.just(shadow), st.just(header)),
            st.tuples(st.just("remove"), st.just(shadow)),
            st.tuples(st.just("set_time"), st.sampled_from([header, *SOURCES]), numbers),
        )
    )


class EditedProject(Project):
    def prepend(self, name, text):
        self.write(name, f"{text}\n{self.path(name).read_text()}")

    def renumber(self, name, number):
        self.write(name, re.sub(r"\b[123]\b", str(number), self.path(name).read_text()))

    def copy(self, name, original):
        self.write(name, self.path(original).read_text())

    def remove(self, name):
        self.path(name).unlink(missing_ok=True)

    def toggle(self, name):
        if self.path(name).exists():
            self.remove(name)
        else:
            self.write(name, "")


def run(home, toolchain, folder, language, flags, examples):
    """Returns how the compiles ended."""
    outcomes = Counter()

    @seed(int(os.environ.get("ROCMFORGE_TEST_SEED", 0)))
    @settings(
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # shrinking would take hours; a project is small enough to read
        suppress_health_check=list(HealthCheck),
    )
    @given(projects(), st.lists(st.lists(edits(), min_size=1, max_size=3), min_size=2, max_size=4))
    def check(files, steps):
        project = EditedProject(home, toolchain, Path(tempfile.mkdtemp(dir=folder)), language, flags)
        for name, text in files.items():
            project.write(name, text)
        project.build()
        for step in steps:
            for edit, *arguments in step:
                getattr(project, edit)(*arguments)
            project.build()
        outcomes.update(project.outcomes, projects=1)

    check()
    print(dict(outcomes))
    return outcomes


@pytest.fixture
def generate(home, tmp_path, request):
    def generate(compiler, language, examples):
        name, *flags = compiler.split()
        toolchain = catalog.system() if name == "gcc" else request.getfixturevalue(name)
        return run(home, toolchain, tmp_path, language, flags, examples)

    return generate


@pytest.mark.parametrize(
    ("compiler", "language", "examples"), [("debian", "c", 5), ("debian", "c++", 6), ("gcc", "c++", 6)]
)
def test_a_few_projects(generate, compiler, language, examples):
    outcomes = generate(compiler, language, examples)
    assert outcomes["unchanged"] and outcomes["compiled"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "language", "examples"),
    [
        ("debian", "c", 60),
        ("debian", "c++", 80),
        ("debian", "hip", 4),
        ("rocm_10_1", "hip", 4),
        ("debian -g", "c++", 20),
        ("forky -Werror=unused-variable", "c++", 20),
        ("gcc", "c", 60),
        ("gcc -g", "c++", 60),
    ],
)
def test_many_projects(generate, compiler, language, examples):
    outcomes = generate(compiler, language, examples)
    assert outcomes["unchanged"] and outcomes["compiled"]
    assert outcomes["failed"] < outcomes["builds"]  # each build has two files, so most of them compile
