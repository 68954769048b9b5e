"""Runs rocmforge, and has a fault strike at its Nth write or child process: faulty.py FAULT N FOLDER ARGS..."""

import atexit
import os
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

from rocmforge.cli import main

EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "os.chmod", "subprocess.Popen"}
fault, moment, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
counter = count()


def watch(event, details):
    writes = event in EVENTS or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and next(counter) == moment:
        if fault != "full":
            return os.kill(os.getpid(), getattr(signal, fault))
        with suppress(OSError), open(folder / "filler", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))


if fault == "none":
    atexit.register(lambda: (folder / "moments").write_text(str(next(counter))))
if os.environ.get("SMALL_DISK"):  # else a build is refused before it starts
    from rocmforge.builder import compile
    from rocmforge.toolchain import amd

    compile.SPACE = amd.SIZE = 0
del sys.argv[1:4]
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(watch)
main()
