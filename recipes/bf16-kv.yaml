description: The first stack of rdna-boosts, for a BF16 KV cache
source:
  repo: https://github.com/ggml-org/llama.cpp
  commit: 919794500475862f6768c353255469dc661cb734
  build: 12597
  track: master
patches:
  - stack: bf16-kv
backend: hip
rocm: ">=7.2"
built_with: []  # never built for real; only the whole of rdna-boosts has a published tree
cards: [rdna3, gfx1150, gfx1151, rdna4]
gfx: [gfx1200, gfx1201]
# The author's configuration.
cpu: native
rccl: auto
cmake:
  GGML_HIP_GRAPHS: ON
  GGML_RPC: ON
hip_flags: [-mllvm, --amdgpu-unroll-threshold-local=600]
env:
  LLAMA_ARG_CACHE_TYPE_K: bf16
  LLAMA_ARG_CACHE_TYPE_V: bf16
