//: GPU
#define GPU(...) do { $Error_t error = __VA_ARGS__; \
  if (error) QUIT(error == $ErrorMemoryAllocation ? 2 : 1, "%s: %s", #__VA_ARGS__, $GetErrorString(error)); } while (0)
//: gpus
static int gpus;
//: use_gpu
static void use_gpu(int r) { GPU($SetDevice(r / RANKS_PER_GPU % gpus)); }
//: use_other_gpu
static void use_other_gpu(int r) { GPU($SetDevice(r / RANKS_PER_GPU % gpus ? 0 : 1)); }
//: is_shared
static int is_shared(void) { return gpus < RANKS || RANKS_PER_GPU > 1; }
//: EACH_RANK
#define EACH_RANK for (int r = 0; r < RANKS && (use_gpu(r), 1); r++)
//: OWN_RANKS
/* Threads on one GPU would block each other in its queues, so there the first launches for all. */
#define OWN_RANKS for (int own = r, r = own, end = !is_shared() ? r + 1 : r ? r : RANKS; use_gpu(r < end ? r : own), r < end; r++)
//: VISIBLE COPY
#define VISIBLE(b, i) (staging[r] + GUARD + (i) * buffers[b].width)
#define COPY(TARGET, SOURCE, b, from, to) GPU($MemcpyAsync(TARGET(b, from), SOURCE(b, from), \
  (to - (from)) * buffers[b].width, $MemcpyDefault, stream0[r])); wait_for(stream0[r])
//: wait_for
static void wait_for($Stream_t stream) { GPU($StreamSynchronize(stream)); }
//: follow
static void follow($Stream_t stream, $Stream_t leader) {
  $Event_t event;
  GPU($EventCreateWithFlags(&event, $EventDisableTiming));
  GPU($EventRecord(event, leader));
  GPU($StreamWaitEvent(stream, event, 0));
}
//: delay
static void pause_for(void *microseconds) { usleep((uintptr_t)microseconds); }
static void delay($Stream_t stream, uintptr_t microseconds) { GPU($LaunchHostFunc(stream, pause_for, (void *)microseconds)); }
//: end_capture
static $GraphExec_t end_capture($Stream_t stream) {
  $Graph_t graph;
  $GraphExec_t executable;
  GPU($StreamEndCapture(stream, &graph));
  GPU($GraphInstantiateWithFlags(&executable, graph, 0));
  GPU($GraphDestroy(graph));
  GPU($GraphUpload(executable, stream));
  return wait_for(stream), executable;
}
//: share_gpus
/* Where ranks have to share a GPU, all their kernels must fit on it at once. */
static void share_gpus(int r) {
  int version, units, crowd = (RANKS + gpus - 1) / gpus;
  const char *allowed = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
  char text[32];
  NCCL(ncclGetVersion(&version));
  if (version >= 23003 && !(allowed && *allowed == '0')) {
    GPU($DeviceGetAttribute(&units, UNITS_ATTRIBUTE, 0));
    units /= 2 * (crowd > RANKS_PER_GPU ? crowd : RANKS_PER_GPU);
    sprintf(text, "%d", units < 1 ? 1 : units > 8 ? 8 : units);
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0), setenv("NCCL_MAX_CTAS", text, 0);
  } else if (PROCESSES == RANKS) {
    sprintf(text, "cclcheck-rank-%d", r);
    setenv("NCCL_HOSTID", text, 0);
  } else QUIT(2, "%d ranks need a GPU each: this library shares one only across processes", RANKS);
  setenv("NCCL_NVLS_ENABLE", "0", 0), setenv("NCCL_IB_DISABLE", "1", 0);
}
