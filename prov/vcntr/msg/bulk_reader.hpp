// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/rx_request.hpp"
#include "vcntr/protocol/registrar.hpp"

namespace vcntr {

/// Fills a receive by RDMA reads that no device counts.
class BulkReader final : Work::Handler {
public:
    using Done = std::function<void(RxRequest &, Outcome)>;

    BulkReader(const Caps &caps, Registrar &registrar, Done done)
        : caps_(caps), registrar_(registrar), done_(std::move(done))
    {}

    /// Reads `remote`, which is in that peer's memory, into `local`.
    void read(RxRequest &rx, Peer &from);

private:
    void completed(Work &work, Outcome outcome) override;

    const Caps &caps_;
    Registrar &registrar_;
    Done done_;
};

} // namespace vcntr
