description: whisper.cpp, for speech to text. rocmforge only builds and starts it
source:
  repo: https://github.com/ggml-org/whisper.cpp
  track: master
gfx: [gfx1201]
rocm: ">=6.3"
built_with: []  # never built by this project
checks: [start]
