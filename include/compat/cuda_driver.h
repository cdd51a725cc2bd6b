/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The part of CUDA's driver API that vcntr and its examples use, as of CUDA 12.0, and its loading.
 */
#ifndef COMPAT_CUDA_DRIVER_H
#define COMPAT_CUDA_DRIVER_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#ifndef CUDA_VERSION /* of <cuda.h> */

enum cudaError_enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_ILLEGAL_STATE = 401,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_NOT_SUPPORTED = 801,
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900
};

enum CUdevice_attribute_enum {
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES = 100,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING = 118,
    CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS = 122,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124
};

enum CUpointer_attribute_enum {
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
};

enum CUstreamCaptureStatus_enum {
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_STREAM_CAPTURE_STATUS_ACTIVE = 1
};

enum CUstreamCaptureMode_enum { CU_STREAM_CAPTURE_MODE_GLOBAL = 0 };

enum CUmemAllocationType_enum { CU_MEM_ALLOCATION_TYPE_PINNED = 1 };
enum CUmemLocationType_enum { CU_MEM_LOCATION_TYPE_DEVICE = 1 };
enum CUmemAccess_flags_enum { CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3 };
enum CUmemRangeHandleType_enum { CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1 };

enum CUdriverProcAddressQueryResult_enum {
    CU_GET_PROC_ADDRESS_SUCCESS = 0,
    CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND = 1
};

enum {
    CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE = 0,
    CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER = 100,
    CU_MEMHOSTALLOC_PORTABLE = 1,
    CU_MEMHOSTALLOC_DEVICEMAP = 2,
    CU_MEMORYTYPE_HOST = 1,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE = 1,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_WAIT_VALUE_GEQ = 0
};

struct CUmemLocation_st {
    enum CUmemLocationType_enum type;
    int id;
};

struct CUmemAllocationProp_st {
    enum CUmemAllocationType_enum type;
    unsigned requestedHandleTypes;
    struct CUmemLocation_st location;
    void *win32HandleMetaData;
    struct {
        unsigned char compressionType;
        unsigned char gpuDirectRDMACapable;
        unsigned short usage;
        unsigned char reserved[4];
    } allocFlags;
};

struct CUmemAccessDesc_st {
    struct CUmemLocation_st location;
    enum CUmemAccess_flags_enum flags;
};

typedef enum cudaError_enum CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef unsigned long long CUmemGenericAllocationHandle;
typedef struct CUctx_st *CUcontext;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUmod_st *CUmodule;
typedef struct CUstream_st *CUstream;

#endif /* CUDA_VERSION */

/* Each call's name and parameters. All return a CUresult. */
#define CUDA_CALLS(CALL)                                                                           \
    CALL(cuInit, unsigned)                                                                         \
    CALL(cuGetErrorString, CUresult, const char **)                                                \
    CALL(cuDeviceGet, CUdevice *, int)                                                             \
    CALL(cuDeviceGetCount, int *)                                                                  \
    CALL(cuDeviceGetAttribute, int *, enum CUdevice_attribute_enum, CUdevice)                      \
    CALL(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                          \
    CALL(cuDevicePrimaryCtxRelease, CUdevice)                                                      \
    CALL(cuCtxGetCurrent, CUcontext *)                                                             \
    CALL(cuCtxGetDevice, CUdevice *)                                                               \
    CALL(cuCtxPushCurrent, CUcontext)                                                              \
    CALL(cuCtxPopCurrent, CUcontext *)                                                             \
    CALL(cuMemAlloc, CUdeviceptr *, size_t)                                                        \
    CALL(cuMemFree, CUdeviceptr)                                                                   \
    CALL(cuMemAllocAsync, CUdeviceptr *, size_t, CUstream)                                         \
    CALL(cuMemFreeAsync, CUdeviceptr, CUstream)                                                    \
    CALL(cuMemAddressReserve, CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)      \
    CALL(cuMemCreate, CUmemGenericAllocationHandle *, size_t,                                      \
         const struct CUmemAllocationProp_st *, unsigned long long)                                \
    CALL(cuMemMap, CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)  \
    CALL(cuMemSetAccess, CUdeviceptr, size_t, const struct CUmemAccessDesc_st *, size_t)           \
    CALL(cuMemHostAlloc, void **, size_t, unsigned)                                                \
    CALL(cuMemFreeHost, void *)                                                                    \
    CALL(cuMemHostGetDevicePointer, CUdeviceptr *, void *, unsigned)                               \
    CALL(cuMemGetHandleForAddressRange, void *, CUdeviceptr, size_t,                               \
         enum CUmemRangeHandleType_enum, unsigned long long)                                       \
    CALL(cuMemcpy, CUdeviceptr, CUdeviceptr, size_t)                                               \
    CALL(cuPointerGetAttribute, void *, enum CUpointer_attribute_enum, CUdeviceptr)                \
    CALL(cuPointerSetAttribute, const void *, enum CUpointer_attribute_enum, CUdeviceptr)          \
    CALL(cuStreamCreate, CUstream *, unsigned)                                                     \
    CALL(cuStreamDestroy, CUstream)                                                                \
    CALL(cuStreamIsCapturing, CUstream, enum CUstreamCaptureStatus_enum *)                         \
    CALL(cuStreamQuery, CUstream)                                                                  \
    CALL(cuStreamSynchronize, CUstream)                                                            \
    CALL(cuStreamWaitValue64, CUstream, CUdeviceptr, uint64_t, unsigned)                           \
    CALL(cuStreamWriteValue32, CUstream, CUdeviceptr, uint32_t, unsigned)                          \
    CALL(cuStreamWriteValue64, CUstream, CUdeviceptr, uint64_t, unsigned)                          \
    CALL(cuStreamBeginCapture, CUstream, enum CUstreamCaptureMode_enum)                            \
    CALL(cuStreamEndCapture, CUstream, CUgraph *)                                                  \
    CALL(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                  \
    CALL(cuGraphLaunch, CUgraphExec, CUstream)                                                     \
    CALL(cuGraphDestroy, CUgraph)                                                                  \
    CALL(cuGraphExecDestroy, CUgraphExec)                                                          \
    CALL(cuModuleLoad, CUmodule *, const char *)                                                   \
    CALL(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                \
    CALL(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,   \
         unsigned, CUstream, void **, void **)

/* The type of cuGetProcAddress_v2, through which the others are found. */
typedef CUresult cuda_finder(const char *, void **, int, uint64_t,
                             enum CUdriverProcAddressQueryResult_enum *);

struct cuda_calls {
#define CUDA_MEMBER(name, ...)                                                                     \
    CUresult (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
    CUDA_CALLS(CUDA_MEMBER)
#undef CUDA_MEMBER
};

/* Fills the table and initialises the driver. Returns NULL, or why there is no GPU to use. */
static inline const char *cuda_load(struct cuda_calls *calls)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return "libcuda.so.1 cannot be loaded";

    cuda_finder *find = (cuda_finder *)dlsym(library, "cuGetProcAddress_v2");
    int missing = !find;
#define CUDA_FIND(name, ...)                                                                       \
    missing = missing || find(#name, (void **)&calls->name, 12000, 0, NULL) || !calls->name;
    CUDA_CALLS(CUDA_FIND)
#undef CUDA_FIND
    if (missing)
        return "the CUDA driver is older than 12.0";

    const CUresult result = calls->cuInit(0);
    const char *why = NULL;
    if (result == CUDA_SUCCESS)
        return NULL;
    return calls->cuGetErrorString(result, &why) == CUDA_SUCCESS ? why : "cuInit has failed";
}

#endif /* COMPAT_CUDA_DRIVER_H */
