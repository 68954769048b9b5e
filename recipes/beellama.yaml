description: The BeeLlama fork, with DFlash and turbo4 KV
source:
  repo: https://github.com/Anbeeld/beellama.cpp
  commit: a620cbd481d16d3ccb5c8c96fa2fbd70191bea38  # cited by others as v0.3.2; not confirmed
backend: hip
rocm: ">=6.3"
built_with: []  # never built for real
cards: [gfx1100]
gfx: [gfx1100]
cmake:
  GGML_CUDA_FA_ALL_QUANTS: ON
