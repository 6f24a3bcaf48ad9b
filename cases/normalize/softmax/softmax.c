// Online softmax: one pass finds both a row's maximum and its sum.
#include <math.h>

#include "kernel.h"

enum { ROWS = 32, WIDTH = 200 };

static void softmax(const float *x, float *y) {
    float top = -INFINITY, sum = 0;
    for (int i = 0; i < WIDTH; i++) {
        float new_top = fmaxf(top, x[i]);
        sum = sum * expf(top - new_top) + expf(x[i] - new_top);
        top = new_top;
    }
    for (int i = 0; i < WIDTH; i++) y[i] = expf(x[i] - top) / sum;
}

int main(void) {
    open_card();
    float *x = random_input("x", ROWS * WIDTH, 100), *y = zeros(ROWS * WIDTH);
    for (int row = 0; row < ROWS; row++) softmax(x + row * WIDTH, y + row * WIDTH);
    save("y", y, ROWS * WIDTH);
}
