// Symmetric int8 quantization: a value is about its code times the scale.
#pragma once

#include <stdint.h>

// Returns the scale.
float quantize(const float *values, int8_t *codes, int count);
void dequantize(const int8_t *codes, float scale, float *values, int count);
