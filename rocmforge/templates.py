"""Renders the templates in rocmforge/data."""

import shlex

from jinja2 import FileSystemLoader, StrictUndefined
from jinja2.sandbox import SandboxedEnvironment

from rocmforge.home import PACKAGE


def _markdown(value: object) -> str:
    return "".join(f"\\{c}" if c in "\\`*_[]<>|&~" else c for c in " ".join(str(value).split()))


def render(name: str, **values: object) -> str:
    """Templates pass users' text through `sh` or `md`, so that it stays text."""
    environment = SandboxedEnvironment(
        loader=FileSystemLoader(PACKAGE / "data"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(sh=lambda value: shlex.quote(str(value)), md=_markdown)
    return environment.get_template(f"{name}.j2").render(values)
