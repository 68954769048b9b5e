format: 1
description: Every key of format 1
extends: upstream
source:
  repo: https://example.org/llama.cpp
  commit: 12e4567
  build: 7
  track: master
  mirrors: [https://example.org/other, llama.bundle, {pypi: name==1.0}]
inherit_patches: off
patches:
  - stack: sample
  - series: more
  - {url: "https://example.org/x.patch", sha256: "1111111111111111111111111111111111111111111111111111111111111111"}
  - {repo: "https://example.org/p", commit: 1234567, paths: [a.patch]}
  - {repo: "https://example.org/p", commit: 1234567, paths: {b.patch: "2222222222222222222222222222222222222222222222222222222222222222"}}
  - {repo: "https://example.org/fork", range: 1234567..89abcde}
  - {pr: 12345, head: 89abcde, base: 1234567}
tree: abcdef1
releases: {repo: "https://example.org/p", track: main, file: release.json, folder: patches}
overlay: 0123456789abcdef
backend: [hip, vulkan]
toolchain: rocm
rocm: 7.10
sysroot: off
built_with: [7.10]
gfx: [gfx1151]
cpu: x86-64-v3+AVX_VNNI
rccl: auto
cmake: {A: ON}
hip_flags: [-O2]
binaries: [llama-server]
ui: {url: "https://example.org/ui.tar.gz", sha256: "3333333333333333333333333333333333333333333333333333333333333333"}
env: {C: x}
when: [{gfx: gfx1151, backend: hip, cmake: {B: 1}, hip_flags: [-g0], env: {D: y}}]
