"""A cache that machines share, at any fsspec URL. Whatever is wrong with it costs seconds, and never a build."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from rocmforge import files
from rocmforge.cache import VERSION, storage
from rocmforge.cache.storage import LocalStorage
from rocmforge.errors import InputError, WorkError, need_extra
from rocmforge.home import Home
from rocmforge.locations import public_url
from rocmforge.recipe import values

T = TypeVar("T")

FOLDER = f"v{VERSION}"
PATIENCE = 5.0  # seconds for a request, beyond the time of its bytes
SLOWEST = 2 << 20  # bytes a second
SLOW_ANSWER = 0.75  # seconds; if most of the last answers took longer, compiling is faster
MAX_ENTRY = 256 << 20
MAX_BUILD = 4 << 30


class RemoteStorage:
    """Signed files at a URL. After a failure or a run of slow answers, it answers nothing more."""

    def __init__(self, home: Home, url: str) -> None:
        from rocmforge.cache.signatures import Keyring

        with need_extra("shared", "a shared cache"):
            import fsspec

            self.url = url.rstrip("/") if "://" in url else str(home.config / Path(url).expanduser())
            try:
                fsspec.get_filesystem_class(fsspec.utils.get_protocol(self.url))
            except ValueError as error:
                raise InputError(f"shared_cache: {error}", "give a folder, or an s3:// or https:// URL") from error
        self.home = home
        self.writes = values.switch(home.settings.shared_cache_write, "shared_cache_write")
        if self.writes and self.url.startswith("http"):
            raise InputError("a shared cache over HTTP can only be read", "turn shared_cache_write off")
        self.keys = Keyring(home, signing=self.writes)
        self.counts = dict.fromkeys(("fetched", "missed", "refused", "sent"), 0)
        self.trouble: str | None = None  # why it was given up
        self._waits: deque[float] = deque(maxlen=8)

    @cached_property
    def _place(self) -> tuple[Any, str]:
        import fsspec

        logging.getLogger("fsspec").setLevel(logging.CRITICAL)  # its warnings quote the URL, with any password
        system, root = fsspec.url_to_fs(self.url)
        return system, f"{root}/{FOLDER}"

    def _ask(self, request: Callable[[Any, str], T], name: str, size: int = 0) -> T | None:
        """None if there is no such file, or no answer. A thread that hangs is left behind."""
        if self.trouble:
            return None
        answer: Future[T] = Future()

        def work() -> None:
            try:
                system, root = self._place
                answer.set_result(request(system, f"{root}/{name}"))
            except Exception as error:  # each file system has errors of its own
                answer.set_exception(error)

        began = time.monotonic()
        threading.Thread(target=work, daemon=True).start()
        try:
            return answer.result(PATIENCE + size / SLOWEST)
        except (FileNotFoundError, PermissionError):  # a bucket that may not be listed says the second for the first
            return None
        except Exception as error:
            if getattr(error, "status", None) != 403:  # the same, over HTTP
                self._give_up(type(error).__name__ if str(error) else "no answer in time")
            return None
        finally:
            self._waits.append(time.monotonic() - began - size / SLOWEST)
            if sum(wait > SLOW_ANSWER for wait in list(self._waits)) == self._waits.maxlen:
                self._give_up("it answers too slowly")

    def _give_up(self, reason: str) -> None:
        reason_before, self.trouble = self.trouble, self.trouble or reason
        if not reason_before:
            self.home.report.warn(f"going on without the shared cache at {public_url(self.url)}: {reason}")

    def get(self, name: str, size: int = 0) -> bytes | None:
        """A file's content, if a trusted key signed it."""
        entry = self._ask(lambda system, path: _read(system, path, size or MAX_ENTRY), name, size)
        content = None if entry is None else self.keys.content(name, entry)
        self.counts["missed" if entry is None else "refused" if content is None else "fetched"] += 1
        return content

    def get_large(self, name: str) -> bytes | None:
        """Fetch a whole build, with time allowed for its size."""
        size = self._ask(lambda system, path: system.size(path) or 0, name)
        return self.get(name, size) if size and size <= MAX_BUILD else None

    def put(self, name: str, content: bytes) -> None:
        """Sign and send a file, if this home writes to the cache."""
        if not self.writes or self.trouble:
            return
        entry = self.keys.signed(name, content)
        if self._ask(lambda system, path: _write(system, path, entry), name, len(entry)):
            self.counts["sent"] += 1
        else:
            self._give_up("it cannot be written to")

    def summary(self) -> str:
        """The line for the user after a build."""
        line = "shared cache: {fetched} entries fetched, {sent} sent"
        refusals = ", {refused} refused as damaged or not signed by a trusted key" if self.counts["refused"] else ""
        return (line + refusals).format_map(self.counts)


def _is_folder(system: Any) -> bool:
    return bool(getattr(system, "local_file", False))


def _read(system: Any, path: str, limit: int) -> bytes:
    """A longer file is cut, and then fails its signature."""
    return bytes(system.cat_file(path, start=0, end=min(limit, os.path.getsize(path)) if _is_folder(system) else limit))


def _write(system: Any, path: str, entry: bytes) -> bool:
    """An object store replaces a file in one step. A folder needs a rename for that."""
    if _is_folder(system):
        files.write_atomic(Path(path), entry, durable=False)
    else:
        system.pipe_file(path, entry)
    return True


def configured(home: Home) -> RemoteStorage | None:
    """The shared cache that the settings name, if any."""
    return RemoteStorage(home, url) if (url := home.settings.shared_cache) else None


def _name(key: str) -> str:
    return f"entries/{key[:2]}/{key[2:]}"


class TieredStorage:
    """The home's entries, and behind them the shared ones. What is fetched is kept apart from what was made here."""

    def __init__(self, local: LocalStorage, shared: RemoteStorage) -> None:
        self.local, self.shared = local, shared

    def get(self, key: str, kind: type[T]) -> T | None:
        """The value under a key, from the nearest place that has it."""
        packed = self.local.read(key) or self.local.read(storage.FETCHED + key)
        if not packed and (packed := self.shared.get(_name(key))):
            self.local.write(storage.FETCHED + key, packed)
        return storage.unpack(packed, kind)

    def put(self, key: str, value: object) -> None:
        """Store a value in both places."""
        self.local.write(key, packed := storage.pack(value))
        self.shared.put(_name(key), packed)


def writable(home: Home) -> RemoteStorage:
    """The shared cache to send to, or an error that says how to set one up."""
    if not (shared := configured(home)) or not shared.writes:
        raise InputError(
            "there is no shared cache to write to", "set shared_cache and shared_cache_write in config.yaml"
        )
    return shared


def push(home: Home, shared: RemoteStorage) -> None:
    """Send the entries that were made in this home."""
    local = LocalStorage(home)

    def send(key: str) -> None:
        if packed := local.read(key):
            shared.put(_name(key), packed)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, local.own_keys()))
    if shared.trouble:
        raise WorkError(
            f"the shared cache took {shared.counts['sent']} entries, and then failed: {shared.trouble}",
            "check its address and your credentials",
        )
