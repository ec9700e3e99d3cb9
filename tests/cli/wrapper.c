/* A user's wrapper around libcclcheck.so. The variable FAULT chooses what rank 1 does wrong. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define FAULTY_COUNT 384
#define OP_MAX 2
#define IN_PROGRESS 7

typedef struct {
    void *data;
    void (*run)(void *data, uint64_t ticket);
    void *release, *launch;
} work_t;

typedef struct stream {
    uint64_t magic;
    int (*enqueue)(struct stream *stream, const work_t *work);
} stream_t;

int ncclCommUserRank(void *comm, int *rank);

static __thread int depth;
static __thread work_t held_work;
static __thread stream_t *held_stream;

static int is(const char *fault) {
    const char *chosen = getenv("FAULT");
    return chosen && strcmp(chosen, fault) == 0;
}

static void flip(void *data, uint64_t ticket) { *(unsigned char *)data ^= 1; }

static void release_held_work(void) {
    if (depth == 0 && held_stream) {
        held_stream->enqueue(held_stream, &held_work);
        held_stream = NULL;
    }
}

/* True every other time, in whichever process. */
static int toggle(void) {
    if (unlink("toggle") == 0) return 0;
    fclose(fopen("toggle", "w"));
    return 1;
}

__attribute__((constructor)) static void on_load(void) {
    if (is("crash_on_load")) raise(SIGSEGV);
}

int ncclGroupStart(void) {
    depth++;
    return REAL(ncclGroupStart)();
}

int ncclGroupEnd(void) {
    int result = REAL(ncclGroupEnd)();
    depth--;
    release_held_work();
    return result;
}

int ncclAllReduce(const void *in, void *out, size_t count, int type, int op, void *comm,
                  stream_t *stream) {
    static int has_seen_100;
    int rank = -1;
    ncclCommUserRank(comm, &rank);
    int strikes = rank == 1 && count == FAULTY_COUNT;
    if (rank == 1 && count == 100) has_seen_100 = 1;

    if (is("refuse") && count == FAULTY_COUNT) return 4;
    if (is("tail") && op == OP_MAX && count > 1024 && count % 2) count--;
    if (is("band") && count >= 2048 && count < 4096) count--;
    if (strikes && is("stuck"))
        for (;;) pause();
    if (strikes && is("crash")) raise(SIGSEGV);
    if (strikes && is("error")) return 3;
    if (strikes && is("skip")) return 0;
    if (strikes && is("flood")) {
        for (int line = 0; line < 200000; line++) printf("line %d of the library's chatter\n", line);
        printf("last words <&]]>\033[31m\xef\xbf\xbf\xff\n");
        return 3;
    }
    int result = REAL(ncclAllReduce)(in, out, count, type, op, comm, stream);
    if (strikes && (is("wrong") || (is("sticky") && has_seen_100) || (is("flaky") && toggle()))) {
        held_work = (work_t){.data = (float *)out + 7, .run = flip};
        held_stream = stream;
        release_held_work();
    }
    return is("in_progress") && count == FAULTY_COUNT ? IN_PROGRESS : result;
}
