"""What a command in a launcher folder runs: `python -m rocmforge.deploy.start FOLDER BINARY ARGS...`."""

import sys
from pathlib import Path

from rocmforge.errors import RocmforgeError
from rocmforge.home import Home
from rocmforge.progress import Reporter
from rocmforge.recipe import withdrawn
from rocmforge.runtime import launch, shims


class _Warnings(Reporter):
    def warn(self, message: str) -> None:
        print(f"rocmforge: {message}", file=sys.stderr)


def main(folder: str, *argv: str) -> int:
    """Start a binary of the build that a folder of shims stands for."""
    report = _Warnings()
    try:
        target = shims.target(Path(folder))
        data, cache, config = map(Path, target.home)
        home = Home(data, cache, config, report)
        build = target.build(home)
        withdrawn.warn(home, build.manifest)
        return launch.run(home, build, argv)
    except RocmforgeError as error:
        report.warn(error.text)
        return 126


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
