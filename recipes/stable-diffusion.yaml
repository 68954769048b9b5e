description: stable-diffusion.cpp, for images. rocmforge only builds and starts it
source:
  repo: https://github.com/leejet/stable-diffusion.cpp
  track: master
gfx: [gfx1201]
rocm: ">=6.3"
built_with: []  # never built by this project
checks: [start]
