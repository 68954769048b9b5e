"""Looks for what would keep a build from being made or from running on this machine."""

import grp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from rocmforge import files
from rocmforge.builder import compile, jobs
from rocmforge.diagnose.machine import Machine, gib
from rocmforge.errors import WorkError
from rocmforge.home import load_table
from rocmforge.measure import checks
from rocmforge.recipe import gfx, withdrawn
from rocmforge.recipe.check_settings import Checks
from rocmforge.runtime import compat, launch
from rocmforge.share import diff
from rocmforge.store.builds import Build
from rocmforge.toolchain import failures, gpus, layouts, needs
from rocmforge.toolchain.failures import Finding


def _known(id: str, cause: str) -> Finding:
    """With the fix that `explain` gives once it has happened."""
    return Finding(id, cause, failures.rules()[id].fix)


def _hip_version(include: Path) -> str | None:
    header = include / "hip/hip_version.h"
    return (
        ".".join(re.findall(r"#define HIP_VERSION_M(?:AJ|IN)OR (\d+)", header.read_text()))
        if header.is_file()
        else None
    )


class Doctor(Machine):
    """Judges the facts of a machine."""

    def _devices(self) -> Iterator[Finding]:
        backends = self.build.manifest.plan.backends if self.build else ("hip",)
        if backends == ("cpu",):
            return
        dev = self.root / "dev"
        if self.is_wsl:
            if not (dev / "dxg").exists():
                yield Finding(
                    "wsl", "this is WSL, and it has no GPU device", "use WSL 2, and update AMD's Windows driver"
                )
            elif not self.found:
                yield _known("gpu-not-detected", "this is WSL, and neither rocminfo nor Windows named an AMD GPU")
            return
        if not (self.found if "hip" in backends else gpus.present(self.env)):
            yield Finding(
                "no-gpu",
                "no AMD GPU was found",
                "check that the amdgpu driver is loaded. To build all the same, give --gfx",
            )
        elif "hip" in backends and not (dev / "kfd").exists():
            yield _known("no-gpu-access", "the kernel has a GPU, and there is no /dev/kfd here")
        nodes = [*dev.glob("kfd"), *sorted(dev.glob("dri/renderD*"))]
        if closed := [node for node in nodes if not os.access(node, os.R_OK | os.W_OK, effective_ids=True)]:
            group = str(closed[0].stat().st_gid)
            with suppress(KeyError):
                group = grp.getgrgid(int(group)).gr_name
            names = ", ".join(f"/{node.relative_to(self.root)}" for node in closed)
            yield Finding(
                "no-gpu-access", f"you may not open {names}", f'sudo usermod -aG {group} "$USER", and log in again'
            )

    def _apu(self) -> Iterator[Finding]:
        if self.is_wsl or not self.found or not all(map(gfx.is_igpu, self.found)):
            return
        running = Version(re.split(r"[^\d.]", self.linux)[0].strip("."))
        if (first := load_table("gpus")[self.found[0]].get("linux")) and running < Version(first):
            cause = f"on Linux {running}, ROCm sees only part of the memory of {self.found[0]}"
            yield Finding("apu-kernel", cause, f"update to Linux {first} or later")
        for device in gpus.drm_devices():
            own, shared = (gpus.reading(device, f"mem_info_{kind}_total") for kind in ("vram", "gtt"))
            if shared and own < shared < self.memory * 0.6:
                pages = self.memory * 85 // 100 >> 12
                cause = f"the GPU may use {gib(shared)} of the {gib(self.memory)} of memory"
                yield Finding("apu-memory", cause, f"for larger models, boot with ttm.pages_limit={pages}")

    def _rocm(self) -> Iterator[Finding]:
        targets = set(gpus.cards(gpus.targets(self.env)))
        oldest, packages = load_table("rocm")["oldest"], needs.of_options({"GGML_HIP": "ON"})[1:]
        newer = "let `rocmforge build` download AMD's archive in its place"
        for toolchain in self.toolchains:
            if Version(toolchain.version or "0") < Version(oldest):
                yield Finding(
                    "rocm-too-old", f"ROCm {toolchain.version} is older than the {oldest} that llama.cpp needs", newer
                )
                continue
            if absent := [need for need in packages if not toolchain.has_package(need)]:
                install = needs.install_advice(toolchain, absent, gfx.ordered(targets))
                yield Finding(
                    "blas-not-found",
                    f"ROCm {toolchain.version} lacks the development files of {', '.join(absent)}",
                    ", or ".join(filter(None, (install, newer))),
                )
            if unserved := toolchain.unserved(gfx.ordered(targets)):
                yield _known(
                    "rocblas-kernels", f"ROCm {toolchain.version} has no rocBLAS kernels for {', '.join(unserved)}"
                )
            shadow = _hip_version(self.root / "usr/include")
            if toolchain.rocm_env and shadow and shadow != _hip_version(Path(toolchain.rocm or "", "include")):
                cause = f"/usr/include has HIP {shadow}, which can shadow ROCm {toolchain.version} in builds by hand"
                yield _known("old-hip-headers", cause)

    def _overrides(self) -> Iterator[Finding]:
        env = self.env
        if value := env.get("HSA_OVERRIDE_GFX_VERSION"):
            target = gpus.override(env)
            if not target:
                yield Finding(
                    "gfx-override", "HSA_OVERRIDE_GFX_VERSION is not a version", "write it like 10.3.0, or unset it"
                )
            elif others := [card for card in gpus.cards(self.found) if card != target]:
                near = all(card[:-1] == target[:-1] for card in others)
                fix = f"build with --gfx {target}, or unset it" if near else "unset it: that is another kind of GPU"
                yield Finding(
                    "gfx-override", f"HSA_OVERRIDE_GFX_VERSION={value} makes {', '.join(others)} pass for {target}", fix
                )
        if any(map(launch.is_foreign, filter(None, env.get("LD_LIBRARY_PATH", "").split(":")))):
            cause = "LD_LIBRARY_PATH has a folder with ROCm's or llama.cpp's libraries, which win over a binary's own"
            yield Finding(
                "library-path", cause, "take it out, or start binaries with `rocmforge run` or `use`, which do"
            )
        if env.get("LD_PRELOAD"):
            yield Finding("preload", "LD_PRELOAD puts a library into every program", "unset it if a binary misbehaves")
        if path := env.get("ROCM_PATH"):
            if os.path.realpath(path) == "/usr":
                yield _known("device-libraries", "ROCM_PATH is /usr, so clang looks for AMD's layout there")
            elif not layouts.inspect("", Path(path)):
                yield Finding("rocm-path", "ROCM_PATH names a folder with no ROCm in it", "unset it, or mend it")
        for name in gpus.DEVICE_CHOICES:
            if (
                self.found
                and re.fullmatch(r"-?\d*", env.get(name, "x"))
                and not 0 <= int(env[name] or -1) < len(self.found)
            ):
                yield Finding("hidden-gpus", f"{name}={env[name]} hides every GPU", "unset it")

    def _room(self) -> Iterator[Finding]:
        if self.free_disk < 2 * compile.SPACE:
            yield _known(
                "disk-full",
                f"the home's disk has {gib(self.free_disk)} free, and a build needs {gib(2 * compile.SPACE)}",
            )
        if (free := jobs.available_memory()) < jobs.BYTES_PER_JOB["hip"]:
            yield Finding(
                "low-memory", f"{gib(free)} of memory is free, too little for one compiler", "close other programs"
            )
        if not shutil.which("git"):
            yield Finding("no-git", "git is not installed", needs.install_command(["git"]) or "install it")

    def _build(self, build: Build) -> Iterator[Finding]:
        plan, whole = build.manifest.plan, build.path.is_dir()
        rooted = bool(plan.toolchain.packages or plan.toolchain.image)
        blocking = compat.problems(
            plan, compat.glibc(files.walk(build.path / "bin")) if whole else None, rooted, self.env
        )
        yield from (_known(id, f"this build cannot run here: {cause}") for id, cause in blocking.items())
        yield from (
            Finding("withdrawn", warning, "build without it")
            for warning in withdrawn.warnings(self.home, build.manifest)
        )
        if (visible := gpus.visible(self.env, plan.gfx)) not in (None, gpus.NO_DEVICE):
            others = ", ".join(target for target in gpus.targets(self.env) if not gpus.runs(target, plan.gfx))
            fix = f"`run` and `use` hide it; elsewhere set ROCR_VISIBLE_DEVICES={visible}"
            yield Finding("other-gpu", f"this build has no code for the {others} here", fix)
        if not whole:
            return
        if damage := diff.verify(self.home, build):
            yield Finding(
                "build-changed",
                f"{damage[0].name} has changed since the build",
                "see `rocmforge verify`, and build again",
            )
        elif not blocking:
            try:
                report = checks.run(self.home, [build], Checks().only("start", "gpu"))
            except WorkError as error:
                yield Finding("start", error.message, error.fix or "build again")
                return
            failed = (check for check in report.checks if check.status == "failed")
            yield from (
                Finding(check.name, check.detail, "mend the findings above first, and else build again")
                for check in failed
            )

    def findings(self) -> list[Finding]:
        """All that is wrong, the likeliest causes first."""
        own = self._build(self.build) if self.build else ()
        return [*self._devices(), *self._apu(), *self._rocm(), *self._overrides(), *self._room(), *own]


def public(finding: Finding) -> Finding:
    """The finding for a bug report: without paths, which a binary's own words may hold."""
    cause, fix = (re.sub(r"(?<![\w/])/(?!dev/|usr\b).*", "...", text) for text in (finding.cause, finding.fix))
    return Finding(finding.id, cause, fix)
