// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Choosing the lane on which the right device counters count a request.
#pragma once

#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// Posts the request, or its last piece. If its peer is lost, it completes with that error.
void post_on_lane(TxRequest &tx, Worker &worker);

} // namespace vcntr
