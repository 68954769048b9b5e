description: Debian testing's ROCm 6.4. It has no RCCL, no Node.js, and no kernels for gfx115x or gfx120x
kind: debian
debian:
  rocm: "6.4"
  kernels: [gfx803, gfx900, gfx906, gfx908, gfx90a, gfx1010, gfx1030, gfx1100, gfx1101, gfx1102]
  suite: forky
  packages: [hipcc, libamdhip64-dev, librocblas-dev, libhipblas-dev, "libomp-{clang}-dev", g++, libssl-dev]
