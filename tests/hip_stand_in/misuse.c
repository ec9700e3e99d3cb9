/* Makes an all-reduce on device 1 with the thing that argv[1] names taken from device 0, or reads
 * device memory from the host. The exit code is the library's result. */
#include <string.h>

#include "stand_in.h"

int ncclCommInitAll(void **comms, int ranks, const int *devices);
int ncclAllReduce(void *in, void *out, size_t count, int type, int op, void *comm, stream_t *stream);

int main(int count, char **words) {
    void *buffers[2], *comms[2];
    stream_t *streams[2];
    for (int device = 0; device < 2; device++)
        if (hipSetDevice(device) || hipMalloc(&buffers[device], 256) ||
            hipStreamCreateWithFlags(&streams[device], 1) || ncclCommInitAll(&comms[device], 1, &device))
            return 99;
#define PICK(name, things) things[strcmp(words[1], name) != 0]
    void *buffer = PICK("buffer", buffers);
    if (strcmp(words[1], "host") == 0) return *(volatile char *)buffer;
    return ncclAllReduce(buffer, buffer, 1, 0, 0, PICK("communicator", comms), PICK("stream", streams));
}
