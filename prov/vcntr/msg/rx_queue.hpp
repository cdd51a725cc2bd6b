// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/rx_request.hpp"
#include "vcntr/protocol/completion_writer.hpp"
#include "vcntr/protocol/control_sender.hpp"
#include "vcntr/protocol/counter_choice.hpp"

namespace vcntr {

/// Owns an RxContext's requests, and reports each when it is finished.
class RxQueue {
public:
    using Draft = util::ObjectPool<RxRequest>::Owned;

    RxQueue(CounterChoice &choice, ControlSender &control, CompletionWriter &writer)
        : choice_(choice), control_(control), writer_(writer)
    {}

    size_t size() const { return requests_.size(); }
    void shrink() { requests_.shrink(); }
    /// Gets the memory that handling a message takes, so that it is done wholly or not at all.
    void make_room();

    Draft draft(const Request &request);
    /// As Context::reject().
    void reject(const Request &request, int error);
    /// Answers its sender if that is due, reports it and frees it.
    void finish(RxRequest &rx, Outcome outcome);
    /// Writes its CQ entry, and then counts it unless it has no group.
    void report(RxRequest &rx, Outcome outcome);
    void free(RxRequest &rx) { requests_.destroy(rx); }

private:
    [[gnu::noinline]] void report_failure(RxRequest &rx, Outcome outcome);

    CounterChoice &choice_;
    ControlSender &control_;
    CompletionWriter &writer_;
    util::ObjectPool<RxRequest> requests_;
};

} // namespace vcntr
