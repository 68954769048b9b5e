description: nasone32's fork for one or two RX 7900 XTX, with an 8-bit all-reduce that needs no RCCL
source:
  repo: https://github.com/nasone32/llama.cpp-RDNA3-7900xtx-opt
  track: HEAD
cards: [gfx1100]
gfx: [gfx1100]
rocm: ">=7.14"
built_with: []  # never built by this project
cmake:
  GGML_HIP_GRAPHS: ON
hip_flags: [-mllvm, --amdgpu-unroll-threshold-local=600]
env:
  GGML_CUDA_ALLREDUCE: internal
  GGML_CUDA_AR_WIRE: q8_0
