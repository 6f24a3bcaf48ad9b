// GELU by its tanh approximation, as NPUs compute it.
#include <math.h>

#include "kernel.h"

enum { SIZE = 8192 };

static float gelu(float x) {
    const float sqrt_2_over_pi = 0.7978846f;
    return 0.5f * x * (1 + tanhf(sqrt_2_over_pi * (x + 0.044715f * x * x * x)));
}

int main(void) {
    open_card();
    float *x = random_input("x", SIZE, 6), *y = zeros(SIZE);
    for (int i = 0; i < SIZE; i++) y[i] = gelu(x[i]);
    save("y", y, SIZE);
}
