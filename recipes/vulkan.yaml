description: Stock llama.cpp on Vulkan, to compare ROCm builds with
extends: upstream
backend: vulkan
