description: Stock llama.cpp on Vulkan, to compare ROCm builds with
extends: upstream
backend: vulkan
built_with: [7.2]  # the debian toolchain; it uses no ROCm library
