"""Finds the CMake options that a tree does not read.

CMake's own warning misses many: ggml reads every variable named GGML_* to write its package file. So an option that
the tree does not declare is watched in a second run of CMake, beside a decoy of a like name that nothing can know.
It counts as read only if it is read more often than its decoy.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from rocmforge import files

_FOLDER = ".watch"
_DECOY = "_ROCMFORGE_DECOY"
# A variable of the tree's own may hide the option, so a read also says whether it saw the option's value.
_SCRIPT = """function(rocmforge_note_read name access value)
  if(access STREQUAL "READ_ACCESS")
    get_property(given CACHE "${name}" PROPERTY VALUE)
    string(COMPARE EQUAL "${value}" "${given}" same)
    file(APPEND "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/reads" "${name} ${same}\\n")
  endif()
endfunction()
"""


def cache_entries(work: Path) -> dict[str, tuple[str, str]]:
    """The type and the value of each entry of CMakeCache.txt."""
    rows = re.findall(r"(?m)^([\w-]+):(\w+)=(.*)$", (work / "CMakeCache.txt").read_text(errors="replace"))
    return {name: (kind, value) for name, kind, value in rows}


def find(names: Iterable[str], work: Path, output: str, configure: Callable[[list[str]], object]) -> list[str]:
    """Those of these options that the tree configured in `work` does not read.

    `output` is what CMake printed, and `configure` runs it again in `work` with more arguments.
    """
    listing = re.search(r"variables were not used by the project:\n\n((?: +\S+\n)+)", output)
    unused, cache, names = listing[1].split() if listing else [], cache_entries(work), list(names)
    undeclared = (name for name in names if name in cache and cache[name][0] == "UNINITIALIZED")
    if suspects := [name for name in undeclared if name not in unused and not name.startswith("CMAKE_")]:
        folder = work / _FOLDER
        files.remove_tree(folder)
        folder.mkdir()
        watched = "".join(
            f"variable_watch({name}{end} rocmforge_note_read)\n" for name in suspects for end in ("", _DECOY)
        )
        (folder / "watch.cmake").write_text(_SCRIPT + watched)
        (folder / "reads").touch()
        decoys = [f"-D{name}{_DECOY}=ON" for name in suspects]
        configure(["-B", f"{_FOLDER}/build", f"-DCMAKE_PROJECT_TOP_LEVEL_INCLUDES=../{_FOLDER}/watch.cmake", *decoys])
        rows = (folder / "reads").read_text().splitlines()
        reads = Counter(row.split()[0] for row in rows)
        unused += [name for name in suspects if reads[name] <= reads[name + _DECOY] or f"{name} 1" not in rows]
        files.remove_tree(folder)
    return [name for name in names if name in unused]
