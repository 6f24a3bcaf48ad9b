// Layer normalization, with Welford's one-pass mean and variance.
#include <math.h>

#include "kernel.h"

enum { ROWS = 16, WIDTH = 256 };

static void layer_norm(const float *x, float *y) {
    float mean = 0, squares = 0;
    for (int i = 0; i < WIDTH; i++) {
        float delta = x[i] - mean;
        mean += delta / (i + 1);
        squares += delta * (x[i] - mean);
    }
    for (int i = 0; i < WIDTH; i++) y[i] = (x[i] - mean) / sqrtf(squares / WIDTH + 1e-5f);
}

int main(void) {
    open_card();
    float *x = random_input("x", ROWS * WIDTH, 4), *y = zeros(ROWS * WIDTH);
    for (int row = 0; row < ROWS; row++) layer_norm(x + row * WIDTH, y + row * WIDTH);
    save("y", y, ROWS * WIDTH);
}
