"""Puts a build that the user names to work: on the PATH, or in a text for another tool."""

from collections.abc import Sequence
from pathlib import Path

from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.runtime import service_config, use as using
from rocmforge.store.builds import Store
from rocmforge.workflows import inventory


def use(home: Home, build: str | Path, *, follow: bool = False) -> using.InUse:
    """Put a build's binaries on the PATH. With `follow`, `build` is a name, and `use` goes along when that moves."""
    with home.block_gc():
        found = inventory.find(home, build)
        if follow and not Store(home).named(str(build)):
            raise InputError(
                f"{build} is not a build's name", "give one from `rocmforge status`, or leave out --follow"
            )
        return using.use(home, found, str(build) if follow else None)


def export(
    home: Home, build: str | Path, form: str = "markdown", *, model: Path | None = None, arguments: Sequence[str] = ()
) -> str:
    """A build as a post, as provenance or a Containerfile, or as an entry or a unit that starts its server."""
    from rocmforge.share import export as describing
    from rocmforge.workflows import sharing

    if form in service_config.FORMS:
        with home.block_gc():
            return service_config.text(home, str(build), form, model, arguments)
    if model or arguments:
        raise InputError(f"{form} takes no model and no server's options", f"use {' or '.join(service_config.FORMS)}")
    return describing.text(sharing.manifest_of(home, build), form)
