//: QUIT
/* A rank adds 64 to its exit code, which tells it from an exit within the library. */
#define QUIT(code, format, ...) (fprintf(stderr, format "\n", ##__VA_ARGS__), fflush(stdout), _exit(64 + (code)))
//: CALL
#define CALL(is_fine, ...) do { ncclResult_t result = __VA_ARGS__; \
  if (!(is_fine)) QUIT(1, "line %d: %s: %s", __LINE__, #__VA_ARGS__, ncclGetErrorString(result)); } while (0)
//: NCCL
#define NCCL(...) CALL(!result || (!BLOCKING && result == ncclInProgress), __VA_ARGS__)
//: LOST
/* A peer stays away, and the library may say so. */
#define LOST(...) CALL(!result || result == ncclInProgress || result == ncclSystemError || result == ncclRemoteError, __VA_ARGS__)
//: SETTLE
#define SETTLE(CHECK, comm) for (ncclResult_t state = ncclInProgress; state == ncclInProgress; usleep(50)) \
  CHECK(ncclCommGetAsyncError(comm, &state) ?: state == ncclInProgress ? 0 : state)
//: check_place
static void check_place(ncclComm_t comm, int rank, int ranks) {
  int own = -1, count = 0;
  if (comm) NCCL(ncclCommUserRank(comm, &own));
  if (comm) NCCL(ncclCommCount(comm, &count));
  if (own != rank || count != ranks) QUIT(1, "a communicator says rank %d of %d, expected %d of %d", own, count, rank, ranks);
}
//: check_suspended
static void check_suspended(ncclComm_t comm, uint64_t expected) {
  uint64_t answer = 0;
  NCCL(ncclCommMemStats(comm, ncclStatGpuMemSuspended, &answer));
  if (!answer != !expected) QUIT(1, "ncclCommMemStats gives %d for whether it is suspended", !!answer);
}
