#pragma once

#include "ggml.h"

#include <hip/hip_runtime.h>

template <int N> __global__ void scale(float *x) {
    x[threadIdx.x] = sinf(x[threadIdx.x]) * N * GGML_SCALE;
}
