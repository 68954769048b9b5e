# What `explain` knows. A rule holds for the first line that has one of its `signs` and matches its `pattern`.
# The pattern's named groups fill in `cause` and `fix`. `needs` are keys of needs.yaml, whose packages are named.
# A rule is left out of a log for which the rule in its `unless` holds.
# `kind` is `machine` if no other commit would mend it, and `silent` if the log can go on as if all were well.

# The machine
disk-full:
  signs: [o space left on device, Disk quota exceeded]
  kind: machine
  cause: the disk is full
  fix: free some space with `rocmforge gc` and `rocmforge cache clean`, or build on a larger disk
compiler-killed:
  signs: [Killed, "code=137", Error 137, exit code 137, Cannot allocate memory, Failed to fork, "LLVM ERROR: out of memory",
    "out of memory allocating", virtual memory exhausted, "Out of memory: Killed"]
  pattern: '^(?!.*(failed to mlock|hipMalloc|cudaMalloc))(.*(Killed signal|: Killed|\d+ Killed|137|memory|fork)|Killed$)'
  kind: machine
  cause: a process ran out of memory, or was killed for it
  fix: lower -j. A HIP compiler takes up to 1 GiB, and one for Vulkan 2.6 GiB

# Configuring
hip-not-found:
  signs: ['provided by "hip"', '"Findhip.cmake"', Failed to find ROCm root directory, Failed to find a default HIP architecture]
  needs: hip
  cause: CMake did not find ROCm's HIP, or a target for it
  fix: set ROCM_PATH, and not only HIP_PATH, to a ROCm in a folder of its own, and give GPU_TARGETS
blas-not-found:
  signs: ['provided by "hipblas"', '"Findhipblas.cmake"', 'provided by "rocblas"', '"Findrocblas.cmake"',
    "hipblas/hipblas.h' file not found", "hipblas/hipblas.h: No such file"]
  needs: hipblas rocblas
  cause: the development files of hipBLAS or rocBLAS are missing; the libraries alone are not enough
  fix: install them for the ROCm that you build with
rccl-not-found:
  signs: ['provided by "rccl"', '"Findrccl.cmake"', "rccl/rccl.h' file not found"]
  needs: rccl
  cause: RCCL was asked for, and this ROCm lacks it
  fix: build with --set rccl=off, or install it
rocm-too-old:
  signs: [At least ROCM/HIP V]
  pattern: 'HIP V(?P<version>[\d.]+)'
  cause: this source needs ROCm {version} or later, and found an older one
  fix: build with a newer one; `rocmforge toolchain list --available` shows them
device-libraries:
  signs: [cannot find ROCm device library]
  pattern: 'device library(?! for gfx)'
  needs: bitcode
  cause: clang did not find ROCm's device libraries, as happens with ROCM_PATH=/usr
  fix: unset ROCM_PATH for a ROCm in /usr, or pass --rocm-device-lib-path
pip-rocm-core:
  signs: [_rocm_sdk_core]
  pattern: '^\s*(\S+Z\s+)?/\S*/_rocm_sdk_core$'
  cause: this is the runtime of pip's ROCm, which has no CMake files
  fix: run pip install 'rocm[devel]' from the same index, and build with the folder that `rocm-sdk path --root` prints
hip-lang-not-found:
  signs: [does not contain the HIP runtime CMake package]
  unless: pip-rocm-core
  needs: hip-lang
  cause: CMake's HIP package is missing, or the HIP compiler could not be identified
  fix: if ROCM_PATH is /usr, unset it. The first error is in CMakeFiles/CMakeConfigureLog.yaml
hipcc-as-compiler:
  signs: [CMAKE_HIP_COMPILER is set to the hipcc wrapper]
  cause: CMake does not take hipcc as the HIP compiler
  fix: give it ROCm's clang++
no-compiler:
  signs: [No CMAKE_CXX_COMPILER could be found, No CMAKE_C_COMPILER could be found]
  needs: compiler
  cause: there is no C++ compiler
  fix: install one
retired-option:
  signs: [_HIPBLAS]
  pattern: '(^|Z )\s*(?P<option>(GGML|LLAMA)_HIPBLAS)$'
  kind: silent
  cause: upstream renamed {option}, so CMake ignored it and the build has no GPU backend
  fix: use GGML_HIP=ON
shader-tools:
  signs: [Could NOT find Vulkan, "glslc: not found", "glslc: command not found", "vulkan/vulkan.hpp", "vulkan/vulkan_core.h"]
  pattern: 'NOT find|not found|No such file'
  needs: glslc vulkan
  cause: glslc or Vulkan's development files are missing
  fix: install them
spirv-headers:
  signs: [spirv/unified1/spirv.hpp, 'provided by "SPIRV-Headers"', '"FindSPIRV-Headers.cmake"']
  pattern: 'not found|No such file|SPIRV-Headers'
  needs: spirv
  cause: the SPIR-V headers are missing
  fix: install them

# Compiling and linking
wrong-target:
  signs: [invalid target ID, unsupported HIP gpu architecture, cannot find ROCm device library for gfx]
  pattern: "(ID '|architecture: |for )(?P<target>[^'\\s]+?)(['\\s]|; |$)"
  cause: "{target} is not a target that this compiler knows"
  fix: check the spelling against `rocmforge doctor`, and part targets with ';' for CMake. A new GPU needs a newer ROCm
cxx-headers-missing:
  signs: ["'cmath' file not found", "'cstdlib' file not found", "Could not find standard C++ header", "find -lstdc++", "library -lstdc++"]
  needs: compiler
  cause: clang takes the C++ library of the newest GCC here, whose headers are not installed
  fix: install libstdc++-N-dev for the "Selected GCC installation" of `clang++ -v`, or pass --gcc-install-dir
cxx-headers-mismatch:
  signs: ["include/c++/", __clang_cuda_complex_builtins.h, __clang_hip_cmath.h, __clang_cuda_math_forward_declares.h, __glibcxx_assert_fail]
  pattern: '(include/c\+\+/|__clang_\w+\.h)\S*:\d+:\d+: (fatal )?error: (use of undeclared|unknown type|expected|__\w+__ function|reference to __host__)|error: .*__glibcxx_assert_fail'
  cause: this clang does not fit the C++ or HIP headers that it found
  fix: let rocmforge download a ROCm and its sysroot, which fit each other, or change to --toolchain debian. By hand, pass an older --gcc-install-dir
hip-headers-missing:
  signs: ["'hip/hip_", "hip/hip_runtime.h: No such file"]
  pattern: "hip/hip_(?!fp8|bf16)\\w+\\.h(' file not found|: No such file)"
  cause: clang does not find HIP's headers
  fix: install ROCm's development files, and name their folder with --rocm-path and -isystem. `rocmforge build` does that itself
c-library-too-old:
  signs: [gettid, close_range, pidfd_, arc4random, strlcpy, strlcat, mallinfo2, "'format' file", "'expected' file", "'print' file"]
  pattern: "(undeclared (identifier|function) '|undefined symbol: |error: ')(?P<name>gettid|close_range|pidfd_\\w+|arc4random\\w*|strlcpy|strlcat|mallinfo2|(format|expected|print)(?=' file not))\\b"
  cause: this source uses {name}, which came with a later C or C++ library. rocmforge's sysroot has glibc 2.28 and GCC 11's
  fix: install a C++ compiler and OpenSSL's headers on a current distribution, and build with --set sysroot=off
old-hip-headers:
  signs: ["call to 'hipStreamWaitEvent'", "call to 'hipblasStrsmBatched'", __AMDGCN_WAVEFRONT_SIZE]
  pattern: 'error: '
  cause: old HIP headers, most often the distribution's in /usr/include, shadow those of the chosen ROCm
  fix: remove the distribution's libamdhip64-dev and libhipblas-dev, and start from an empty build folder
source-older-than-rocm:
  signs: [hipblasDatatype_t, The mask must be a 64-bit, "call to 'hipblasGemmEx'"]
  pattern: 'error: |static assertion failed'
  cause: this source was written for a ROCm before 7.0, or its headers are from two ROCm versions
  fix: move it to a newer upstream with `rocmforge rebase`, or build it with ROCm 6.4
source-newer-than-rocm:
  signs: ["undeclared identifier '__h", "unknown type name '__hip_", "unknown type name 'hipblasComputeType_t'",
    "undeclared identifier '__builtin_amdgcn_", "hip/hip_fp8.h' file not found", "hip/hip_bf16.h' file not found"]
  cause: this source uses something that came with a later ROCm
  fix: build with a newer one; `rocmforge toolchain list --available` shows them
rocwmma-target:
  signs: ["call to 'mma_sync'", Unsupported architecture]
  pattern: 'mma_sync|static.assert'
  cause: this rocWMMA does not support the target. gfx12 and gfx1151 need ROCm 7.0, and gfx906 and gfx10 never work
  fix: build with -D GGML_HIP_ROCWMMA_FATTN=OFF
shader-generator:
  signs: [Error executing command for, "cannot compile "]
  pattern: 'Error executing command for|^cannot compile \S+( \(exit code -?\d+\))?$'
  cause: a Vulkan shader was not made, though the generator may have reported success
  fix: do not use this build. If memory ran out, lower -j; else update glslc
shaders-missing:
  signs: [undefined reference to, "undefined symbol: "]
  pattern: "undefined (reference to .|symbol: )(matmul|mul_mat|flash_attn|dequant)\\w*_(len|data)\\b"
  cause: the Vulkan shader generator failed earlier, and left shaders out
  fix: start from an empty build folder with more free memory, and look for its first error
not-position-independent:
  signs: [recompile with -fPI]
  cause: static objects that are not position independent were linked into a program that is
  fix: add -DCMAKE_POSITION_INDEPENDENT_CODE=ON
linker-mismatch:
  signs: [version definition index 0 for symbol]
  cause: ROCm's lld cannot read a library that this machine's newer ld wrote
  fix: link everything with -fuse-ld=lld

# Patches
patch-does-not-apply:
  signs: [patch does not apply, "Patch doesn't apply", "error: patch failed:", sha1 information is lacking, "Hunk #", "CONFLICT ("]
  pattern: '^(?!.*Hunk #\d+ succeeded)'
  cause: a patch was written for another upstream commit
  fix: pin the commit that it was written for, and move it with `rocmforge rebase`
commit-gone:
  signs: [is not a commit of that PR, not our ref, reference is not a tree, "unadvertised object"]
  cause: the pinned commit is no longer there, most often after a force-push
  fix: compare the old and the new patches, and pin the new head with `rocmforge patch add`
patch-applied-twice:
  signs: [one change made twice, "Reversed (or previously applied) patch", Patch already applied]
  cause: upstream already has this change
  fix: drop the patch; `rocmforge rebase` finds such patches by their content

# Starting
library-not-found:
  signs: [cannot open shared object file]
  pattern: '(?P<library>lib[\w.+-]+): cannot open shared'
  cause: the loader did not find {library}
  fix: start it with `rocmforge run`, or add the folder that holds it to LD_LIBRARY_PATH. If ROCm was upgraded, build again
glibc-too-old:
  signs: [GLIBC_, GLIBCXX_, CXXABI_]
  pattern: "version .(?P<version>(GLIBC|GLIBCXX|CXXABI)_[\\w.]+). not found"
  cause: the binary needs {version}, and this machine's C or C++ library is older
  fix: build it here, or start it with `rocmforge run` if it is from the Debian root
mixed-libraries:
  signs: [symbol lookup error, ": undefined symbol", "not found (required by"]
  pattern: "symbol lookup error|\\.so[\\d.]*: undefined symbol|version .(?!GLIBC|CXXABI)[\\w.]+. not found \\(required"
  cause: libraries of two versions of ROCm or llama.cpp were loaded together
  fix: clear LD_LIBRARY_PATH, and remove stale copies such as /usr/local/lib/libggml*; `ldd` shows what is loaded
illegal-instruction:
  signs: [Illegal instruction, SIGILL, illegal hardware instruction]
  cause: the binary was built for a newer CPU
  fix: build it on this machine, or with --set cpu=x86-64-v3
unknown-version:
  signs: ["0 (unknown)", "build 0, commit unknown"]
  kind: silent
  cause: the binary does not know its commit, as it was built without git data
  fix: pass LLAMA_BUILD_NUMBER and LLAMA_BUILD_COMMIT to CMake
namespaces-refused:
  signs: ["bwrap: "]
  pattern: 'uid map|new namespace|RTM_NEWADDR'
  cause: this system does not let bubblewrap make a user namespace
  fix: on Ubuntu 24.04, load AppArmor's bwrap-userns-restrict profile; or build with --rocm, which needs none

# Running
no-code-for-gpu:
  signs: [invalid device function, No compatible code objects found, hipErrorNoBinaryForGpu, no kernel image is available]
  cause: the binary has no code for a GPU that it used. That may be an iGPU, or the target that HSA_OVERRIDE_GFX_VERSION names
  fix: build with --gfx for that target, or hide the GPU with HIP_VISIBLE_DEVICES; `rocmforge doctor BUILD` says which
kernel-compiled-out:
  signs: [has no device code compatible with]
  pattern: 'kernel (?P<kernel>\w+) has no device code'
  cause: the kernel {kernel} was compiled out for this GPU
  fix: build with --gfx for exactly this card, without HSA_OVERRIDE_GFX_VERSION. For a flash attention kernel, run with -fa off
kernel-image-invalid:
  signs: [device kernel image is invalid, hipErrorInvalidImage]
  cause: the binary's GPU code does not suit this card
  fix: check the build's targets with `rocmforge doctor BUILD`, and that CMAKE_BUILD_TYPE is Release
rocblas-kernels:
  signs: [TensileLibrary]
  pattern: 'Cannot read .*TensileLibrary'
  cause: this rocBLAS has no kernels for the GPU
  fix: use a ROCm from `rocmforge toolchain list --available`; or set HSA_OVERRIDE_GFX_VERSION to a close target, and build for that
no-gpu-access:
  signs: [/dev/kfd, "Tensile host: No devices found", no ROCm-capable device is detected]
  pattern: '(?i)kfd.*(denied|no such file)|no devices found|no ROCm-capable'
  cause: ROCm cannot reach a GPU
  fix: join the group that owns /dev/kfd, usually render, and log in again; give a container /dev/kfd and /dev/dri
gpu-not-detected:
  signs: [No NVIDIA/AMD GPU detected, no usable GPU found]
  kind: silent
  cause: no GPU was detected, so the CPU is used. Under WSL a GPU has no /dev/kfd and no PCI entry
  fix: see `rocmforge doctor`. Under WSL, give --gfx, and before ROCm 7.13 set HSA_ENABLE_DXG_DETECTION=1
no-vulkan-device:
  signs: ["ggml_vulkan: No devices found", ErrorIncompatibleDriver]
  kind: silent
  needs: vulkan-driver
  cause: Vulkan found no GPU, so the CPU is used
  fix: install its driver, and check that you may open /dev/dri/renderD128
rccl-atomics:
  signs: [the operation cannot be performed in the present state, hipErrorIllegalState]
  cause: RCCL's kernels need PCIe atomics, which a slot behind the chipset lacks
  fix: build with --set rccl=off, or move the card to a slot on the CPU
gpu-memory:
  signs: ["cudaMalloc failed: out of memory", "ROCm error: out of memory", ErrorOutOfDeviceMemory, hipErrorOutOfMemory]
  cause: the model and its context do not fit the GPU's memory
  fix: lower -c or -ngl, or stop what else uses the GPU. On an APU, `rocmforge doctor` checks the kernel's limit
gpu-fault:
  signs: [Memory access fault by GPU, "HW Exception by GPU", ErrorDeviceLost]
  cause: a kernel faulted or hung on the GPU
  fix: unset HSA_OVERRIDE_GFX_VERSION, and update Linux and its firmware. If upstream runs, `rocmforge bisect` finds the patch
