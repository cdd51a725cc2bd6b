// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The deferred work queue of fi_trigger(3): a domain's control commands.
#pragma once

#include "vcntr/api/domain.hpp"

namespace vcntr::api {

int queue_work(Domain &domain, fi_deferred_work &work);
int cancel_work(Domain &domain, const fi_deferred_work &work);
/// The argument is null for all work, or else a counter or any work that waits for it.
int flush_work(Domain &domain, void *argument);

} // namespace vcntr::api
