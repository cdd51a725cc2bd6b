// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A stand-in for libcuda.so.1, for tests on a machine with no GPU.
//
// It has two GPUs, each with a context and a NULL stream. Their memory faults if the CPU touches
// it, and the CPU cannot map it as a dmabuf: shmverbs reaches that by a hook. Each stream is a
// thread. Freeing memory and loading a module wait for all streams. A call from the progress thread
// of vcntr or of shmverbs aborts the process. STAND_IN_GPU lists what sets its GPUs apart from an
// H100, and is read at each call:
//
//   absent         cuInit() finds no device
//   no_dmabuf      they export no memory
//   no_pcie_flag   they export only without the flag for a PCIe mapping
//   exports_pools  they export memory from cuMemAllocAsync() too
//   cpu_maps       the CPU can map what they export from the start of an allocation
//   no_hook        shmverbs cannot reach what they export, as with a real GPU
//   no_stream_ops  they have no waits and writes
//   unordered      they do not order a device's writes
//   coherent       they share the CPU's page tables, as GH200 does
#pragma once

#include "compat/cuda_driver.h"

#include <functional>

namespace stand_in {

bool has(const char *word);
// That of the thread's current context.
CUdevice current_device();
[[noreturn]] void die(const char *why);

// Where a stream of that GPU reaches `size` bytes at an address. Null if it does not.
void *reach(CUdevice device, CUdeviceptr address, size_t size = 1);
// The same for the GPU whose stream the thread is, and it aborts if not. Null stays null.
void *reach_in_kernel(const volatile void *address);
// Of a stream's thread.
extern thread_local CUdevice running_on;

// Returns once all streams are idle, and aborts if they stay busy. Fails during a capture.
CUresult await_streams();
bool any_capture();

// Takes a launch's parameters, and returns what the stream is to run.
using Kernel = std::function<void()> (*)(void **parameters);
// Null if there is none of that name.
Kernel find_kernel(const char *name);

// Each file fills in its part of the table.
void add_memory_calls(cuda_calls &calls);
void add_stream_calls(cuda_calls &calls);

} // namespace stand_in
