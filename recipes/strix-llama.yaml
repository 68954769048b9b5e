description: halo-box's fork, with tuned kernels and MoE fusion for Strix Halo
source:
  repo: https://github.com/halo-box/strix-llama.cpp
  track: HEAD
cards: [gfx1151]
gfx: [gfx1151]
rocm: ">=10.1"
built_with: []  # never built by this project
cmake:
  GGML_HIP_GRAPHS: ON
  GGML_HIP_NO_VMM: ON
  GGML_RPC: ON
# Its authors say never to run it with GGML_CUDA_ENABLE_UNIFIED_MEMORY set.
