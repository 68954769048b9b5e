"""A night's report, and the user's command for a bad night."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from rocmforge import files, process, templates
from rocmforge.home import Home
from rocmforge.workflows.nightly import Result

HOOK_SECONDS = 600


def write(home: Home, results: Sequence[Result], keep: int) -> Path | None:
    """The Markdown report's path; the JSON is beside it. A night with nothing to say writes none."""
    if all(result.status == "unchanged" and not result.notices and not result.warnings for result in results):
        return None
    folder = home.reports
    now = time.time()
    path = folder / f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z.md"
    files.write_atomic(path.with_suffix(".json"), files.pretty_json(results))
    text = templates.render("nightly.md", results=results, date=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(now)))
    files.write_atomic(path, text.encode(errors="replace"))
    for old in sorted(folder.glob("*.md"))[:-keep]:
        old.with_suffix(".json").unlink(missing_ok=True)
        old.unlink(missing_ok=True)
    return path


def on_failure(home: Home, command: str, results: Sequence[Result], report: Path) -> None:
    """The command is the user's own shell line. What happened reaches it only in variables."""
    failed = " ".join(result.recipe for result in results if not result.ok)
    env = os.environ | {"ROCMFORGE_REPORT": str(report), "ROCMFORGE_FAILED": failed}
    ran = process.run(["/bin/sh", "-c", command], env=env, check=False, timeout=HOOK_SECONDS)
    if ran.returncode:
        home.report.warn(f"the --on-failure command failed: {process.complaint(ran)}")
