"""list, show, run and remove."""

import sys
from typing import Any

import click

from rocmforge.cli import options, output
from rocmforge.wording import abbrev


@click.command("list")
@output.json_option
def list_builds(as_json: bool) -> None:
    """List the builds in the store, newest first."""
    from rocmforge.measure import checks
    from rocmforge.recipe import withdrawn
    from rocmforge.store.builds import Store
    from rocmforge.workflows import gc

    home = output.home()
    store = Store(home)
    reasons, held = withdrawn.reasons(home), gc.held(home)
    names: dict[str, list[str]] = {}
    for name, reference in store.references().items():
        names.setdefault(reference.id, []).append(name)
    items: list[dict[str, Any]] = []
    for build in store.each():
        id, made = build.path.name, build.manifest
        plan = made.plan
        items.append(
            {
                "id": id,
                "recipe": made.recipe,
                "references": names.get(id, []),
                "in_use": held.get(id) == "in use",
                "running": home.leased(id),
                "held": held.get(id),
                "checks": {check.name: check.status for check in checks.last(home, id)},
                "commit": plan.source.commit,
                "patches": len(plan.patches),
                "backends": plan.backends,
                "gfx": plan.gfx,
                "rocm": plan.toolchain.version,
                "time": made.observed.get("time", ""),
                "path": build.path,
                "withdrawn": withdrawn.warnings(home, made, reasons),
            }
        )
    for warning in (warning for item in items for warning in item["withdrawn"]):
        home.report.warn(warning)
    items.sort(key=lambda item: item["time"], reverse=True)
    rows = (
        (
            abbrev(item["id"]),
            ",".join(item["references"]) or f"({item['recipe']})",
            item["commit"][:9],
            item["patches"],
            ",".join((*item["backends"], *item["gfx"])),
            item["rocm"] or "-",
            item["time"],
            ", ".join(
                filter(
                    None,
                    (
                        item["held"],
                        "running" * item["running"],
                        "failed a check" * ("failed" in item["checks"].values()),
                    ),
                )
            ),
        )
        for item in items
    )
    output.table(as_json, items, ("id", "recipe", "commit", "patches", "for", "ROCm", "built", "state"), rows)


@click.command()
@click.argument("build")
@output.json_option
def show(build: str, as_json: bool) -> None:
    """Show what BUILD holds. With --json, its whole manifest."""
    found = options.find(output.home(), build)
    made = found.manifest
    plan, who = made.plan, made.plan.toolchain
    fields = {
        "id": made.id,
        "recipe": made.recipe,
        "source": f"{plan.source.repo} {plan.source.commit} (build {plan.source.number})",
        "patches": "\n".join(f"{abbrev(patch.digest)} {patch.name}" for patch in plan.patches),
        "tree": plan.tree,
        "toolchain": f"{who.name} {abbrev(who.digest)}: ROCm {who.version or 'none'}, {who.compiler}",
        "for": " ".join((*plan.backends, *plan.gfx)),
        "cpu": " ".join(plan.cpu),
        "libraries": " ".join(name for name, on in plan.libraries.items() if on),
        "options": " ".join(f"{name}={plan.cmake[name]}" for name in plan.user_options),
        "web page": f"{plan.ui.kind} {(plan.ui.digest or '')[:12]}",
        "binaries": " ".join(plan.binaries),
        "env": " ".join(f"{name}={value}" for name, value in found.env.items()),
        "path": str(found.path),
    }
    lines = (f"{name:<11}{(value or '-').replace(chr(10), chr(10) + ' ' * 11)}" for name, value in fields.items())
    output.result(as_json, made, "\n".join(lines))


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("build")
@click.argument("command", metavar="-- BINARY [ARGS]...", nargs=-1, type=click.UNPROCESSED)
def run(build: str, command: tuple[str, ...]) -> None:
    """Start a binary of BUILD, with its recipe's environment and its own ROCm."""
    from rocmforge.runtime import launch

    home = output.home()
    sys.exit(launch.run(home, options.find(home, build), options.command_line(command)))


@click.command()
@click.argument("builds", metavar="BUILD...", nargs=-1, required=True)
@output.json_option
def remove(builds: tuple[str, ...], as_json: bool) -> None:
    """Delete builds from the store."""
    from rocmforge.store.builds import Store
    from rocmforge.workflows import gc

    store = Store(output.home())
    found = list(dict.fromkeys(store.find(what) for what in builds))
    for build in found:
        gc.remove(store, build)
    ids = [build.path.name for build in found]
    output.result(as_json, {"removed": ids}, "\n".join(f"removed {abbrev(id)}" for id in ids))


COMMANDS = (list_builds, show, run, remove)
