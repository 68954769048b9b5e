"""Signs manifests and bundles with SSH keys, and checks them, through `ssh-keygen -Y`."""

import re
from pathlib import Path
from tempfile import NamedTemporaryFile

from rocmforge import files, process
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home

NAMESPACE = "rocmforge"


def _keygen(path: Path, *args: str | Path) -> process.Result:
    with path.open("rb") as file:
        return process.run_interactive(["ssh-keygen", "-Y", *args], file)


def sign(path: Path, key: Path, output: Path) -> None:
    """Write a file's signature to `output`."""
    signed = _keygen(path, "sign", "-n", NAMESPACE, "-f", key.absolute())
    if signed.returncode:
        raise InputError(
            f"cannot sign with {key}: {process.complaint(signed)}",
            "give a private key, or the public half of one in ssh-agent",
        )
    files.write_atomic(output, signed.stdout)


def check(home: Home, path: Path, signature: bytes | None, signers: Path | None) -> str | None:
    """Who signed a file. If `signers` is given, one of them must have; else the user's own list is tried."""
    if signature is None:
        if signers:
            raise WorkError(f"{path.name} has no signature", "put it beside the file as NAME.sig, or pass --signature")
        return None
    known = signers or home.config / "allowed_signers"
    if signers and not signers.is_file():
        raise InputError(f"there is no file at {signers}", "see ALLOWED SIGNERS in `man ssh-keygen`")
    with NamedTemporaryFile() as copy:
        copy.write(signature.replace(b"\r\n", b"\n"))
        copy.flush()
        intact = _keygen(path, "check-novalidate", "-n", NAMESPACE, "-s", copy.name)
        if intact.returncode:
            raise WorkError("the signature does not match", "the file or its signature was changed; get both again")
        listed = _keygen(path, "find-principals", "-s", copy.name, "-f", known.absolute())
        for principal in process.text(listed.stdout).splitlines() if not listed.returncode else ():
            if not _keygen(
                path, "verify", "-n", NAMESPACE, "-s", copy.name, "-f", known.absolute(), "-I", principal
            ).returncode:
                return principal
    key = re.search(r"SHA256:\S+", process.text(intact.stdout))
    if signers:
        raise WorkError(
            f"the key {key and key[0]} signed this, and {signers} does not list it", "add it only if you trust it"
        )
    return f"the key {key and key[0]}, which is not in {known}"
