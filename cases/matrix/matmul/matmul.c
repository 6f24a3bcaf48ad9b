// c = a * b for square matrices, in tiles that stay in the cache.
#include "kernel.h"

static int min(int a, int b) { return a < b ? a : b; }

static void matmul(const float *a, const float *b, float *c, int n, int tile) {
    for (int k0 = 0; k0 < n; k0 += tile)
        for (int j0 = 0; j0 < n; j0 += tile)
            for (int i = 0; i < n; i++)
                for (int k = k0; k < min(k0 + tile, n); k++)
                    for (int j = j0; j < min(j0 + tile, n); j++)
                        c[i * n + j] += a[i * n + k] * b[k * n + j];
}

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: matmul N TILE\n", stderr), 2;
    int n = atoi(argv[1]), tile = atoi(argv[2]);
    open_card();
    float *a = random_input("a", n * n, 1), *b = random_input("b", n * n, 1), *c = zeros(n * n);
    matmul(a, b, c, n, tile);
    save("c", c, n * n);
}
