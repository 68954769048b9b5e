description: The ROCmFPX fork, with weight formats of its own; make them with its llama-quantize
source:
  repo: https://github.com/ROCmFPX/ROCmFPX
  track: HEAD
cards: [rdna2, rdna3, rdna4, gfx1151]
gfx: [gfx1151]
rocm: ">=6.3"
built_with: []  # never built by this project
cmake:
  GGML_HIP_FORCE_MMQ: ON
