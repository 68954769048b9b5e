# ruff: noqa: E501
"""Known failures, from real tools where one can be made to fail here, and else from lines of public reports."""

import io
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import fake_rocm, write

from rocmforge.builder import cmake
from rocmforge.diagnose.doctor import Doctor
from rocmforge.toolchain import failures

HIP = b"#include <hip/hip_runtime.h>\n#include <cmath>\n"
COMPILE = "clang++ -fsyntax-only -xhip --offload-arch=gfx1201 --offload-device-only"
CMAKE = "/tools/cmake/bin/cmake -GNinja -DCMAKE_MAKE_PROGRAM=/tools/ninja -B out -S ."
PROJECT = "cmake_minimum_required(VERSION 3.21)\nproject(p NONE)\n"


def ids(text):
    return [finding.id for finding in failures.read(io.BytesIO(text.encode() if isinstance(text, str) else text))]


def missing(package):
    return {"CMakeLists.txt": f"{PROJECT}find_package({package} REQUIRED NO_DEFAULT_PATH)"}


def library(name, code, options=""):
    return f"echo '{code}' | clang -xc - -fPIC -shared -o lib{name}.so {options}"


USES_LIBRARY = "echo 'int f(void); int main() { return f(); }' | clang -xc - -L. -lggml -Wl,-z,lazy -o p"
# A shell line in the Debian root, with its files.
REAL = {
    "hip-not-found": (CMAKE, missing("hip")),
    "blas-not-found": (CMAKE, missing("hipblas")),
    "rccl-not-found": (CMAKE, missing("rccl")),
    "spirv-headers": (CMAKE, missing("SPIRV-Headers")),
    "shader-tools": (f"{CMAKE} -DCMAKE_FIND_ROOT_PATH=/none -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY", {"CMakeLists.txt": f"{PROJECT}find_package(Vulkan REQUIRED)"}),
    "retired-option": (f"{CMAKE} -DGGML_HIPBLAS=ON", {"CMakeLists.txt": PROJECT}),
    "hipcc-as-compiler": (f"{CMAKE} -DCMAKE_HIP_COMPILER=/usr/bin/hipcc", {"CMakeLists.txt": f"{PROJECT}enable_language(HIP)"}),
    "no-compiler": (f"{CMAKE} -DCMAKE_IGNORE_PATH=/usr/bin\\;/bin\\;$(dirname $(command -v clang))", {"CMakeLists.txt": f"{PROJECT}enable_language(CXX)"}),
    "device-libraries": (f"{COMPILE} --rocm-device-lib-path=/none a.hip", {"a.hip": HIP}),
    "wrong-target": (f"{COMPILE} --offload-arch=gxf1032 a.hip", {"a.hip": HIP}),
    "cxx-headers-missing": (f"{COMPILE} -nostdinc++ a.hip", {"a.hip": HIP}),
    "source-older-than-rocm": (f"{COMPILE} a.hip", {"a.hip": b"#include <hipblas/hipblas.h>\nhipblasDatatype_t t;"}),
    "source-newer-than-rocm": (f"{COMPILE} a.hip", {"a.hip": HIP + b"__device__ void f() { __builtin_amdgcn_later(); }"}),
    "old-hip-headers": (f"{COMPILE} a.hip", {"a.hip": b"void hipStreamWaitEvent(int, int, int);\nvoid f() { hipStreamWaitEvent(0, 0); }"}),
    "not-position-independent": ("clang -c -fno-pic a.c && clang -fuse-ld=lld -pie a.o", {"a.c": 'char *f() { return "a"; } int main() {}'}),
    "shaders-missing": ("clang a.c", {"a.c": "extern int matmul_f32_len; int main() { return matmul_f32_len; }"}),
    "disk-full": ("echo a | cat > /dev/full", {}),
    "compiler-killed": ("ulimit -v 500000; clang -fsyntax-only a.c", {"a.c": "#define A(x) x x x x x x x x\nint a[] = {A(A(A(A(A(A(A(A(A(A(1+))))))))))1};"}),
    "illegal-instruction": ("clang a.c && ./a.out; exit $?", {"a.c": "int main() { __builtin_trap(); }"}),
    "library-not-found": (f"{library('ggml', 'int f() { return 0; }')} && {USES_LIBRARY} && ./p", {}),
    "mixed-libraries": (f"{library('ggml', 'int f() { return 0; }')} && {USES_LIBRARY} && {library('ggml', 'int g;')} && LD_LIBRARY_PATH=. ./p", {}),
}  # fmt: skip


@pytest.mark.parametrize("id", REAL)
def test_real_tools_that_fail(id, debian, tmp_path):
    line, given = REAL[id]
    for name, content in given.items():
        write(tmp_path / name, content)
    said = cmake.sandbox(debian, tmp_path).run(["sh", "-c", f"exec 2>&1; {line}"]).stdout
    assert ids(said)[:1] == [id], said.decode()


def test_a_binary_from_a_newer_distribution_and_a_patch_that_does_not_apply(debian, mini, tmp_path):
    write(tmp_path / "a.c", "#include <math.h>\nint main(int n, char **v) { return sinpi(n); }")
    assert not cmake.sandbox(debian, tmp_path).run(["clang", "-std=c23", "a.c", "-lm"]).returncode
    ran = subprocess.run([tmp_path / "a.out"], capture_output=True)
    assert ids(ran.stderr) == (["glibc-too-old"] if ran.stderr else [])  # a new glibc has the function
    mini.commit({"LICENSE": "changed\n"})
    assert ids(subprocess.run(["git", "apply"], input=mini.mail(), cwd=mini.path, capture_output=True).stderr) == [
        "patch-does-not-apply"
    ]


# These need a GPU, or tools that are not here. Each line is what the tool printed in a public report.
REPORTED = {
    "At least ROCM/HIP V6.1 is required": "rocm-too-old",
    "  does not contain the HIP runtime CMake package, expected at one of:": "hip-lang-not-found",
    "ggml-vulkan.cpp:28:10: fatal error: spirv/unified1/spirv.hpp: No such file or directory": "spirv-headers",
    "fattn-wmma-f16.cu:193:21: error: no matching function for call to 'mma_sync'": "rocwmma-target",
    "error: static assertion failed: Unsupported architecture": "rocwmma-target",
    "Error executing command for matmul_id_subgroup_q5_0_f32_aligned: Failed to fork process": "compiler-killed shader-generator",
    "__clang_cuda_complex_builtins.h:194:27: error: use of undeclared identifier 'max'": "cxx-headers-mismatch",
    "ld.lld: error: corrupt input file: version definition index 0 for symbol ggml_reshape_2d": "linker-mismatch",
    "c++: fatal error: Killed signal terminated program cc1plus": "compiler-killed",
    "CUDA error 98 at /source/llama.cpp/ggml-cuda.cu:7788: invalid device function": "no-code-for-gpu",
    "ROCm error: invalid device function": "no-code-for-gpu",
    "No compatible code objects found for: gfx1152": "no-code-for-gpu",
    "cannot compile add_f32 (exit code 1)": "shader-generator",
    "mmq.cuh:31: ERROR: HIP kernel mul_mat_q has no device code compatible with HIP arch 1300.": "kernel-compiled-out",
    "ROCm error: device kernel image is invalid": "kernel-image-invalid",
    "vendors/hip.h:4:10: fatal error: 'hip/hip_runtime.h' file not found": "hip-headers-missing",
    "common.cpp:9:5: error: use of undeclared identifier 'gettid'": "c-library-too-old",
    "ld.lld: error: undefined symbol: close_range": "c-library-too-old",
    "   /opt/venv/lib/python3.13/site-packages/_rocm_sdk_core": "pip-rocm-core",
    "./llama-cli: /lib64/libc.so.6: version `GLIBC_2.38' not found (required by ./libggml.so)": "glibc-too-old",
    "version: 0 (unknown)": "unknown-version",
    "rocBLAS error: Cannot read /opt/rocm/lib/rocblas/library/TensileLibrary.dat: Illegal seek": "rocblas-kernels",
    "error:/opt/rocm/lib/libhipblas.so.2: undefined symbol: rocblas_sgbmv_64": "mixed-libraries",
    "rocBLAS error: Could not initialize Tensile host: No devices found": "no-gpu-access",
    "open /dev/kfd: permission denied": "no-gpu-access",
    "No NVIDIA/AMD GPU detected. Ollama will run in CPU-only mode.": "gpu-not-detected",
    "ggml_vulkan: No devices found.": "no-vulkan-device",
    "the operation cannot be performed in the present state": "rccl-atomics",
    "cudaMalloc failed: out of memory": "gpu-memory",
    "Memory access fault by GPU node-1 (Agent handle: 0x1b376c50) on address 0x7f762a667000.": "gpu-fault",
    "bwrap: setting up uid map: Permission denied": "namespaces-refused",
    "error: sha1 information is lacking or useless": "patch-does-not-apply",
    "is not a commit of that PR (wrong paste, or force-pushed away);": "commit-gone",
    "both sides add the same line(s), so this is one change made twice: case LLM_ARCH_KIMI_K3:": "patch-applied-twice",
}  # fmt: skip


@pytest.mark.parametrize("line", REPORTED)
def test_reported_lines_in_any_form_of_log(line):
    log = f"starting\n\x1b[1;31m{line}\x1b[0m\nninja: build stopped.\n".replace("\n", "\r\n")
    for data in (
        line.encode(),
        line.replace(" ", "\u00a0").encode(),
        log.encode("utf-16"),
        b"\xff\xfd " + log.encode(),
    ):
        assert [id for id in ids(data) if id != "unknown"] == REPORTED[line].split()


def test_pips_rocm_is_not_sent_to_the_distributions_package():
    log = "CMake Error:\n\n   /v/site-packages/_rocm_sdk_core\n\n  does not contain the HIP runtime CMake package\n"
    assert ids(log) == ["pip-rocm-core"]


def test_every_rule_is_tested():
    assert {*REAL, *" ".join(REPORTED.values()).split()} == set(failures.rules())


HEALTHY = """-- Performing Test HAVE_ERROR - Failed
[3/9] clang++ -Werror=return-type -c error.cpp
a.cpp:12:5: warning: unused variable 'error' [-Wunused-variable]
   12 |     log("error: Cannot allocate memory");
      |     ^
note: in instantiation of 'std::runtime_error::what'
warning: failed to mlock 1024-byte buffer: Cannot allocate memory
  GGML_HIPBLAS_LIKE
Hunk #1 succeeded at 12 (offset 2 lines).
"""


def test_a_healthy_log_has_no_finding_and_an_unknown_failure_says_so(cli, mini, recipe, project):
    recipe(mini, "backend: cpu\nbinaries: llama-cli\n")
    log = Path(cli.json("build", "mine")["path"], "build.log").read_text() + HEALTHY
    assert cli.json("explain", write(project / "log", log))["findings"] == []

    mini.commit({"common/main.cpp": ("return 0;", "return oops;" + "later();" * 60)})
    recipe(mini, "backend: cpu\nbinaries: llama-cli\n")
    failed = cli.json("build", "mine", status=1)["error"]
    path, _, line = failed["where"].rpartition(":")
    [finding] = cli.json("explain", path)["findings"]
    assert (finding["cause"], finding["line"]) == ("not known", int(line)) and finding["text"] in failed["message"]
    assert "oops" in finding["text"].partition("\n")[0]


def test_a_failed_build_gives_the_cause_and_this_distributions_package(cli, mini, recipe):
    mini.commit(
        {"CMakeLists.txt": ("if (GGML_HIP)", "find_package(SPIRV-Headers REQUIRED NO_DEFAULT_PATH)\nif (GGML_HIP)")}
    )
    recipe(mini, "backend: cpu\n")
    assert "the SPIR-V headers are missing: install them (sudo apt install spirv-headers)" in cli.error(
        "build", "mine", status=1
    )


def test_a_finding_does_not_depend_on_where_the_pieces_end(monkeypatch):
    rng = random.Random(8)
    monkeypatch.setattr(failures, "PIECE", 256)
    for _ in range(150):
        line = rng.choice(list(REPORTED))
        noise = [rng.randbytes(rng.randint(4, 90)).hex() for _ in range(rng.randint(0, 30))]
        findings = failures.read(io.BytesIO("\n".join([*noise, line, "x" * rng.randint(0, 3000)]).encode()))
        assert {(finding.id, finding.line) for finding in findings} == {
            (id, len(noise) + 1) for id in REPORTED[line].split()
        }
        assert failures.read(io.BytesIO(rng.randbytes(500))) == []


@pytest.fixture
def doctor(home, tmp_path):
    root = tmp_path / "root"
    write(root / "proc/sys/kernel/osrelease", "6.14.0-37-generic\n")
    write(root / "proc/meminfo", f"MemTotal: {128 << 20} kB\n")
    write(root / "dev/kfd", "")

    def doctor(**env):
        return {finding.id: finding for finding in Doctor(home, env, root=root).findings()}

    doctor.root = root
    return doctor


def test_doctor_on_gpus_and_variables(doctor, gpus, tmp_path):
    assert list(doctor()) == ["no-gpu"]
    gpus(100301)
    assert doctor() == {}
    assert "--gfx gfx1030" in doctor(HSA_OVERRIDE_GFX_VERSION="10.3.0")["gfx-override"].fix
    assert "another kind" in doctor(HSA_OVERRIDE_GFX_VERSION="11.0.0")["gfx-override"].fix
    old = write(tmp_path / "old/libamdhip64.so.5", "").parent
    found = doctor(LD_LIBRARY_PATH=f"/none:{old}", ROCM_PATH="/usr", HIP_VISIBLE_DEVICES="1")
    assert list(found) == ["library-path", "device-libraries", "hidden-gpus"]
    (doctor.root / "dev/kfd").unlink()
    assert list(doctor()) == ["no-gpu-access"]


def test_doctor_names_the_group_of_a_closed_device(doctor, gpus, monkeypatch):
    gpus(120001)
    monkeypatch.setattr(os, "access", lambda path, *_, **__: not str(path).endswith("kfd"))  # root may open anything
    assert f"usermod -aG {(doctor.root / 'dev/kfd').group()} " in doctor()["no-gpu-access"].fix


def test_doctor_on_wsl_an_apu_and_each_rocm(doctor, gpus, tmp_path):
    gpus(110501)
    for kind, size in (("vram", 1 << 29), ("gtt", 64 << 30)):
        write(tmp_path / f"drm/renderD128/device/mem_info_{kind}_total", f"{size}\n")
    fake_rocm(tmp_path / "opt/rocm-5.7.0", "5.7.0")
    fake_rocm(tmp_path / "opt/rocm-7.14.0")
    write(doctor.root / "usr/include/hip/hip_version.h", "#define HIP_VERSION_MAJOR 5\n#define HIP_VERSION_MINOR 7\n")
    assert list(doctor()) == [
        "apu-kernel",
        "apu-memory",
        "rocm-too-old",
        "blas-not-found",
        "rocblas-kernels",
        "old-hip-headers",
    ]
    shutil.rmtree(tmp_path / "opt"), shutil.rmtree(tmp_path / "topology")
    write(doctor.root / "proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n")
    assert list(doctor()) == ["wsl"]
    write(doctor.root / "dev/dxg", "")
    assert list(doctor()) == ["gpu-not-detected"]


def test_doctor_on_a_build_and_its_report(cli, mini, recipe, lend, debian, gpus, tmp_path):
    lend(debian)
    recipe(mini, "gfx: gfx1201\nbinaries: llama-bench\ncmake: {MINI_GREETING: /home/private/x}\n", "private")
    built = cli.json("build", "private")

    def found(**env):
        return {finding["id"]: finding for finding in cli.json("doctor", "private", status=1, env=env)["findings"]}

    gpus(120001, 110003)
    assert "ROCR_VISIBLE_DEVICES=0" in found()["other-gpu"]["fix"] and "fall back" in found()["gpu"]["cause"]
    assert "gfx1030, by HSA_OVERRIDE" in found(HSA_OVERRIDE_GFX_VERSION="10.3.0")["no-code-for-gpu"]["cause"]
    write(Path(built["path"], "bin/llama-bench"), "")
    assert "build-changed" in found()

    secrets = {
        "HF_TOKEN": "private",
        "HIP_API_KEY": "private",
        "LD_LIBRARY_PATH": "/private",
        "ROCR_VISIBLE_DEVICES": "GPU-private",
    }
    secrets["ROCM_PATH"] = fake_rocm(tmp_path / "private")
    report = cli("doctor", "private", "--report", env=secrets, status=1).stdout
    assert "gfx1201, gfx1103" in report and "clang version" in report and "7.14.0" in report
    assert not [word for word in ("private", str(tmp_path), str(Path.home())) if word in report]
