"""What a user should know about a build's contents."""

from rocmforge.home import Home
from rocmforge.manifest import CodeObject, Manifest
from rocmforge.recipe import stacks
from rocmforge.wording import abbrev


def _code(made: Manifest) -> set[CodeObject]:
    return {code for output in made.outputs for code in output.code_objects}


def gpu_files(old: Manifest, new: Manifest) -> list[str]:
    """The source files whose GPU code differs, on the targets that both builds have if there are any."""
    common = set(old.plan.gfx) & set(new.plan.gfx)
    return sorted({code.source for code in _code(old) ^ _code(new) if not common or code.gfx in common})


def withdrawn(home: Home, made: Manifest, reasons: dict[str, str] | None = None) -> list[str]:
    """A warning for each patch of a build that a stack has withdrawn."""
    if reasons is None:
        reasons = stacks.withdrawn(home) if made.plan.patches else {}
    return [
        f"build {abbrev(made.id)} holds {patch.name}, which was withdrawn: {reasons[pin]}"
        for patch in made.plan.patches
        for pin in {patch.sha256, patch.digest}
        if pin in reasons
    ]
