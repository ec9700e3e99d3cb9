/* What the parts of the stand-in for ROCm share. It needs no HIP header.
 *
 * STAND_IN_DEVICES lists the devices, each as ARCHITECTURE or ARCHITECTURE/CONDITION:
 *   gone      cannot be selected          busy      has no memory left
 *   broken    refuses copies              garbling  changes what it copies
 *   hanging   never ends a copy           no_image  the library has no kernel for it
 *   stalling  never ends a kernel         crashing  the library crashes in a call
 *   refused   the library makes no communicator on it
 *   upwards   packs its allocations       downwards  the same, from the highest address
 *   endless   has memory at every address
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    CAPTURE_ERROR = 900,
};
enum { TO_DEVICE = 1, TO_HOST = 2, ON_DEVICE = 3 };

/* The stream ABI of docs/reference.md. */
typedef struct {
    void *data;
    void (*run)(void *data, uint64_t ticket);
    void (*release)(void *data);
    uint64_t (*launch)(void *data);
} work_t;

typedef struct stream stream_t;

int current_device(void);
const char *device_architecture(int device);
bool device_is(int device, const char *condition);

/* These print what is wrong when they give false or null. */
bool is_current(int device, const char *what);
bool is_usable_stream(const stream_t *stream);
/* Where the bytes behind an address of the current device really are. */
void *device_bytes(const void *address, size_t bytes);

int enqueue(stream_t *stream, const work_t *work);
void hang(stream_t *stream);

int hipSetDevice(int device);
int hipMalloc(void **address, size_t bytes);
int hipMemGetAddressRange(void **start, size_t *bytes, void *address);
int hipFree(void *address);
int hipStreamCreateWithFlags(stream_t **stream, unsigned flags);
int hipMemcpyAsync(void *to, const void *from, size_t bytes, int kind, stream_t *stream);
