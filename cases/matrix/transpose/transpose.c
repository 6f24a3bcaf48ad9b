// Transposes a matrix in blocks of 16 by 16.
#include "kernel.h"

enum { ROWS = 100, COLUMNS = 70, BLOCK = 16 };

static void transpose(const float *x, float *y) {
    for (int i0 = 0; i0 < ROWS; i0 += BLOCK)
        for (int j0 = 0; j0 < COLUMNS; j0 += BLOCK)
            for (int i = i0; i < i0 + BLOCK && i < ROWS; i++)
                for (int j = j0; j < j0 + BLOCK && j < COLUMNS; j++)
                    y[j * ROWS + i] = x[i * COLUMNS + j];
}

int main(void) {
    open_card();
    float *x = random_input("x", ROWS * COLUMNS, 1), *y = zeros(ROWS * COLUMNS);
    transpose(x, y);
    save("y", y, ROWS * COLUMNS);
}
