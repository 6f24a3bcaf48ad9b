// Sums as a tree, which keeps the rounding error of float32 small.
#include "kernel.h"

enum { SIZE = 100003 };

static float sum(const float *x, size_t size) {
    size_t half = size / 2;
    return size == 1 ? x[0] : sum(x, half) + sum(x + half, size - half);
}

int main(void) {
    open_card();
    float total = sum(random_input("x", SIZE, 1), SIZE);
    save("total", &total, 1);
}
