#include "kernel.h"
#include "quantize.h"

enum { SIZE = 4096 };

int main(void) {
    open_card();
    int8_t codes[SIZE];
    float *widened = load("codes", SIZE), *restored = zeros(SIZE);
    for (int i = 0; i < SIZE; i++) codes[i] = (int8_t)widened[i];
    dequantize(codes, *load("scale", 1), restored, SIZE);
    save("restored", restored, SIZE);
}
