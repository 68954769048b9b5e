#include "../common.cuh"

void scale_5(float *x) {
    scale<5><<<1, 32>>>(x);
}
