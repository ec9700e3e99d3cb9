/* libamdhip64: devices and their memory. ROCM is the major version to imitate. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "stand_in.h"

#define MOST_DEVICES 16
#ifndef DEVICE_GIB
#define DEVICE_GIB 4
#endif
#define DEVICE_BYTES ((size_t)DEVICE_GIB << 30)

static struct {
    char architecture[32], condition[32];
    _Atomic size_t used;
} devices[MOST_DEVICES];
static int device_count;
static _Thread_local int current;

__attribute__((constructor)) static void read_devices(void) {
    const char *list = getenv("STAND_IN_DEVICES");
    while (list && *list && device_count < MOST_DEVICES) {
        int at = device_count++;
        sscanf(list, "%31[^/,]/%31[^,]", devices[at].architecture, devices[at].condition);
        list = strchr(list, ',');
        if (list) list++;
    }
}

int current_device(void) { return current; }
const char *device_architecture(int device) { return devices[device].architecture; }
bool device_is(int device, const char *condition) {
    return strcmp(devices[device].condition, condition) == 0;
}

bool is_current(int device, const char *what) {
    if (device == current) return true;
    fprintf(stderr, "stand-in: %s of device %d used on device %d\n", what, device, current);
    return false;
}

const char *hipGetErrorString(int error) {
    switch (error) {
    case OUT_OF_MEMORY: return "out of memory";
    case INVALID_DEVICE: return "invalid device ordinal";
    case ILLEGAL_ADDRESS: return "an illegal memory access was encountered";
    default: return "refused by the stand-in";
    }
}

int hipGetLastError(void) { return OK; }

int hipGetDeviceCount(int *count) {
    *count = device_count;
    return device_count ? OK : NO_DEVICE;
}

int hipSetDevice(int device) {
    if (device < 0 || device >= device_count || device_is(device, "gone")) return INVALID_DEVICE;
    current = device;
    return OK;
}

/* Fields that cclcheck must not read are filled with ones. */
#define GET_PROPERTIES(function, type, title)                                                    \
    int function(type *out, int device) {                                                        \
        if (device < 0 || device >= device_count) return INVALID_DEVICE;                         \
        memset(out, 0xff, sizeof *out);                                                          \
        strcpy(out->name, title);                                                                \
        sprintf(out->gcnArchName, "%s:sramecc+:xnack-", devices[device].architecture);           \
        out->totalGlobalMem = DEVICE_BYTES;                                                      \
        out->multiProcessorCount = 304;                                                          \
        return OK;                                                                               \
    }

typedef struct {
    char name[256];
    size_t totalGlobalMem;
    int before_count[18], multiProcessorCount, before_architecture[14];
    char gcnArchName[256];
    int rest[35];
} old_properties_t;
GET_PROPERTIES(hipGetDeviceProperties, old_properties_t, "Old layout")

#if ROCM >= 6
typedef struct {
    char name[256], uuid[16], luid[8];
    unsigned luidDeviceNodeMask;
    size_t totalGlobalMem;
    int before_count[23], multiProcessorCount, before_architecture[192];
    char gcnArchName[256];
    int rest[14];
} new_properties_t;
GET_PROPERTIES(hipGetDevicePropertiesR0600, new_properties_t, "New layout")
#endif

int hipDeviceGetPCIBusId(char *text, int length, int device) {
    snprintf(text, length, "0000:%02x:00.0", device);
    return OK;
}

int hipMemGetInfo(size_t *free, size_t *total) {
    *total = DEVICE_BYTES;
    *free = device_is(current, "busy") ? 0 : DEVICE_BYTES - devices[current].used;
    if (device_is(current, "crowded")) *free = 64 << 20;
    return OK;
}

typedef enum { DEVICE, MANAGED, PINNED } space_t;

/* For device memory, `address` is a range that faults, and the data is at `contents`. */
typedef struct allocation {
    struct allocation *next;
    char *address, *contents;
    size_t bytes;
    space_t space;
    int device;
} allocation_t;

static allocation_t *allocations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static char *map(size_t bytes, int protection) {
    char *address = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) abort();
    return address;
}

/* The caller holds the lock. */
static allocation_t *overlapping(const char *address, size_t bytes) {
    allocation_t *at = allocations;
    while (at && !(address < at->address + at->bytes && at->address < address + bytes)) at = at->next;
    return at;
}

static bool packs(void) { return device_is(current, "upwards") || device_is(current, "downwards"); }

/* The first place that fits. The caller holds the lock. */
static char *packed(size_t bytes) {
    static char *pool;
    const size_t pool_bytes = DEVICE_BYTES * device_count;
    if (!pool) pool = map(pool_bytes, PROT_NONE);
    bool upwards = device_is(current, "upwards");
    char *address = upwards ? pool : pool + pool_bytes - bytes;
    for (allocation_t *other; (other = overlapping(address, bytes));)
        address = upwards ? other->address + other->bytes : other->address - bytes;
    return address;
}

static int allocate(void **address, size_t bytes, space_t space) {
    size_t available, total;
    hipMemGetInfo(&available, &total);
    if (space != PINNED && bytes > available) return OUT_OF_MEMORY;
    if (space != PINNED) devices[current].used += bytes;
    allocation_t *made = malloc(sizeof *made);
    *made = (allocation_t){.bytes = bytes, .space = space, .device = current};
    made->contents = map(bytes, PROT_READ | PROT_WRITE);
    pthread_mutex_lock(&lock);
    *address = made->address =
        space != DEVICE ? made->contents : packs() ? packed(bytes) : map(bytes, PROT_NONE);
    made->next = allocations;
    allocations = made;
    pthread_mutex_unlock(&lock);
    return OK;
}

static int deallocate(void *address, bool pinned) {
    pthread_mutex_lock(&lock);
    allocation_t **link = &allocations;
    while (*link && (*link)->address != address) link = &(*link)->next;
    allocation_t *found = *link;
    bool fits = found && (found->space == PINNED) == pinned && is_current(found->device, "buffer");
    if (fits) *link = found->next;
    pthread_mutex_unlock(&lock);
    if (!fits) return INVALID_VALUE;
    if (!pinned) devices[current].used -= found->bytes;
    if (found->space == DEVICE && !packs()) munmap(found->address, found->bytes);
    munmap(found->contents, found->bytes);
    free(found);
    return OK;
}

int hipMalloc(void **address, size_t bytes) { return allocate(address, bytes, DEVICE); }
int hipMallocManaged(void **address, size_t bytes, unsigned flags) {
    return flags == 1 ? allocate(address, bytes, MANAGED) : INVALID_VALUE;
}
int hipHostMalloc(void **address, size_t bytes, unsigned flags) {
    return flags <= 1 ? allocate(address, bytes, PINNED) : INVALID_VALUE;
}
int hipFree(void *address) { return deallocate(address, false); }
int hipHostFree(void *address) { return deallocate(address, true); }

int hipMemGetAddressRange(void **start, size_t *bytes, void *address) {
    pthread_mutex_lock(&lock);
    allocation_t *found = device_is(current, "endless") ? allocations : overlapping(address, 1);
    if (found) *start = found->address, *bytes = found->bytes;
    pthread_mutex_unlock(&lock);
    return found ? OK : NOT_FOUND;
}

static void *locate(const char *address, size_t bytes, bool pinned) {
    pthread_mutex_lock(&lock);
    allocation_t *at = allocations;
    while (at && !(address >= at->address && address + (bytes ?: 1) <= at->address + at->bytes))
        at = at->next;
    char *contents = NULL;
    if (!at || (at->space == PINNED) != pinned)
        fprintf(stderr, "stand-in: %p is not %s memory\n", address, pinned ? "pinned" : "device");
    else if (pinned || is_current(at->device, "buffer"))
        contents = at->contents + (address - at->address);
    pthread_mutex_unlock(&lock);
    return contents;
}

void *device_bytes(const void *address, size_t bytes) { return locate(address, bytes, false); }

typedef struct {
    char *to, *from;
    size_t bytes;
    bool garbles;
} copy_t;

static void run_copy(void *data, uint64_t ticket) {
    copy_t *copy = data;
    memcpy(copy->to, copy->from, copy->bytes);
    if (copy->garbles && copy->bytes) copy->to[copy->bytes / 2]++;
}

int hipMemcpyAsync(void *to, const void *from, size_t bytes, int kind, stream_t *stream) {
    if (!is_usable_stream(stream)) return INVALID_HANDLE;
    if (device_is(current, "broken")) return ILLEGAL_ADDRESS;
    if (device_is(current, "hanging")) hang(stream);
    copy_t copy = {locate(to, bytes, kind == TO_HOST), locate(from, bytes, kind == TO_DEVICE), bytes,
                   device_is(current, "garbling")};
    if (!copy.to || !copy.from || kind < TO_DEVICE || kind > ON_DEVICE) return INVALID_VALUE;
    void *data = memcpy(malloc(sizeof copy), &copy, sizeof copy);
    return enqueue(stream, &(work_t){.data = data, .run = run_copy, .release = free});
}
