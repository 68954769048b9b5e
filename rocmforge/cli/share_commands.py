"""verify, diff, reproduce, pack, install, sign and export."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rocmforge.cli import options, output
from rocmforge.errors import InputError

if TYPE_CHECKING:
    from rocmforge.home import Home
    from rocmforge.manifest import Manifest
    from rocmforge.share.diff import Difference

_DESCRIPTIONS = ("markdown", "slsa", "containerfile")
_ENTRIES = ("llama-swap", "start-llama", "systemd")
_yes = click.option("--yes", is_flag=True, help="Do not ask.")
_signed = options.together(
    click.option("--signers", type=Path, help="An ssh allowed-signers file. One of them must have signed."),
    click.option("--signature", type=Path, help="Default: FILE.sig, beside the file."),
)


def _check_signature(
    home: "Home", path: Path, signers: Path | None, given: Path | None, beside: bytes | None = None
) -> None:
    from rocmforge import files
    from rocmforge.share import signing

    given = given or next((found for found in [Path(f"{path}.sig")] if found.exists()), None)
    if who := signing.check(home, path, files.read_limited(given, 1 << 20) if given else beside, signers):
        home.report.note(f"signed by {who}")


def _confirm(home: "Home", lines: Sequence[str], question: str, yes: bool) -> None:
    home.report.note("\n".join(lines).replace("\n", "\n     "))
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError(
            "this runs someone's code, and there is no terminal to ask on", "read the above, and pass --yes"
        )
    click.confirm(question, abort=True, err=True)


def _differences(found: Sequence["Difference"], as_json: bool, last: str, **more: object) -> None:
    from rocmforge.share.diff import shortened

    lines = [f"{item.kind:<10}{item.name}: {shortened(item.a)} -> {shortened(item.b)}" for item in found]
    output.result(as_json, {"identical": not found, "differences": found, **more}, "\n".join([*lines, last]))


@click.command()
@click.argument("what", metavar="BUILD")
@_signed
@output.json_option
def verify(what: str, signers: Path | None, signature: Path | None, as_json: bool) -> None:
    """Hash BUILD's files again, and check that its toolchain is unchanged. BUILD may be a bundle."""
    from rocmforge.share import diff
    from rocmforge.store.builds import Store

    home = output.home()
    if options.is_bundle(what):
        _check_signature(home, Path(what), signers, signature)
        options.manifest_of(home, what)
        found = []
    else:
        build = Store(home).find(what)
        _check_signature(home, build.manifest_path, signers, signature)
        found = diff.verify(home, build)
    _differences(found, as_json, f"{len(found)} differences" if found else "intact")
    sys.exit(bool(found))


@click.command("diff")
@click.argument("a")
@click.argument("b")
@output.json_option
def diff_builds(a: str, b: str, as_json: bool) -> None:
    """List every difference between two builds, manifests or bundles."""
    from rocmforge.share import diff

    home = output.home()
    found = diff.builds(options.manifest_of(home, a), options.manifest_of(home, b))
    _differences(found, as_json, f"{len(found)} differences" if found else "identical")
    sys.exit(bool(found))


@click.command()
@click.argument("what", metavar="BUILD")
@options.machine
@click.option("--cache", is_flag=True, help="Use the compile cache. It proves less, and the build can write to it.")
@_signed
@_yes
@output.json_option
def reproduce(
    what: str,
    rocm: str | None,
    toolchain: str | None,
    gfx: str | None,
    jobs: int | None,
    cache: bool,
    signers: Path | None,
    signature: Path | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Rebuild from a manifest alone, and compare every output. BUILD may be a bundle."""
    from rocmforge.builder import local
    from rocmforge.recipe import withdrawn
    from rocmforge.share import bundle, offline, reproduce
    from rocmforge.store.builds import Store

    home = output.home()

    def review(made: "Manifest") -> None:
        withdrawn.warn(home, made)
        _confirm(home, reproduce.review(made), "Fetch and build this?", yes)

    if options.is_bundle(what):
        _check_signature(home, Path(what), signers, signature)
        with bundle.opened(home, Path(what)) as (folder, made, _):
            review(made)
            offline.adopt(home, folder)
    else:
        build = Store(home).find(what)
        _check_signature(home, build.manifest_path, signers, signature)
        review(made := build.manifest)
    with home.block_gc():
        done = reproduce.reproduce(home, made, local.BuildOptions(jobs, cache), gfx=gfx, rocm=rocm, toolchain=toolchain)
    variant = bool(gfx) and any(item.name == "targets" for item in done.differences)
    verdict = "the same variant for other targets; it is not the same build" if variant else done.verdict
    home.report.note(verdict if variant or not done.cause else f"{verdict}; most likely cause: {done.cause}")
    more = {"path": done.path, "id": done.id, "verdict": done.verdict, "cause": done.cause}
    _differences([] if variant and not as_json else done.differences, as_json, str(done.path), **more)
    sys.exit(bool(done.differences) and not variant)


@click.command()
@click.argument("build")
@click.option("-o", "--output", "path", type=Path, required=True, help="The file to write, such as llama.tar.zst.")
@click.option("--with-runtime", "runtime", is_flag=True, help="Add ROCm's libraries and these targets' kernels.")
@click.option("--sources", is_flag=True, help="Add all that an offline rebuild needs but the toolchain.")
@output.json_option
def pack(build: str, path: Path, runtime: bool, sources: bool, as_json: bool) -> None:
    """Write BUILD as one archive, the same every time."""
    from rocmforge.share import pack

    home = output.home(block_gc=True)
    with home.report.step("pack"):
        pack.pack(home, options.find(home, build), path, runtime=runtime, sources=sources)
    output.result(as_json, {"path": path.resolve()}, path.resolve())


@click.command()
@click.argument("what", metavar="FILE_OR_URL")
@_signed
@_yes
@output.json_option
def install(what: str, signers: Path | None, signature: Path | None, yes: bool, as_json: bool) -> None:
    """Put a bundle's build in the store, without compiling."""
    from rocmforge.recipe import withdrawn
    from rocmforge.share import install, reproduce

    home = output.home(block_gc=True)

    def confirm(made: "Manifest", env: dict[str, str]) -> None:
        withdrawn.warn(home, made)
        lines = [*reproduce.review(made), *(f"run with  {name}={value}" for name, value in env.items())]
        _confirm(home, lines, "Only `reproduce` can show that the binaries are built from this. Install them?", yes)

    with install.located(home, what) as (path, beside):
        _check_signature(home, path, signers, signature, beside)
        build = install.install(home, path, confirm)
    output.result(as_json, {"id": build.manifest.id, "path": build.path}, build.path)


@click.command()
@click.argument("what", metavar="BUILD")
@click.option("--key", type=Path, required=True, help="An SSH private key, or the public half of one in ssh-agent.")
@click.option("-o", "--output", "path", type=Path, help="Default: beside the file, or manifest.json.sig here.")
@output.json_option
def sign(what: str, key: Path, path: Path | None, as_json: bool) -> None:
    """Sign a bundle, or a build's manifest."""
    from rocmforge.share import signing
    from rocmforge.store.builds import Store

    file = Path(what) if options.is_bundle(what) else Store(output.home()).find(what).manifest_path
    path = path or Path(f"{file.name if file.match('bin/manifest.json') else file}.sig")  # a build never changes
    signing.sign(file, key, path)
    output.result(as_json, {"path": path.resolve(), "signed": file.resolve()}, path.resolve())


@click.command()
@click.argument("build")
@click.argument("arguments", metavar="[-- SERVER_ARGS...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--format", "form", type=click.Choice([*_DESCRIPTIONS, *_ENTRIES]), default="markdown", show_default=True)
@click.option("--model", type=Path, help="For an entry or a unit: the model to serve.")
@output.json_option
def export(build: str, arguments: tuple[str, ...], form: str, model: Path | None, as_json: bool) -> None:
    """Print BUILD as a post, provenance, a Containerfile, an entry for another tool, or a systemd unit."""
    from rocmforge.runtime import service_config
    from rocmforge.share import export

    home = output.home(block_gc=form in _ENTRIES)
    if form in _ENTRIES:
        text = service_config.text(home, build, form, model, arguments)
    elif model or arguments:
        raise click.UsageError(f"a model and a server's options need --format {' or '.join(_ENTRIES)}")
    else:
        text = export.text(options.manifest_of(home, build), form)
    output.result(as_json, {"format": form, "text": text}, text.rstrip("\n"))


COMMANDS = (verify, diff_builds, reproduce, pack, install, sign, export)
