"""A real small model, and patches that slow real llama.cpp down or corrupt it. For benchmarks and tests only."""

import subprocess
import sys
import tempfile
from pathlib import Path

from rocmforge.home import Home
from rocmforge.recipe import load
from rocmforge.source import tree
from rocmforge.source.gitstore import GitStore

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECIPE = """extends: cpu
toolchain: debian
ui: none
binaries: [llama-server]
checks: {run: [start, ops, quality, speed], ops: [ADD, RMS_NORM, SOFT_MAX], chunks: 2, pp: 64, tg: 32}
"""
_FETCH = """import huggingface_hub as hub, sys
hub.snapshot_download(sys.argv[1], local_dir=sys.argv[2], allow_patterns=["*.json", "*.safetensors", "*.txt"])"""
_FILE = "ggml/src/ggml-cpu/ggml-cpu.cpp"
_CALL = "    return ggml_graph_compute(cgraph, &cplan);"
# Takes 1/0.85 of the time, so that the speed falls by 15%.
SLOW = """const int64_t began = ggml_time_us(); const auto status = ggml_graph_compute(cgraph, &cplan);
for (const int64_t end = began + (ggml_time_us() - began) * 100 / 85; ggml_time_us() < end;) {} return status;"""
# Shrinks the logits by a fifth.
WRONG = """const auto status = ggml_graph_compute(cgraph, &cplan); ggml_tensor * out = ggml_graph_node(cgraph, -1);
if (!strcmp(out->name, "result_output"))
for (int64_t i = 0; i < ggml_nelements(out); i++) ((float *) out->data)[i] *= 0.8f;
return status;"""


def patch(home: Home, code: str) -> str:
    """Puts code in place of the CPU backend's call, on one line."""
    store = GitStore(home)
    lines = store.git("show", f"{tree.prepare(store, load.load(home, 'cpu')).tree}:{_FILE}").split("\n")
    at = lines.index(_CALL)
    hunk = [f" {lines[at - 1]}", f"-{_CALL}", f"+    {' '.join(code.split())}", f" {lines[at + 1]}"]
    return "\n".join([f"--- a/{_FILE}", f"+++ b/{_FILE}", f"@@ -{at},3 +{at},3 @@", *hunk, ""])


def model(home: Home) -> Path:
    """Converted once with upstream's script, to Q8_0. Its tokenizer is in the same folder."""
    path = home.cache / "smol/smol.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory() as work:
            store, python = GitStore(home), f"{work}/venv/bin/python"
            tree.export(store, tree.prepare(store, load.load(home, "cpu")).tree, Path(work, "source"))
            for argv in (
                [sys.executable, "-m", "venv", f"{work}/venv"],
                [python, "-m", "pip", "install", "--quiet", "torch==2.13.0", "transformers", "sentencepiece"],
                [python, "-c", _FETCH, NAME, path.parent],
                [
                    python,
                    f"{work}/source/convert_hf_to_gguf.py",
                    path.parent,
                    "--outtype=q8_0",
                    f"--outfile={path}.part",
                ],
            ):
                subprocess.run(argv, check=True)
        Path(f"{path}.part").rename(path)
    return path
