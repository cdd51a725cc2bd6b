// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/completion_writer.hpp"
#include "vcntr/protocol/control_sender.hpp"
#include "vcntr/protocol/endpoint_groups.hpp"
#include "vcntr/protocol/group_pool.hpp"

namespace vcntr {

/// What the host does for peers' RMA, all of whose data the device moves: it counts what initiators
/// tell it of, reports CQ data, and says who counts the writes with a key.
class RmaTarget {
public:
    RmaTarget(EndpointGroups &groups, GroupPool &pool, ControlSender &control,
              CompletionWriter &writer)
        : groups_(groups), pool_(pool), control_(control), writer_(writer)
    {}

    /// `notifications` are the bytes that follow the status in its message.
    void take_status(Peer &peer, const wire::Status &status, Bytes notifications);
    void serve_key_query(Peer &peer, uint64_t key);
    /// A peer's operation with CQ data has taken effect. `flags` say what it was.
    void report_data(Peer *peer, uint64_t flags, uint32_t data, uint64_t length);

private:
    EndpointGroups &groups_;
    GroupPool &pool_;
    ControlSender &control_;
    CompletionWriter &writer_;
};

} // namespace vcntr
