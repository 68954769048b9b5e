"""How often `bench` calls a build different from itself, and how often it sees a real slowdown of 15%.

Builds real llama.cpp for the CPU in the current home, and converts a real small model.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import smol
from commands import ROCMFORGE

from rocmforge.home import Home

RUNS = 10


def rocmforge(*args):
    return json.loads(subprocess.check_output([*ROCMFORGE, *args, "--json"], stderr=subprocess.DEVNULL))


def main():
    home = Home.default()
    model = smol.model(home)
    with tempfile.TemporaryDirectory() as work:
        recipe, patch = Path(work, "smol.yaml"), Path(work, "slow.patch")
        recipe.write_text(smol.RECIPE)
        patch.write_text(smol.patch(home, smol.SLOW))
        slow, plain = (rocmforge("build", recipe, *more)["id"] for more in (["--with", patch], []))
    for title, other, expected in (("itself", plain, "no clear difference"), ("15% slower", slow, "slower")):
        runs = [rocmforge("bench", plain, other, "--model", model, "--pp=64", "--tg=32") for _ in range(RUNS)]
        verdicts = [[line["verdicts"][1] for line in run["rows"] + run["requests"]] for run in runs]
        ratios = [line["ratios"][1] for run in runs for line in run["rows"]]
        every, some = (sum(rule(verdict == expected for verdict in run) for run in verdicts) for rule in (all, any))
        print(f"Against {title}: '{expected}' in every row in {every} of {RUNS} runs, and in some row in {some}.")
        print(f"  Ratios from {min(ratios):.3f} to {max(ratios):.3f}.")


if __name__ == "__main__":
    main()
