// A stand-in for CANN's ACL libraries. Its card is host memory, behind addresses that only these
// functions can use. A call with wrong arguments, or out of order, returns 107000.
//
// Built with -DRUNTIME, -DTENSORS or -DOPERATORS, it is libacl_rt, libnnopbase or libopapi.
// STAND_IN_CARD_<logic id>, or else STAND_IN_CARD, says how the card behaves: see acl.py.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TO_CARD = 1, TO_HOST = 2, FLOAT32 = 0, FORMAT_ND = 2, BAD_CALL = 107000, WORKSPACE = 512 };
#define CHECK(condition) if (!(condition)) return fail(BAD_CALL, "bad call: " #condition)
// No handle fits in 32 bits, so one that is passed as an int is refused.
#define STREAM ((void *)0x5157ea300000)
#define EXECUTOR ((void *)0x5e8ec0700000)

typedef struct { float *data; int64_t length; } Tensor;
typedef struct { Tensor a, b, out; float alpha; } Sum;

int acts(const char *behaviour);
int fail(int code, const char *message);
void *memory_at(const void *address, size_t size);
extern Sum *launched;

#ifdef RUNTIME
enum { MAX_BUFFERS = 16 };
static struct { char *memory; size_t size; } buffers[MAX_BUFFERS];
static int initialized, device_set, has_stream;
static const char *recent_error;
Sum *launched;

int acts(const char *behaviour) {
    char name[64];
    const char *card = getenv("ASCEND_RT_VISIBLE_DEVICES");
    snprintf(name, sizeof name, "STAND_IN_CARD_%s", card ? card : "0");
    const char *value = getenv(name) ? getenv(name) : getenv("STAND_IN_CARD");
    return value && strcmp(value, behaviour) == 0;
}

int fail(int code, const char *message) {
    recent_error = message;
    return code;
}

static void *address_of(int index) { return (void *)(0x124000000000 + ((uintptr_t)index << 32)); }

static int index_of(const void *address) {
    for (int i = 0; i < MAX_BUFFERS; i++)
        if (address == address_of(i) && buffers[i].memory) return i;
    return -1;
}

void *memory_at(const void *address, size_t size) {
    int i = index_of(address);
    return i >= 0 && size <= buffers[i].size ? buffers[i].memory : NULL;
}

static void hang(void) { for (;;) pause(); }

const char *aclGetRecentErrMsg(void) {
    const char *message = recent_error;
    recent_error = NULL;
    return message;
}

int aclInit(const char *config) {
    CHECK(config == NULL);
    return initialized++ ? 100002 : 0;
}

int aclrtGetDeviceCount(uint32_t *count) {
    CHECK(count);
    *count = !acts("absent");
    return 0;
}

const char *aclrtGetSocName(void) { return acts("absent") ? NULL : "Ascend910B3"; }

int aclrtSetDevice(int32_t device) {
    CHECK(initialized);
    if (device != 0 || acts("absent")) return 107001;
    if (acts("hangs_at_start")) hang();
    if (acts("dead")) return fail(507033, "EL0001: The device is absent or abnormal.");
    if (acts("busy")) return fail(507033, "EL0005: The resources are busy.");
    if (acts("owned")) return fail(507899, "EL0015: The device is held by another container.");
    device_set = 1;
    return 0;
}

int aclrtCreateStream(void **stream) {
    CHECK(device_set && stream && !has_stream);
    has_stream = 1;
    *stream = STREAM;
    return 0;
}

int aclrtGetMemInfo(int attribute, size_t *free_bytes, size_t *total_bytes) {
    CHECK(device_set && attribute == 1 && free_bytes && total_bytes);
    *free_bytes = *total_bytes = (size_t)64 << 30;
    return 0;
}

int aclrtMalloc(void **address, size_t size, int policy) {
    CHECK(device_set && address && size > 0 && policy == 0);
    if (acts("loses_heartbeat")) return 507010;
    for (int i = 0; i < MAX_BUFFERS; i++) {
        if (buffers[i].memory) continue;
        buffers[i].memory = calloc(1, buffers[i].size = size);
        *address = address_of(i);
        return 0;
    }
    return 207001;
}

int aclrtMemcpy(void *to, size_t room, const void *from, size_t count, int kind) {
    CHECK(count <= room && (kind == TO_CARD || kind == TO_HOST));
    char *on_card = memory_at(kind == TO_CARD ? to : from, count);
    CHECK(on_card);
    if (kind == TO_CARD) memcpy(on_card, from, count);
    else memcpy(to, on_card, count);
    if (kind == TO_CARD && count > 4097 && acts("corrupts")) on_card[4097] ^= 1;
    return 0;
}

// As on a card, the result is there only after this.
int aclrtSynchronizeStream(void *stream) {
    CHECK(has_stream && stream == STREAM);
    if (!launched) return 0;
    if (acts("hangs")) hang();
    Sum *sum = launched;
    for (int64_t i = 0; i < sum->out.length; i++)
        sum->out.data[i] = sum->a.data[i] + sum->alpha * sum->b.data[i];
    if (acts("miscomputes")) sum->out.data[sum->out.length - 1] += 1;
    launched = NULL;
    return 0;
}

#ifndef OLD_RUNTIME
int aclrtSynchronizeStreamWithTimeout(void *stream, int32_t milliseconds) {
    CHECK(milliseconds > 0);
    // The time is up at once, which spares the tests the wait.
    return launched && acts("hangs") ? 507046 : aclrtSynchronizeStream(stream);
}
#endif

int aclrtFree(void *address) {
    int i = index_of(address);
    CHECK(i >= 0);
    free(buffers[i].memory);
    buffers[i].memory = NULL;
    return 0;
}

int aclrtDestroyStream(void *stream) {
    CHECK(has_stream && stream == STREAM);
    has_stream = 0;
    return 0;
}

int aclrtResetDevice(int32_t device) {
    if (launched) hang();
    CHECK(device_set && device == 0 && !has_stream);
    for (int i = 0; i < MAX_BUFFERS; i++) CHECK(!buffers[i].memory);
    device_set = 0;
    return 0;
}

int aclFinalize(void) {
    CHECK(initialized && !device_set);
    return 0;
}
#endif

#ifdef TENSORS
void *aclCreateTensor(const int64_t *dims, uint64_t ndims, int dtype, const int64_t *strides,
                      int64_t offset, int format, const int64_t *storage_dims, uint64_t nstorage,
                      void *address) {
    if (ndims != 1 || nstorage != 1 || dtype != FLOAT32 || format != FORMAT_ND || offset != 0 ||
        strides[0] != 1 || storage_dims[0] != dims[0])
        return NULL;
    float *data = memory_at(address, dims[0] * sizeof(float));
    if (!data) return NULL;
    Tensor *tensor = malloc(sizeof *tensor);
    *tensor = (Tensor){data, dims[0]};
    return tensor;
}

void *aclCreateScalar(void *value, int dtype) {
    return dtype == FLOAT32 ? memcpy(malloc(sizeof(float)), value, sizeof(float)) : NULL;
}

int aclDestroyTensor(void *tensor) {
    CHECK(tensor && !launched);
    free(tensor);
    return 0;
}

int aclDestroyScalar(void *scalar) {
    CHECK(scalar && !launched);
    free(scalar);
    return 0;
}
#endif

#ifdef OPERATORS
static Sum prepared;

static uint64_t workspace_size(void) { return acts("needs_no_workspace") ? 0 : WORKSPACE; }

int aclnnAddGetWorkspaceSize(Tensor *a, Tensor *b, float *alpha, Tensor *out, uint64_t *size,
                             void **executor) {
    CHECK(a && b && alpha && out && size && executor);
    CHECK(a->length == out->length && b->length == out->length);
    if (acts("lacks_kernels")) return fail(561003, "EZ9999: No kernel was found for Add.");
    prepared = (Sum){*a, *b, *out, *alpha};
    *size = workspace_size();
    *executor = EXECUTOR;
    return 0;
}

int aclnnAdd(void *workspace, uint64_t size, void *executor, void *stream) {
    CHECK(executor == EXECUTOR && stream == STREAM && size == workspace_size());
    CHECK(size ? memory_at(workspace, size) != NULL : workspace == NULL);
    launched = &prepared;
    return 0;
}
#endif
