# CMake options that a recipe may not set, as patterns, each with what to do instead.
owned:
  GGML_(HIP|VULKAN): "set `backend:`"
  (AMD)?GPU_TARGETS|CMAKE_HIP_ARCHITECTURES: "set `gfx:`, or pass --gfx"
  GGML_NATIVE: "set `cpu:`"
  (LLAMA_BUILD|LLAMA_USE_PREBUILT)_(WEB)?UI: "set `ui:`"
  LLAMA_BUILD_NUMBER: "set `source.build:`"
  LLAMA_BUILD_COMMIT: "it is `source.commit`"
  ? CMAKE_(C|CXX|HIP|ASM)_COMPILER|CMAKE_(PREFIX_PATH|SYSROOT|TOOLCHAIN_FILE|HIP_COMPILER_ROCM_ROOT)|(CMAKE_)?(ROCM|HIP)_(PATH|ROOT|ROOT_DIR|PLATFORM)|(hip|hipblas|rocblas|rccl)_DIR|Vulkan_GLSLC_EXECUTABLE
  : "the toolchain decides this: pass --rocm or --toolchain"
  CMAKE_\w*RPATH\w*|CMAKE_POSITION_INDEPENDENT_CODE: "rocmforge links builds so that they can be moved"
  CMAKE_(INSTALL_PREFIX|(RUNTIME|LIBRARY)_OUTPUT_DIRECTORY): "builds go to the store"
  CMAKE_\w+_COMPILER_LAUNCHER|(GGML|LLAMA)_CCACHE: "rocmforge has its own compile cache"
  CMAKE_(GENERATOR|MAKE_PROGRAM): "rocmforge drives Ninja itself"
  ? CMAKE_\w+_(LAUNCHER|TIDY|CPPCHECK|CPPLINT|ICSTAT|PVS_STUDIO|INCLUDE_WHAT_YOU_USE|COMPILE_OBJECT|LINK_EXECUTABLE|COMPILER_\w+|(CREATE|ARCHIVE)_\w+)|CMAKE_(AR|RANLIB|LINKER|PROJECT_\w*INCLUDE\w*|USER_MAKE_RULES_OVERRIDE\w*)
  : "it names a command or a file that the manifest could not vouch for: make the change in a patch"
# Options that upstream renamed (to the name given) or dropped (empty). Whether a tree still reads
# one is up to the tree: this table only words the advice.
retired:
  LLAMA_HIPBLAS: GGML_HIP
  GGML_HIPBLAS: GGML_HIP
  LLAMA_VULKAN: GGML_VULKAN
  LLAMA_NATIVE: GGML_NATIVE
  LLAMA_RPC: GGML_RPC
  LLAMA_CURL: ""
  LLAMA_HIP_UMA: ""
  GGML_HIP_UMA: ""
  GGML_HIP_ROCWMMA_FATTN: ""
  GGML_HIP_FORCE_ROCWMMA_FATTN_GFX12: ""
  GGML_CUDA_F16: ""
  GGML_CUDA_DMMV_X: ""
  GGML_CUDA_MMV_Y: ""
