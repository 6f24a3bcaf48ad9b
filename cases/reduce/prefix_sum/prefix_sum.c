// Running totals in log2(SIZE) steps, each of which a vector unit could do at once.
#include "kernel.h"

enum { SIZE = 3000 };

static void prefix_sum(float *x) {
    for (int stride = 1; stride < SIZE; stride *= 2)
        for (int i = SIZE - 1; i >= stride; i--) x[i] += x[i - stride];
}

int main(void) {
    open_card();
    float *x = random_input("x", SIZE, 1);
    prefix_sum(x);
    save("totals", x, SIZE);
}
