// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/key_table.hpp"
#include "vcntr/protocol/completion_writer.hpp"
#include "vcntr/protocol/control_sender.hpp"
#include "vcntr/protocol/endpoint_groups.hpp"
#include "vcntr/protocol/group_pool.hpp"
#include "vcntr/protocol/status_sender.hpp"
#include "vcntr/rma/signal_table.hpp"

namespace vcntr {

/// What the host does for peers' RMA, all of whose data the device moves: it counts what initiators
/// tell it of, reports CQ data, takes signals, and answers queries about keys.
class RmaTarget {
public:
    RmaTarget(const KeyTable &keys, EndpointGroups &groups, GroupPool &pool, ControlSender &control,
              StatusSender &status, CompletionWriter &writer)
        : keys_(keys), groups_(groups), pool_(pool), control_(control), status_(status),
          writer_(writer)
    {}

    /// `notifications` are the bytes that follow the status in its message.
    void take_status(Peer &peer, const wire::Status &status, Bytes notifications);
    /// A write with immediate data has landed.
    void take_write(Peer *peer, uint32_t immediate, uint32_t length);
    static void note_loss(Peer &peer);
    void serve_key_query(Peer &peer, uint64_t key, uint32_t query);
    /// A peer's operation with CQ data has taken effect. `flags` say what it was.
    void report_data(Peer *peer, uint64_t flags, uint32_t data, uint64_t length);

    SignalTable signals;

private:
    [[gnu::noinline]] void grant_announcements(Peer &peer);

    const KeyTable &keys_;
    EndpointGroups &groups_;
    GroupPool &pool_;
    ControlSender &control_;
    StatusSender &status_;
    CompletionWriter &writer_;
};

} // namespace vcntr
