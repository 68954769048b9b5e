"""Rebuilds from a manifest alone. A stranger's manifest is code that will run, so it runs isolated."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rocmforge import files, manifest
from rocmforge.builder import local
from rocmforge.home import Home
from rocmforge.manifest import Manifest
from rocmforge.share import diff
from rocmforge.share.remake import resolve_plan
from rocmforge.store.builds import Store
from rocmforge.toolchain import sandbox


@dataclass(frozen=True)
class Reproduced:
    verdict: Literal["identical", "same GPU code", "different"]
    differences: list[diff.Difference]
    cause: str | None
    id: str
    path: Path


def review(made: Manifest) -> list[str]:
    """What building this would fetch and run, for a person to read first."""
    plan = made.plan
    who = plan.toolchain
    lines = [f"source    {plan.source.repo} at {plan.source.commit}"]
    lines += [f"mirror    {mirror.git or mirror.bundle or mirror.pypi}" for mirror in plan.source.mirrors]
    for patch in plan.patches:
        place = patch.origin and (patch.origin.url or f"{patch.origin.repo} at {patch.origin.commit}")
        lines.append(f"patch     {patch.name}, {f'from {place}' if place else 'inside the manifest'}")
    lines += [f"web page  {plan.ui.url}"] if plan.ui.url else []
    lines.append(f"toolchain {who.image or who.name}: ROCm {who.version or 'none'}, {who.compiler}")
    if not (who.image or sandbox.bubblewrap_works()):
        lines.append("isolation none: bubblewrap does not work here, so this code can see your files and the network")
    lines += [f"option    {name}={value}" for name, value in plan.user_options.items()]
    return lines + [f"HIP flags {' '.join(plan.hip_flags)}"] * bool(plan.hip_flags)


def _cause(differences: list[diff.Difference]) -> str:
    changed = [
        difference
        for difference in differences
        if difference.kind in ("toolchain", "package", "input", "patch", "option")
    ]
    if not changed:
        return "no input differs: the sources read something that varies, or the manifest's hashes are not of this plan"
    first = min(changed, key=lambda difference: difference.kind != "toolchain" and difference.name != "targets")
    return f"{first.kind} {first.name}: {first.a} in the manifest, {first.b} here"


def reproduce(
    home: Home,
    made: Manifest,
    effort: local.BuildOptions,
    *,
    gfx: str | None = None,
    rocm: str | None = None,
    toolchain: str | None = None,
) -> Reproduced:
    """The result enters the store if it has no such build. No reference moves, and no shared cache is used."""
    isolated = sandbox.bubblewrap_works()
    resolved = resolve_plan(home, made.plan, made.recipe, gfx, rocm, toolchain, isolated)
    for difference in diff.toolchains(made.plan.toolchain, resolved.plan.toolchain):
        home.report.warn(
            f"the {difference.kind} differs in {difference.name}: {difference.a} there, {difference.b} here"
        )
    store, id = Store(home), resolved.plan.id
    with home.lease(id), local.compiled(home, resolved, replace(effort, shared=False)) as stage:
        fresh = manifest.read(stage / manifest.LOCATION)
        if store.get(id):
            path = home.reproduced / id
            files.remove_tree(path)
            path.parent.mkdir(exist_ok=True)
            stage.rename(path)
        else:
            path = store.add(stage, id).path
    found = diff.builds(made, fresh)
    kinds = {difference.kind for difference in found}
    if "file" not in kinds:
        return Reproduced("identical", [], None, id, path)
    same_code = made.plan.gfx and "gpu code" not in kinds
    return Reproduced("same GPU code" if same_code else "different", found, _cause(found), id, path)
