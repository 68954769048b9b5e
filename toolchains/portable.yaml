description: A pinned clang, sysroot and Vulkan tools, for the cpu and vulkan backends on any distribution
kind: portable
