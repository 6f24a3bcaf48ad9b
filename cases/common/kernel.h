// What the starter kernels share. A tensor is a raw float32 file in $BUILD_DIR.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static inline void die(const char *what) {
    perror(what);
    exit(1);
}

// Stands where a real sample calls aclrtSetDevice. To watch a retry, name a card in DEMO_HANG_CARD.
static inline void open_card(void) {
    const char *card = getenv("ASCEND_RT_VISIBLE_DEVICES"), *hung = getenv("DEMO_HANG_CARD");
    if (!card || !hung || !*hung || strcmp(card, hung) != 0) return;
    fprintf(stderr, "card %s does not answer (DEMO_HANG_CARD)\n", card);
    for (;;) pause();
}

static inline float *zeros(size_t count) {
    float *values = calloc(count, sizeof *values);
    if (!values) die("calloc");
    return values;
}

static inline FILE *open_tensor(const char *name, const char *mode) {
    const char *directory = getenv("BUILD_DIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.bin", directory ? directory : ".", name);
    FILE *file = fopen(path, mode);
    if (!file) die(path);
    return file;
}

static inline void save(const char *name, const float *values, size_t count) {
    FILE *file = open_tensor(name, "wb");
    if (fwrite(values, sizeof *values, count, file) != count || fclose(file)) die(name);
}

static inline float *load(const char *name, size_t count) {
    float *values = zeros(count);
    FILE *file = open_tensor(name, "rb");
    if (fread(values, sizeof *values, count, file) != count || fclose(file)) die(name);
    return values;
}

// Values from -scale to scale, the same in every run. They are saved for the verify stage.
static inline float *random_input(const char *name, size_t count, float scale) {
    float *values = zeros(count);
    for (size_t i = 0; i < count; i++) values[i] = scale * (2.0f * rand() / RAND_MAX - 1.0f);
    save(name, values, count);
    return values;
}
