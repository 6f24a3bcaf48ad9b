// A libascendcl whose card is host memory, behind addresses that only aclrtMemcpy can use.
// STAND_IN names a fault: corrupt, start, or no_card.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, BAD_CALL = 107000 };
static void *const ADDRESS = (void *)(uintptr_t)0x1240c0000000;
static char *memory;
static size_t allocated;
static int initialized, device_set;

static int has_fault(const char *name) {
    const char *fault = getenv("STAND_IN");
    return fault && strcmp(fault, name) == 0;
}

int aclInit(const char *config) { return config || initialized++ ? BAD_CALL : 0; }

int aclrtSetDevice(int32_t device) {
    if (!initialized || device != 0 || has_fault("no_card")) return 107001;
    device_set = 1;
    return 0;
}

int aclrtMalloc(void **address, size_t size, int policy) {
    if (has_fault("start")) return 507033;
    if (!device_set || policy != 0) return BAD_CALL;
    memory = malloc(allocated = size);
    *address = ADDRESS;
    return 0;
}

int aclrtMemcpy(void *to, size_t room, const void *from, size_t count, int kind) {
    if (count > room || count > allocated) return BAD_CALL;
    if (kind == HOST_TO_DEVICE && to == ADDRESS) memcpy(memory, from, count);
    else if (kind == DEVICE_TO_HOST && from == ADDRESS) memcpy(to, memory, count);
    else return BAD_CALL;
    if (kind == HOST_TO_DEVICE && has_fault("corrupt")) memory[4097] ^= 1;
    return 0;
}

int aclrtFree(void *address) {
    if (address != ADDRESS) return BAD_CALL;
    free(memory);
    allocated = 0;
    return 0;
}

int aclrtResetDevice(int32_t device) {
    device_set = 0;
    return device != 0 || allocated ? BAD_CALL : 0;
}

int aclFinalize(void) { return device_set ? BAD_CALL : 0; }
