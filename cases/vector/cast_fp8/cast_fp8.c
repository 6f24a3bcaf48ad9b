// Rounds to the nearest FP8 E4M3 value: 3 bits of mantissa, steps of at least 2^-9, at most 448.
#include <math.h>

#include "kernel.h"

enum { SIZE = 1024 };

static float round_to_e4m3(float x) {
    int exponent;
    frexpf(x, &exponent);
    float step = ldexpf(1, exponent - 4 > -9 ? exponent - 4 : -9);
    return fmaxf(-448, fminf(448, rintf(x / step) * step));
}

int main(void) {
    open_card();
    float *x = random_input("x", SIZE, 1000), *y = zeros(SIZE);
    for (int i = 0; i < SIZE; i++) x[i] = ldexpf(x[i], -(i % 20));  // Reach every exponent.
    for (int i = 0; i < SIZE; i++) y[i] = round_to_e4m3(x[i]);
    save("x", x, SIZE);
    save("y", y, SIZE);
}
