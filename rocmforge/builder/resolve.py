"""The second stage of resolving: fetch sources and toolchain, and give the Plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocmforge.builder import cmake
from rocmforge.builder.draft import Draft, enabled_features, make
from rocmforge.home import Home
from rocmforge.plan import Mirror, Plan, Source, WebUI, public_url
from rocmforge.project import layout, webui
from rocmforge.recipe.model import Recipe
from rocmforge.source import patchstore, tree
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change
from rocmforge.store.builds import Request
from rocmforge.toolchain import flags, identity, manage, needs
from rocmforge.toolchain.base import Toolchain


@dataclass(frozen=True)
class Resolved:
    """A Plan, with what stands for its inputs on this machine."""

    plan: Plan
    name: str
    toolchain: Toolchain
    changes: Sequence[Change]
    repo: str
    mirrors: Sequence[Mirror]
    env: dict[str, str]
    locations: dict[str, str]
    isolated: bool = False


def _public(mirror: Mirror) -> Mirror:
    return Mirror(
        mirror.git and public_url(mirror.git), mirror.bundle and public_url(mirror.bundle), mirror.pypi, mirror.sha256
    )


def resolve(
    home: Home,
    draft: Draft,
    patched: tree.Patched | None = None,
    *,
    isolated: bool = False,
    page_digest: str | None = None,
) -> Resolved:
    """`patched` stands in for the recipe's own patches. An `isolated` build sees no network and no home folder.

    A web page with `page_digest` is used if it is here.
    """
    recipe = draft.recipe
    store = GitStore(home)
    # Only the tree can tell whether the page needs npm. If other things are missing, it is listed with them.
    wanted = needs.of_options(draft.options)
    with_npm = [*wanted, "node"] if draft.wants_page and recipe.ui == "source" else wanted
    if needs.missing(home, draft.toolchain, wanted):
        needs.require(home, draft.toolchain, with_npm)

    patched = patched or tree.prepare(store, recipe, present=False)
    number = store.build_number(patched.commit, recipe.repo) if recipe.build_number is None else recipe.build_number
    facts = layout.of_patched(store, patched)
    if draft.wants_page and facts.page_tree and not webui.known(home, facts.page_tree, page_digest):
        needs.require(home, draft.toolchain, with_npm)
        tree.apply(store, patched.commit, patched.changes)

    toolchain = manage.install(home, draft.toolchain)
    draft = replace(draft, toolchain=toolchain)
    options = draft.options
    needs.require(home, draft.toolchain, needs.of_options(options))
    who = identity.identify(home, toolchain, needs.of_options(options))
    if draft.targets.gfx:
        box = cmake.sandbox(toolchain, home.data)
        hip_flags = [*(cmake.fill(flag, box) for flag in flags.for_hip(toolchain)), *recipe.hip_flags]
        identity.check_targets(home, toolchain, who, draft.targets.gfx, hip_flags, draft.targets.location, isolated)

    ui = webui.provide(store, recipe.ui, facts, toolchain, isolated, page_digest) if draft.wants_page else WebUI("none")
    rpc = [facts.rpc_server] if cmake.is_on(options, "GGML_RPC") and not recipe.binaries else []
    plan = Plan(
        source=Source(public_url(recipe.repo), patched.commit, number, tuple(map(_public, recipe.mirrors))),
        patches=tuple(map(patchstore.to_plan, patched.changes)),
        tree=patched.tree,
        toolchain=who,
        cmake_version=cmake.version(),
        backends=recipe.backends,
        gfx=draft.targets.gfx,
        cpu=enabled_features(options),
        libraries=cmake.libraries(options),
        ui=ui,
        binaries=tuple(sorted({*draft.binaries, *rpc})),
        cmake=options | cmake.stamp(patched.commit, number),
        user_options={name: cmake.literal(value) for name, value in recipe.cmake.items()},
        hip_flags=tuple(map(cmake.literal, recipe.hip_flags)) if draft.targets.gfx else (),
    )
    return Resolved(
        plan,
        recipe.name,
        toolchain,
        patched.changes,
        recipe.repo,
        recipe.mirrors,
        recipe.env,
        recipe.locations,
        isolated,
    )


def requested(home: Home, recipe: Recipe, request: Request, patched: tree.Patched | None = None) -> Resolved:
    """Both stages."""
    return resolve(home, make(home, recipe, gfx=request.gfx, rocm=request.rocm, toolchain=request.toolchain), patched)
