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
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_NOT_SUPPORTED = 801
};

enum CUdevice_attribute_enum {
    CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES = 98,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED = 116,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING = 118,
    CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS = 122,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124
};

enum CUpointer_attribute_enum {
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6
};

enum CUstreamCaptureStatus_enum {
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_STREAM_CAPTURE_STATUS_ACTIVE = 1
};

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
    CU_STREAM_WAIT_VALUE_GEQ = 0,
    CU_STREAM_WAIT_VALUE_FLUSH = 1 << 30
};

typedef enum cudaError_enum CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUfunc_st *CUfunction;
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
    CALL(cuMemHostAlloc, void **, size_t, unsigned)                                                \
    CALL(cuMemFreeHost, void *)                                                                    \
    CALL(cuMemHostGetDevicePointer, CUdeviceptr *, void *, unsigned)                               \
    CALL(cuMemGetAddressRange, CUdeviceptr *, size_t *, CUdeviceptr)                               \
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
    CALL(cuStreamWriteValue64, CUstream, CUdeviceptr, uint64_t, unsigned)                          \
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
