// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The CUDA driver, which is loaded on first use.
//
// A CUDA call can wait for a stream that waits for the provider. So nothing in this folder may be
// called from the progress thread, or under a worker's lock.
#pragma once

#include "compat/cuda_driver.h"

#include <optional>

namespace vcntr::gpu {

/// Static text, or null if there is a GPU to use.
const char *why_absent();
/// Throws if there is none.
const cuda_calls &driver();
/// Throws unless it is a success. `action` follows "cannot".
void check(CUresult result, const char *action);
/// Of the current context's device. 0 if the driver does not know it.
int attribute(CUdevice_attribute_enum name);

/// Whether a stream or a kernel of that device can see a word before the data that a NIC has
/// written earlier.
bool needs_flush();
/// Throws unless its streams can wait for words and write them.
void require_stream_operations();

/// Null if the thread has none.
CUcontext current_context();

/// Keeps the primary context of the GPU with that number.
class PrimaryContext {
public:
    explicit PrimaryContext(int ordinal);
    PrimaryContext(const PrimaryContext &) = delete;
    PrimaryContext &operator=(const PrimaryContext &) = delete;
    ~PrimaryContext();

    CUcontext get() const { return context_; }

private:
    CUdevice device_;
    CUcontext context_ = nullptr;
};

/// Makes a context current for a while.
class InContext {
public:
    explicit InContext(CUcontext context);
    /// One of the GPU with that number: the thread's own, or else the primary one.
    explicit InContext(int ordinal);
    InContext(const InContext &) = delete;
    InContext &operator=(const InContext &) = delete;
    ~InContext();

private:
    std::optional<PrimaryContext> primary_;
    bool pushed_ = false;
};

} // namespace vcntr::gpu
