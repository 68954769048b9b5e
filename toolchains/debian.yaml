description: Debian's ROCm 7.2, Vulkan tools and Node.js, in a root folder of their own
kind: debian
debian:
  rocm: "7.2"
  suite: sid
  # Only these source packages come from experimental: the whole suite would bring its glibc along.
  overlay: experimental
  overlay_sources: [rocm*, rocr*, roct*, rocblas, rocsolver, rocsparse, rocprofiler*, hip*, rccl]
  packages: [
    hipcc, libamdhip64-dev, librocblas-dev, libhipblas-dev, librccl-dev, libomp-22-dev,
    g++, libssl-dev, glslc, libvulkan-dev, spirv-headers, mesa-vulkan-drivers, nodejs, npm,
  ]
