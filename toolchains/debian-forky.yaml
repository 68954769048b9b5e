description: Debian testing's ROCm 6.4. It has no RCCL, no Node.js, and no kernels for gfx115x or gfx120x
kind: debian
debian:
  rocm: "6.4"
  suite: forky
  packages: [hipcc, libamdhip64-dev, librocblas-dev, libhipblas-dev, libomp-21-dev, g++, libssl-dev]
