"""The command line. Commands import what they use when they run, so that start-up stays short."""

import errno
import signal
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import NoReturn

import click

from rocmforge.cli import completion, output, overview
from rocmforge.errors import InputError, RocmforgeError, WorkError


@click.group(cls=overview.ByTask, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rocmforge")
def cli() -> None:
    """Build, patch and reproduce ROCm and Vulkan variants of llama.cpp."""


for _module in iter_modules(__path__):
    for _command in getattr(import_module(f"{__name__}.{_module.name}"), "COMMANDS", ()):
        cli.add_command(_command)
completion.add_names(cli)
overview.describe_in_full(cli)


def main() -> NoReturn:
    """Run the command line, and turn each error into a message and an exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that scratch folders go
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(cli.main(prog_name="rocmforge", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        output.end(InputError(error.format_message()))
    except click.Abort:
        click.echo("Aborted!", err=True)
        output.end(WorkError("aborted"))
    except RocmforgeError as error:
        output.fail(error)
    except OSError as error:
        is_refused = error.errno in (errno.EACCES, errno.EROFS)
        fix = "run this as a user who may write there, such as the owner of rocmforge's home" if is_refused else None
        output.fail(WorkError(f"{error.strerror or error}" + (f": {error.filename}" if error.filename else ""), fix))
