// z = x + y, one tile at a time. The last tile may be short, which is where such kernels go wrong.
#include "kernel.h"

enum { TILE = 256 };

static void add(const float *x, const float *y, float *z, size_t size) {
    for (size_t start = 0; start < size; start += TILE) {
        size_t end = start + TILE < size ? start + TILE : size;
        for (size_t i = start; i < end; i++) z[i] = x[i] + y[i];
    }
}

int main(int argc, char **argv) {
    size_t size = argc > 1 ? strtoul(argv[1], NULL, 10) : 1000;
    open_card();
    float *x = random_input("x", size, 1), *y = random_input("y", size, 1), *z = zeros(size);
    add(x, y, z, size);
    save("z", z, size);
}
