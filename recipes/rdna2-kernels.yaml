description: edwinbrowwn's fork, with kernels for several RDNA2 cards
source:
  repo: https://github.com/edwinbrowwn/llama.cpp-rdna2
  track: HEAD
cards: [gfx1030]
gfx: [gfx1030]
rocm: ">=6.3"
built_with: []  # never built by this project
rccl: on
cmake:
  GGML_HIP_GRAPHS: ON
  GGML_HIP_NO_VMM: ON
  GGML_BACKEND_DL: ON
  LLAMA_BUILD_SPEC_SIDECARS: ON
env:
  HSA_OVERRIDE_GFX_VERSION: 10.3.0
  HSA_NO_SCRATCH_RECLAIM: 1
