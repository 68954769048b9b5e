"""The first stage of resolving. It is offline, and is what `--dry-run` prints."""

from dataclasses import dataclass, replace

import msgspec

from rocmforge.builder import cmake, cpu
from rocmforge.home import Home, load_table
from rocmforge.recipe import load, values
from rocmforge.recipe.check_settings import COMMON_BINARIES
from rocmforge.recipe.model import Recipe
from rocmforge.toolchain import catalog, gpus, needs
from rocmforge.toolchain.base import Toolchain


@dataclass(frozen=True)
class Draft:
    recipe: Recipe
    targets: gpus.Targets
    toolchain: Toolchain

    @property
    def options(self) -> dict[str, str]:
        rccl = self.recipe.rccl == "on" or (self.recipe.rccl == "auto" and self.toolchain.has_rccl)
        return cmake.options(self.recipe, self.toolchain, self.targets.gfx, cpu.features(self.recipe.cpu), rccl)

    @property
    def binaries(self) -> tuple[str, ...]:
        return self.recipe.checks.with_binaries(self.recipe.binaries or COMMON_BINARIES)

    @property
    def wants_page(self) -> bool:
        return self.recipe.ui != "none" and bool({"llama-server", "llama-app"} & set(self.binaries))

    def preview(self, home: Home) -> cmake.Call:
        """The CMake call, as far as it can be known without fetching."""
        options = self.options | cmake.stamp(self.recipe.commit, self.recipe.build_number or 0)
        return cmake.call(options, cmake.sandbox(self.toolchain, home.work / "0"))


def enabled_features(options: dict[str, str]) -> tuple[str, ...]:
    return tuple(name for name in load_table("cpu")["features"] if cmake.is_on(options, f"GGML_{name}"))


def make(
    home: Home, recipe: Recipe, *, gfx: str | None = None, rocm: str | None = None, toolchain: str | None = None
) -> Draft:
    load.check_owned(recipe)
    targets = gpus.choose(recipe, gfx)
    recipe = recipe.for_targets(targets.gfx)
    if (rccl := recipe.cmake.get("GGML_HIP_RCCL")) is not None:
        recipe = msgspec.structs.replace(recipe, rccl="on" if values.as_switch(rccl) else "off")
    draft = Draft(recipe, targets, catalog.choose(home, recipe, targets.gfx, rocm, toolchain))
    if draft.toolchain.name == "system" and not (toolchain or recipe.toolchain):
        wanted = needs.of_options(draft.options)
        if needs.missing(home, draft.toolchain, wanted):  # a root that is here already may have it all
            roots = (found for found in catalog.offered(home) if found.self_contained)
            usable = (root for root in roots if not needs.missing(home, root, wanted))
            return replace(draft, toolchain=next(usable, draft.toolchain))
    return draft
