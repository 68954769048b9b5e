"""A build in forms for other tools and for people."""

from typing import Any

import msgspec

from rocmforge import files, templates
from rocmforge.errors import InputError, suggest
from rocmforge.manifest import Manifest

BUILD_TYPE = "urn:rocmforge:plan:1"
_TEMPLATES = {"markdown": "build.md", "containerfile": "Containerfile"}


def provenance(made: Manifest) -> dict[str, Any]:
    """An in-toto statement with a SLSA v1 predicate."""
    plan = made.plan
    source = {"name": "source", "uri": plan.source.repo, "digest": {"gitCommit": plan.source.commit}}
    dependencies = [source, {"name": "toolchain", "digest": {"sha256": plan.toolchain.digest}}]
    dependencies += [{"name": patch.name, "digest": {"sha256": patch.digest}} for patch in plan.patches]
    dependencies += [{"name": "web page", "digest": {"sha256": plan.ui.digest}}] if plan.ui.digest else []
    finished = {"finishedOn": made.observed["time"]} if "time" in made.observed else {}
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [
            {"name": output.path, "digest": {"sha256": output.sha256}} for output in made.outputs if not output.link
        ],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": BUILD_TYPE,
                "externalParameters": msgspec.json.decode(msgspec.json.encode(plan)),
                "resolvedDependencies": dependencies,
            },
            "runDetails": {"builder": {"id": "urn:rocmforge:local"}, "metadata": {"invocationId": made.id, **finished}},
        },
    }


def text(made: Manifest, form: str) -> str:
    """A manifest as markdown, slsa or containerfile."""
    if form == "slsa":
        return files.pretty_json(provenance(made)).decode()
    if form not in _TEMPLATES:
        raise InputError(f"{form} is not a format", suggest(form, [*_TEMPLATES, "slsa"]))
    program = "llama-server" if "llama-server" in made.plan.binaries else made.plan.binaries[-1]
    return templates.render(_TEMPLATES[form], made=made, plan=made.plan, program=program)
