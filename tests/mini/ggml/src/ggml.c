#include "ggml.h"

int ggml_answer(void) {
    return 21 * GGML_SCALE;
}

const char *ggml_file(void) {
    return __FILE__;
}
