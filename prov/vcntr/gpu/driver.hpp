// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The CUDA driver, which is loaded on first use.
//
// A CUDA call can wait for a stream that waits for the provider. So nothing in this folder may be
// called from a thread of the provider's, or under a worker's lock.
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

/// Null if the thread has none.
CUcontext current_context();

/// Makes a context current for a while.
class InContext {
public:
    explicit InContext(CUcontext context);
    /// The thread's own, or else the primary one of the device with that number.
    explicit InContext(int ordinal);
    InContext(const InContext &) = delete;
    InContext &operator=(const InContext &) = delete;
    ~InContext();

private:
    bool pushed_ = false;
    std::optional<CUdevice> retained_;
};

} // namespace vcntr::gpu
