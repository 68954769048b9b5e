description: Upstream with RDNA4's matmul launch parameters as CMake options
extends: upstream
patches:
  - stack: rdna4-tunables
cards: [rdna4]
built_with: [7.2]
# As the author of rdna-boosts builds.
rccl: auto
hip_flags: [-mllvm, --amdgpu-unroll-threshold-local=600]
cmake:
  GGML_HIP_GRAPHS: ON
  GGML_RPC: ON
