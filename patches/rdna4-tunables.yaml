description: Makes RDNA4's matmul launch parameters CMake options. With the defaults, the GPU code is upstream's
patches:
  - file: rdna4-tunables/0001-hip-make-RDNA4-matmul-launch-parameters-options.patch
