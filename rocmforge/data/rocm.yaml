# ROCm's releases and parts, as llama.cpp needs them.
oldest: "6.3"  # that llama.cpp builds with
# The CMake packages that a build may use. All must come from one install.
packages: [hip, hip-lang, hipblas, hipblas-common, rocblas, rccl, amd_comgr, hsa-runtime64, AMDDeviceLibs]
