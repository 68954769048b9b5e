description: Stock llama.cpp on ROCm
source:
  repo: https://github.com/ggml-org/llama.cpp
  commit: f5e6915c28f10330885fcb9243a93ae98d3115ab
  build: 12651
  track: master
  mirrors:
    # This source archive carries upstream's own git objects, and the commit's hash proves them.
    - pypi: llama-cpp-python==0.3.38
      sha256: 0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
backend: hip
rocm: ">=6.3"
built_with: [7.2]
gfx: [gfx1201]
