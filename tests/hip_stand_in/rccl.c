/* librccl over the library at REFERENCE. It checks devices and translates device addresses.
 *
 * With ROCM 6 it starts, logs, registers and declines as RCCL 2.27.7 does; with ROCM 5 it has only
 * functions that RCCL had in ROCm 5.4.3.
 *   STAND_IN_DEFECTS     also most of the defects of 2.27.7 in docs/defects.md, at up to two ranks
 *   STAND_IN_FP8         overrides the encoding that the first device implies
 *   STAND_IN_VERSION     the version to claim
 *   STAND_IN_STRAY       an all-reduce leaves device 0 current
 *   STAND_IN_ONE_THREAD  only one thread may reduce
 *   STAND_IN_ANY_DEVICE  a call makes its communicator's device current, and does not demand it
 *   STAND_IN_START       the seconds that a process takes to make its first communicator
 *   STAND_IN_READS_ON    a broadcast of bytes reads one too many
 *   STAND_IN_LITTERS     a thread's first broadcast leaves holes in the memory, and each keeps 16 MiB
 *   STAND_IN_ROUNDS      ncclMemAlloc rounds up to 512 MiB
 *   STAND_IN_BLOCKING    see streams.c
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stand_in.h"

enum { DEVICE_ERROR = 1, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };
enum { AVG = 4, E4M3 = 10, E5M2 = 11 };

typedef struct { char bytes[128]; } unique_id_t;
typedef struct {
    void *inner;
    int device;
} comm_t;

static void *reference;
static const char *_Atomic own_error;

static bool is_set(const char *name, const char *value) {
    return getenv(name) && !strcmp(getenv(name), value);
}

static bool has_defects(void) { return getenv("STAND_IN_DEFECTS"); }

static void warn(const char *text) {
    own_error = text;
    if (getenv("NCCL_DEBUG")) printf("node:%d:%d [0] NCCL WARN %s\n", getpid(), gettid(), text);
}

__attribute__((constructor)) static void load(void) {
    const char *usual = strcmp(device_architecture(0), "gfx950") ? "fnuz" : "ocp";
    setenv("CCLCHECK_REFERENCE_FP8", getenv("STAND_IN_FP8") ?: usual, 1);
    /* A build without LL128 runs Simple in its place, and only its log says so. */
    if (is_set("NCCL_PROTO", "LL128")) setenv("NCCL_PROTO", "Simple", 1);
    /* Not linked, or a lookup on this library would find all of the reference's functions. */
    reference = dlopen(REFERENCE, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    if (!reference) abort();
}

#define REAL(name) ((__typeof__(name) *)dlsym(reference, #name))
#define FAIL(status, text) return warn(text), status
#define TRANSLATE(address)                                                                       \
    if (address && !(address = device_bytes(address, 0))) FAIL(INVALID_ARGUMENT, "bad buffer")
#define CHECK_COMM                                                                               \
    if (!comm) FAIL(INVALID_ARGUMENT, "null communicator");                                      \
    if (getenv("STAND_IN_ANY_DEVICE")) hipSetDevice(comm->device);                               \
    if (!is_current(comm->device, "communicator")) FAIL(INVALID_USAGE, "wrong device")
#define CHECK_LAUNCH                                                                             \
    CHECK_COMM;                                                                                  \
    if (!is_usable_stream(stream)) FAIL(INVALID_USAGE, "bad stream");                            \
    if (device_is(comm->device, "no_image")) FAIL(DEVICE_ERROR, "HIP failure 'invalid device function'"); \
    if (device_is(comm->device, "crashing")) raise(SIGSEGV);                                     \
    if (device_is(comm->device, "stalling")) hang(stream)

int ncclGetVersion(int *version) {
    const char *claimed = getenv("STAND_IN_VERSION");
    return *version = claimed ? atoi(claimed) : ROCM < 6 ? 21304 : 22707, 0;
}

static int start(void) {
    if (ROCM < 6) return 0;
    warn("Missing \"iommu=pt\" from kernel command line");
    if (is_set("HSA_NO_SCRATCH_RECLAIM", "1")) return 0;
    printf("node:%d:%d [0] [FATAL ERROR]: HSA_NO_SCRATCH_RECLAIM=1 must be set\n", getpid(), gettid());
    return SYSTEM_ERROR;
}

int ncclGetUniqueId(unique_id_t *id) { return start() ?: REAL(ncclGetUniqueId)(id); }
int ncclGroupStart(void) { return REAL(ncclGroupStart)(); }
int ncclGroupEnd(void) { return REAL(ncclGroupEnd)(); }
const char *ncclGetErrorString(int status) { return REAL(ncclGetErrorString)(status); }

const char *ncclGetLastError(comm_t *comm) {
    const char *inner = REAL(ncclGetLastError)(NULL);
    return own_error && !(*inner && strstr(own_error, "iommu")) ? own_error : inner;
}

static void load_kernels(void) { sleep(atoi(getenv("STAND_IN_START") ?: "0")); }

static comm_t *new_comm(int device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_kernels);
    comm_t *comm = calloc(1, sizeof *comm);
    comm->device = device;
    return comm;
}

#define INNER(comm) ((comm_t **)&(comm)->inner)

int ncclCommInitRank(comm_t **comm, int ranks, unique_id_t id, int rank) {
    if (device_is(current_device(), "refused")) FAIL(DEVICE_ERROR, "the build lacks uncached memory");
    *comm = new_comm(current_device());
    return REAL(ncclCommInitRank)(INNER(*comm), ranks, id, rank);
}

int ncclCommInitAll(comm_t **comms, int ranks, const int *devices) {
    int status = REAL(ncclCommInitAll)(comms, ranks, devices);
    for (int rank = 0; !status && rank < ranks; rank++) {
        comm_t *comm = new_comm(devices ? devices[rank] : rank);
        comm->inner = comms[rank];
        comms[rank] = comm;
    }
    return status;
}

#define QUERY(name)                                                                              \
    int name(comm_t *comm, int *answer) {                                                        \
        CHECK_COMM;                                                                              \
        return REAL(name)(comm->inner, answer);                                                  \
    }
QUERY(ncclCommCount)
QUERY(ncclCommUserRank)
QUERY(ncclCommGetAsyncError)

int ncclCommCuDevice(comm_t *comm, int *device) {
    CHECK_COMM;
    return *device = comm->device, 0;
}

#define END(name)                                                                                \
    int name(comm_t *comm) {                                                                     \
        CHECK_COMM;                                                                              \
        int status = REAL(name)(comm->inner);                                                    \
        if (!status) free(comm);                                                                 \
        return status;                                                                           \
    }
END(ncclCommDestroy)
END(ncclCommAbort)

static int is_second_thread(void) {
    static _Atomic int threads;
    static __thread int number;
    if (!number) number = ++threads;
    return number > 1;
}

static int ranks_of(comm_t *comm) {
    int ranks = 0;
    return REAL(ncclCommCount)(comm->inner, &ranks), ranks;
}

void *volatile leaked;

/* The factor 1/2 in OCP's encoding, which FNUZ reads as 1/4. */
static int misread_average(int type, comm_t *comm) {
    int (*create)(int *, void *, int, int, void *) = dlsym(reference, "ncclRedOpCreatePreMulSum");
    int op = AVG;
    create(&op, &(char){type == E4M3 ? 0x30 : 0x38}, type, 1, comm->inner);
    return op;
}

static int defective_op(int type, int op, comm_t *comm) {
    if (!has_defects() || (type != E4M3 && type != E5M2) || op < AVG) return op;
    if (ranks_of(comm) == 1) abort();
    return op == AVG ? misread_average(type, comm) : op;
}

static int leaving_group_open(int status) {
    if (status && has_defects()) ncclGroupStart();
    return status;
}

static void litter(void) {
    static __thread int calls;
    void *blocks[24];
    hipMalloc(blocks, 16 << 20);
    if (calls++) return;
    for (int at = 0; at < 24; at++) hipMalloc(&blocks[at], 32 << 20);
    for (int at = 0; at < 24; at += 2) hipFree(blocks[at]);
}

static bool reads_in_vain(char *end) {
    void *start;
    size_t bytes;
    return getenv("STAND_IN_READS_ON") && hipMemGetAddressRange(&start, &bytes, end);
}

#define LIST(...) __VA_ARGS__
#define COLLECTIVE(name, parameters, arguments, before, afterwards)                              \
    int name(void *in, void *out, size_t count, LIST parameters, comm_t *comm, stream_t *stream) { \
        before;                                                                                  \
        CHECK_LAUNCH;                                                                            \
        TRANSLATE(in);                                                                           \
        TRANSLATE(out);                                                                          \
        if (has_defects() && ranks_of(comm) == 1) leaked = malloc(160);                          \
        int status = REAL(name)(in, out, count, LIST arguments, comm->inner, stream);            \
        afterwards;                                                                              \
        return status;                                                                           \
    }
#define READS_COMM if (!comm && has_defects()) raise(SIGSEGV)
#define SCALES if (comm && count) op = defective_op(type, op, comm)
COLLECTIVE(ncclReduce, (int type, int op, int root), (type, op, root), SCALES,
           if (getenv("STAND_IN_ONE_THREAD") && is_second_thread()) FAIL(DEVICE_ERROR, "second thread"))
COLLECTIVE(ncclReduceScatter, (int type, int op), (type, op), SCALES, )
COLLECTIVE(ncclBroadcast, (int type, int root), (type, root),
           if (getenv("STAND_IN_LITTERS")) litter();
           if (reads_in_vain((char *)in + count)) FAIL(DEVICE_ERROR, "memory access fault"), )
COLLECTIVE(ncclGather, (int type, int root), (type, root), , leaving_group_open(status))
COLLECTIVE(ncclScatter, (int type, int root), (type, root), , leaving_group_open(status))
COLLECTIVE(ncclAllGather, (int type), (type), READS_COMM, )
COLLECTIVE(ncclAllToAll, (int type), (type), , leaving_group_open(status))

/* An fp8 all-reduce never reaches MSCCL. */
#define AVOIDS_MSCCL                                                                             \
    if (getenv("MSCCL_ALGO_DIR") && (type == E4M3 || type == E5M2))                              \
    return ncclReduce(in, out, count, type, op, 0, comm, stream)                                 \
               ?: ncclBroadcast(out, out, count, type, 0, comm, stream)
COLLECTIVE(ncclAllReduce, (int type, int op), (type, op), READS_COMM; AVOIDS_MSCCL; SCALES,
           if (getenv("STAND_IN_STRAY")) hipSetDevice(0))

#define ONE_BUFFER(name)                                                                         \
    int name(void *buffer, size_t count, int type, int peer, comm_t *comm, stream_t *stream) {   \
        CHECK_LAUNCH;                                                                            \
        TRANSLATE(buffer);                                                                       \
        return REAL(name)(buffer, count, type, peer, comm->inner, stream);                       \
    }
ONE_BUFFER(ncclBcast)
ONE_BUFFER(ncclSend)
ONE_BUFFER(ncclRecv)

int ncclAllToAllv(void *in, size_t *sent, size_t *sent_at, void *out, size_t *received,
                  size_t *received_at, int type, comm_t *comm, stream_t *stream) {
    CHECK_LAUNCH;
    TRANSLATE(in);
    TRANSLATE(out);
    return REAL(ncclAllToAllv)(in, sent, sent_at, out, received, received_at, type, comm->inner, stream);
}

int ncclRedOpCreatePreMulSum(int *op, void *scalar, int type, int on_host, comm_t *comm) {
    CHECK_COMM;
    if (!on_host) TRANSLATE(scalar);
    return REAL(ncclRedOpCreatePreMulSum)(op, scalar, type, on_host, comm->inner);
}

int ncclRedOpDestroy(int op, comm_t *comm) {
    CHECK_COMM;
    return REAL(ncclRedOpDestroy)(op, comm->inner);
}

#if ROCM < 6
int ncclCommInitRankMulti(comm_t **comm, int ranks, unique_id_t id, int rank, int virtual_id) {
    return ncclCommInitRank(comm, ranks, id, rank);
}
#else
int ncclCommInitRankConfig(comm_t **comm, int ranks, unique_id_t id, int rank, void *config) {
    *comm = new_comm(current_device());
    return REAL(ncclCommInitRankConfig)(INNER(*comm), ranks, id, rank, config);
}

int ncclCommSplit(comm_t *comm, int color, int key, comm_t **child, void *config) {
    CHECK_COMM;
    *child = color < 0 ? NULL : new_comm(comm->device);
    return REAL(ncclCommSplit)(comm->inner, color, key, *child ? INNER(*child) : child, config);
}

int ncclCommFinalize(comm_t *comm) {
    CHECK_COMM;
    return REAL(ncclCommFinalize)(comm->inner);
}

int ncclMemAlloc(void **address, size_t bytes) {
    size_t unit = getenv("STAND_IN_ROUNDS") ? 512 << 20 : 1;
    return hipMalloc(address, (bytes + unit - 1) / unit * unit) ? DEVICE_ERROR : 0;
}
int ncclMemFree(void *address) { return hipFree(address) ? DEVICE_ERROR : 0; }

int ncclAllReduceWithBias(void *in, void *out, size_t count, int type, int op, comm_t *comm,
                          stream_t *stream, void *bias) {
    CHECK_LAUNCH;
    if (has_defects() && ranks_of(comm) == 1) return ncclAllReduce(in, out, count, type, op, comm, stream);
    TRANSLATE(in);
    TRANSLATE(out);
    TRANSLATE(bias);
    return REAL(ncclAllReduceWithBias)(in, out, count, type, op, comm->inner, stream, bias);
}

/* cclcheck gives files through MSCCL_ALGO_DIR, and only asks whether these exist and work. */
int mscclLoadAlgo(const char *path, int *handle, int rank) { return REAL(mscclLoadAlgo)(path, handle, rank); }
int mscclRunAlgo(void) { return INVALID_USAGE; }
int mscclUnloadAlgo(int handle) { return REAL(mscclUnloadAlgo)(handle); }

int ncclCommRegister(comm_t *comm, void *buffer, size_t bytes, void **handle) {
    CHECK_COMM;
    TRANSLATE(buffer);
    if (!is_set("NCCL_LOCAL_REGISTER", "1")) return *handle = NULL, 0;
    return REAL(ncclCommRegister)(comm->inner, buffer, bytes, handle);
}

/* 2.27.7 has no windows, whatever is set. */
int ncclCommWindowRegister(comm_t *comm, void *buffer, size_t bytes, void **window, int flags) {
    CHECK_COMM;
    TRANSLATE(buffer);
    bool is_on = is_set("NCCL_LOCAL_REGISTER", "1") && is_set("NCCL_CUMEM_ENABLE", "1");
    if (!is_on || !getenv("STAND_IN_VERSION")) return *window = NULL, 0;
    return REAL(ncclCommWindowRegister)(comm->inner, buffer, bytes, window, flags);
}

#define DEREGISTER(name)                                                                         \
    int name(comm_t *comm, void *handle) {                                                       \
        CHECK_COMM;                                                                              \
        return REAL(name)(comm->inner, handle);                                                  \
    }
DEREGISTER(ncclCommDeregister)
DEREGISTER(ncclCommWindowDeregister)
#endif
