# ROCm's releases and parts, as llama.cpp needs them.
oldest: "6.3"  # that llama.cpp builds with
advised: "7.14"  # to those whose ROCm does not do
# The CMake packages that a build may use. All must come from one install.
packages: [hip, hip-lang, hipblas, hipblas-common, rocblas, rccl, amd_comgr, hsa-runtime64, AMDDeviceLibs]
