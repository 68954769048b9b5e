description: Stock llama.cpp for Strix Halo, with the settings that keep its KV cache intact
extends: upstream
rocm: ">=7.2"
built_with: []  # never built for real
cards: [gfx1151]
gfx: [gfx1151]
when:
  - gfx: gfx1151
    env:
      HIP_LAUNCH_BLOCKING: 1
      LLAMA_ARG_LOAD_MODE: none  # no mmap
