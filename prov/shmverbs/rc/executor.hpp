// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/rc/direct_copy.hpp"
#include "shmverbs/rc/qp.hpp"

namespace shmverbs::rc {

/// Applies one peer's requests to this context: it checks QP, PSN and key, moves the data, and
/// counts and completes. The Responder feeds it, and sends its answers.
class Executor {
public:
    Executor(Port &port, QpTable &qps, Channel &channel)
        : port_(port), qps_(qps), channel_(channel), copier_(port, channel)
    {}

    const DirectCopier &copier() const { return copier_; }

    /// The number of a message's bytes that a packet covers.
    static uint32_t piece_of(Packet &request);

    /// Executes any packet, which is at `position` in the ring. A read's data goes to `read_data`.
    Answer execute(Packet &request, uint64_t position, std::byte *read_data);
    /// Executes a send that is one packet and fits the first SGE of the next receive, which needs
    /// none of execute()'s state. For any other packet it does nothing, and returns false.
    bool try_short_send(Packet &request);
    /// Executes and pops consecutive ShortWrites, with one check of their QP and key. It stops
    /// before one that would fail. Returns how many it has executed.
    uint32_t execute_short_writes(const BaseWrite &base, RingReader &requests);

private:
    bool expects(const Qp *qp, uint32_t psn) const;
    Answer execute_rc(Packet &request, uint64_t position, std::byte *read_data);
    void stop(Qp &qp, Answer failure);
    Answer execute_rdma(Qp &qp, Packet &request, uint64_t position, std::byte *read_data);
    Answer execute_send(Qp &qp, Packet &request, uint64_t position);
    void finish_message(Qp &qp, const Packet &request, uint32_t length);
    void execute_datagram(Packet &request);

    Port &port_;
    QpTable &qps_;
    Channel &channel_;
    DirectCopier copier_;
};

} // namespace shmverbs::rc
