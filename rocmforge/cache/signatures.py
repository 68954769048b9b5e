"""Signatures on a shared cache's entries. Keys are Ed25519, in OpenSSH's formats."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from rocmforge import files
from rocmforge.errors import InputError, need_extra
from rocmforge.home import Home

with need_extra("shared", "a shared cache"):
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_KEY, _SIGNATURE = 32, 64  # bytes


def _message(name: str, content: bytes) -> bytes:
    return b"rocmforge shared cache\0%s\0%s" % (name.encode(), hashlib.sha256(content).digest())


def _setting(home: Home, given: str | None, name: str) -> Path:
    return home.config / Path(given or name).expanduser()


def own(home: Home, *, make: bool) -> Ed25519PrivateKey | None:
    """The key that this home signs with. Unless the settings name one, it is made when it is first needed."""
    given = home.settings.shared_cache_key
    path = _setting(home, given, "cache_key")
    if not given and not path.exists():
        if not make:
            return None
        with home.lock("cache-key", "making a key"):
            if not path.exists():
                form = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
                files.write_atomic(path, Ed25519PrivateKey.generate().private_bytes(*form), mode=0o600)
    fix = "make one with: ssh-keygen -t ed25519 -N ''"
    try:
        key = serialization.load_ssh_private_key(files.text(files.read_limited(path, 1 << 20)).encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise InputError(f"cannot use this key: {error}", fix, str(path)) from error
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError("this is not an Ed25519 key", fix, str(path))
    return key


def public_line(key: Ed25519PrivateKey) -> str:
    """The line that others put in their cache_signers."""
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def _listed(home: Home) -> list[Ed25519PublicKey]:
    given = home.settings.shared_cache_signers
    path = _setting(home, given, "cache_signers")
    keys = []
    lines = files.text(files.read_limited(path, 1 << 20)).splitlines() if given or path.exists() else []
    for number, line in enumerate(lines, 1):
        if line.strip()[:1] not in ("", "#"):
            found = re.search(r"ssh-ed25519\s+\S+", line)
            try:
                key = serialization.load_ssh_public_key(" ".join(found[0].split() if found else ()).encode())
            except ValueError as error:
                fix = "put one line from `rocmforge cache key` on each"
                raise InputError("this is not an Ed25519 public key", fix, f"{path}:{number}") from error
            assert isinstance(key, Ed25519PublicKey)
            keys.append(key)
    return keys


class Keyring:
    """Signs and checks entries.

    An entry is the signer's key, its signature over the entry's name and hash, and the content.
    """

    def __init__(self, home: Home, *, signing: bool) -> None:
        self.own = own(home, make=signing)
        trusted = [*_listed(home), *([self.own.public_key()] if self.own else [])]
        self.trusted = {key.public_bytes_raw(): key for key in trusted}

    def signed(self, name: str, content: bytes) -> bytes:
        """The entry for this content."""
        assert self.own
        return self.own.public_key().public_bytes_raw() + self.own.sign(_message(name, content)) + content

    def content(self, name: str, entry: bytes) -> bytes | None:
        """An entry's content, or None unless a trusted key signed it under this name."""
        key, content = self.trusted.get(entry[:_KEY]), entry[_KEY + _SIGNATURE :]
        if key:
            with suppress(InvalidSignature):
                key.verify(entry[_KEY : _KEY + _SIGNATURE], _message(name, content))
                return content
        return None
