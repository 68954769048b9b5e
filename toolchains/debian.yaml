description: Debian's ROCm 7.2, Vulkan tools and Node.js, in a root folder of their own
kind: debian
debian:
  # What to expect. A root says for itself what it has, so nothing breaks when Debian moves on.
  rocm: "7.2"
  kernels: [gfx803, gfx900, gfx906, gfx908, gfx90a, gfx942,
    gfx1010, gfx1030, gfx1100, gfx1101, gfx1102, gfx1151, gfx1200, gfx1201]
  suite: sid
  # Only these source packages come from experimental: the whole suite would bring its glibc along.
  overlay: experimental
  overlay_sources: [rocm*, rocr*, roct*, rocblas, rocsolver, rocsparse, rocprofiler*, hip*, rccl]
  # {clang} is the version of clang that ROCm's packages depend on.
  packages: [
    hipcc, libamdhip64-dev, librocblas-dev, libhipblas-dev, librccl-dev, "libomp-{clang}-dev",
    g++, libssl-dev, glslc, libvulkan-dev, spirv-headers, mesa-vulkan-drivers, nodejs, npm,
  ]
