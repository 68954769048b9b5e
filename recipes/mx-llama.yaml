description: mxxm-t's fork, with staged tensor parallelism for 2 to 10 MI50 cards
source:
  repo: https://github.com/mxxm-t/mx-llama.cpp
  track: HEAD
cards: [gfx906]
gfx: [gfx906]
rocm: ">=6.3"
built_with: []  # never built by this project
rccl: on
cmake:
  GGML_HIP_GRAPHS: ON
env:
  HSA_FORCE_FINE_GRAIN_PCIE: 1
  GPU_MAX_HW_QUEUES: 8
  LLAMA_ARG_LOAD_MODE: dio  # with mmap it hangs
