#include "kernel.h"
#include "quantize.h"

enum { SIZE = 4096 };

int main(void) {
    open_card();
    int8_t codes[SIZE];
    float scale = quantize(random_input("x", SIZE, 3), codes, SIZE), *widened = zeros(SIZE);
    for (int i = 0; i < SIZE; i++) widened[i] = codes[i];
    save("scale", &scale, 1);
    save("codes", widened, SIZE);
}
