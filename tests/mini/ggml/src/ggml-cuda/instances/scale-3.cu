#include "../common.cuh"

void scale_3(float *x) {
    scale<3><<<1, 32>>>(x);
}
