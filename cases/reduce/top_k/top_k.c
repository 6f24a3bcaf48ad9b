// Keeps the k largest values in one pass, by insertion.
#include <math.h>

#include "kernel.h"

enum { SIZE = 20000 };

static void top_k(const float *x, float *top, int k) {
    for (int i = 0; i < k; i++) top[i] = -INFINITY;
    for (int i = 0; i < SIZE; i++) {
        if (x[i] <= top[k - 1]) continue;
        int place = k - 1;
        for (; place > 0 && top[place - 1] < x[i]; place--) top[place] = top[place - 1];
        top[place] = x[i];
    }
}

int main(int argc, char **argv) {
    int k = argc > 1 ? atoi(argv[1]) : 10;
    open_card();
    float *top = zeros(k);
    top_k(random_input("x", SIZE, 1), top, k);
    save("top", top, k);
}
