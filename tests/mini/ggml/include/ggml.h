#pragma once

#define GGML_SCALE 2

#ifdef __cplusplus
extern "C" {
#endif
int ggml_answer(void);
const char *ggml_file(void);
#ifdef __cplusplus
}
#endif
