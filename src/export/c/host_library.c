//: ncclResult_t ncclComm_t ncclRedOp_t ncclDataType_t
typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t;
typedef void *ncclComm_t, *ncclWindow_t, *hostStream_t;
typedef struct { char internal[128]; } ncclUniqueId;
enum { ncclSystemError = 2, ncclRemoteError = 6, ncclInProgress };
//: ncclInt8 ncclUint8 ncclInt32 ncclUint32 ncclInt64 ncclUint64 ncclFloat16 ncclFloat32 ncclFloat64 ncclBfloat16 ncclFloat8e4m3 ncclFloat8e5m2
enum { ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64, ncclFloat16, ncclFloat32, ncclFloat64,
       ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2 };
//: ncclSum ncclProd ncclMax ncclMin ncclAvg
enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg };
//: ncclScalarDevice ncclScalarHostImmediate
enum { ncclScalarDevice, ncclScalarHostImmediate };
//: NCCL_WIN_COLL_SYMMETRIC NCCL_SHRINK_ABORT NCCL_SUSPEND_MEM ncclStatGpuMemSuspended
enum { NCCL_WIN_COLL_SYMMETRIC = 1, NCCL_SHRINK_ABORT = 1, NCCL_SUSPEND_MEM = 1, ncclStatGpuMemSuspended = 1 };
//: hostGraphExec_t
typedef struct graph *hostGraphExec_t;
//: ncclWaitSignalDesc_t
typedef struct { int opCnt, peer, sigIdx, ctx; } ncclWaitSignalDesc_t;
//: ncclConfig_t
typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare, trafficClass;
  const char *commName;
  int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched, graphUsageMode,
      numRmaCtx, maxP2pPeers, graphStreamOrdering;
} ncclConfig_t;
//: NCCL_CONFIG_INITIALIZER
#define UNSET (-0x7fffffff - 1)
#define NCCL_CONFIG_INITIALIZER {sizeof(ncclConfig_t), 0xcafebeef, 23007, UNSET, UNSET, UNSET, UNSET, NULL, UNSET, \
  UNSET, NULL, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET}
