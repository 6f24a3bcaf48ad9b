#include "quantize.h"

#include <math.h>

float quantize(const float *values, int8_t *codes, int count) {
    float largest = 0;
    for (int i = 0; i < count; i++) largest = fmaxf(largest, fabsf(values[i]));
    float scale = largest > 0 ? largest / 127 : 1;
    for (int i = 0; i < count; i++) codes[i] = (int8_t)lrint((double)values[i] / scale);
    return scale;
}

void dequantize(const int8_t *codes, float scale, float *values, int count) {
    for (int i = 0; i < count; i++) values[i] = codes[i] * scale;
}
