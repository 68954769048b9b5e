description: AMD's own fork for RDNA3 and RDNA3.5
source:
  repo: https://github.com/AMD-Ecosystem/llama.cpp
  track: gfx11
cards: [gfx1100, gfx1101, gfx1102, gfx1103, gfx1150, gfx1151, gfx1152, gfx1153]
gfx: [gfx1100]
rocm: ">=7.14"  # AMD builds it with a nightly: --rocm nightly
built_with: []  # never built by this project
cmake:
  GGML_RPC: ON
  GGML_OPENMP: OFF
