description: This machine's own C++ compiler and Vulkan tools, for the cpu and vulkan backends
kind: system
