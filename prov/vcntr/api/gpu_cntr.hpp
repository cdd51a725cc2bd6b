// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/cntr.hpp"

namespace vcntr::api {

/// Opens an array of them, in the thread's CUDA context. `handles` can be null.
void open_gpu_counters(Domain &domain, const fi_cntr_attr *attr, fid_cntr **counters,
                       fi_vcntr_gpu_cntr *handles, size_t count, void *context);

} // namespace vcntr::api
