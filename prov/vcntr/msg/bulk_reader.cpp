// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/bulk_reader.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

void BulkReader::read(RxRequest &rx, Peer &from)
{
    assert(rx.length > 0 && rx.offset == 0);
    rx.read_from = refer_to(&from);
    rx.handler = this;
    rx.opcode = Work::Opcode::read;
    rx.replayable = rx.signalled = true;
    try {
        if (rx.lacks_keys())
            return registrar_.register_buffers(rx, kLocalWrite,
                                               [&rx] { rx.complete({rx.verdict}); });
    } catch (const std::exception &) {
        rx.verdict = -report_exception(FI_LOG_EP_DATA);
    }
    rx.complete({rx.verdict});
}

/// Posts the next pieces, after the registration or after those before them.
void BulkReader::completed(Work &work, Outcome outcome)
{
    auto &rx = static_cast<RxRequest &>(work);
    Connection &connection = rx.read_from->connection();
    if (outcome.error != 0 || rx.offset == rx.length)
        return done_(rx, outcome);
    if (connection.error() != 0)
        return done_(rx, {connection.error()});
    Lane *lane = nullptr;
    try {
        lane = &connection.lane(LaneKind::rendezvous);
        rx.next_piece(rx.local.all(), connection.max_rdma(), caps_.sges);
        if (rx.offset < rx.length && !rx.pieces)
            rx.pieces = std::make_unique<Pieces>([&rx](Outcome of_all) { rx.complete(of_all); });
    } catch (const std::exception &) {
        return done_(rx, {-report_exception(FI_LOG_EP_DATA)});
    }
    if (!rx.pieces)
        return lane->post(rx);
    for (rx.pieces->add(rx); rx.offset < rx.length && !rx.pieces->full(); rx.pieces->add(rx))
        rx.next_piece(rx.local.all(), connection.max_rdma(), caps_.sges);
    rx.pieces->post(*lane);
}

} // namespace vcntr
