// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A stand-in for libcuda.so.1, for tests on a machine with no GPU.
//
// Its device memory faults if the CPU touches it, and is exported as a memfd. Each stream is a
// thread. Freeing memory and loading a module wait for all streams. A call from a thread of vcntr's
// or shmverbs' aborts the process. STAND_IN_GPU lists what sets its GPU apart from a recent one,
// and is read at each call:
//
//   absent         cuInit() finds no device
//   no_dmabuf      it exports no memory
//   no_rdma        it has no GPUDirect RDMA, and so tells of no order of a device's writes
//   no_pcie_flag   it exports only without the flag for a PCIe mapping
//   unmappable     the CPU cannot map what it exports, and so neither can shmverbs
//   no_stream_ops  it has no 64-bit waits and writes
//   unordered      it does not order a device's writes, and aborts at a wait that does not flush
//   flushes        its waits can flush
//   capturing      every stream is being captured
//   two_gpus       there is a second GPU, and the context of each has a NULL stream
#pragma once

#include "compat/cuda_driver.h"

#include <functional>

namespace stand_in {

bool has(const char *word);
// That of the thread's current context.
CUdevice current_device();
[[noreturn]] void die(const char *why);

// Where its own threads reach `size` bytes at an address of the GPU's. Null if they do not.
void *reach(CUdeviceptr address, size_t size = 1);

// Returns once all streams are idle, and aborts if they stay busy.
void await_streams();

// Takes a launch's parameters, and returns what the stream is to run.
using Kernel = std::function<void()> (*)(void **parameters);
// Null if there is none of that name.
Kernel find_kernel(const char *name);

// Each file fills in its part of the table.
void add_memory_calls(cuda_calls &calls);
void add_stream_calls(cuda_calls &calls);

} // namespace stand_in
