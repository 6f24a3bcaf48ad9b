// Convolves an image by adding one shifted copy of it for each weight.
#include "kernel.h"

enum { SIDE = 48 };

static int inside(int index) { return index >= 0 && index < SIDE; }

static void conv2d(const float *image, const float *weights, float *out) {
    for (int w = 0; w < 9; w++) {
        int down = w / 3 - 1, right = w % 3 - 1;
        for (int i = 0; i < SIDE; i++)
            for (int j = 0; j < SIDE; j++)
                if (inside(i + down) && inside(j + right))
                    out[i * SIDE + j] += weights[w] * image[(i + down) * SIDE + j + right];
    }
}

int main(void) {
    open_card();
    float *image = random_input("image", SIDE * SIDE, 1), *weights = random_input("weights", 9, 1);
    float *out = zeros(SIDE * SIDE);
    conv2d(image, weights, out);
    save("out", out, SIDE * SIDE);
}
