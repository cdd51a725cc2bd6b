// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// An eager message for a receive in GPU memory. The CPU cannot copy it there, so the endpoint reads
// it from itself.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {

void Endpoint::land(Op &receive, std::span<const std::byte> body, bool answers)
{
    receive.answers = answers;
    OpPool::Draft read(nullptr, {&ops_});
    try {
        receive.register_buffers(network_.registrations, IBV_ACCESS_LOCAL_WRITE);
        read = ops_.take(Op::Kind::landing);
        read->peer = &peer(address());
        read->remote = {1, {ops_.expose(*read, body.first(receive.length))}};
    } catch (const std::exception &) {
        return landed(receive, {-report_exception(FI_LOG_MR)});
    }
    if (read->peer->lost())
        return landed(receive, {read->peer->error()});
    read->parent = &receive;
    read->length = receive.length;
    read->local = receive.local;
    start_read(*read.release());
}

void Endpoint::landed(Op &receive, Outcome outcome)
{
    if (receive.answers)
        acknowledge(*receive.peer, receive.sequence, outcome.error != 0 ? FI_EREMOTEIO : 0);
    if (outcome.error != 0)
        receive.length = 0;
    finish_receive(receive, outcome);
}

} // namespace vcntr
