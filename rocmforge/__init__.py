"""Build, patch and reproduce ROCm and Vulkan variants of llama.cpp."""
