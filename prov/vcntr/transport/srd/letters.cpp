// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/srd/letters.hpp"

#include <cstring>

namespace vcntr {

void Letters::send(SrdQp &qp, CmConnection &connection, const Handshake &packet)
{
    // A letter goes again until the peer has a receive, so a repeat adds nothing.
    const auto is_same = [&](const Letter &letter) {
        return letter.to == &connection &&
               std::memcmp(reinterpret_cast<const void *>(letter.sges[0].addr), &packet,
                           sizeof(packet)) == 0;
    };
    const bool has_any = std::ranges::count(letters_, &connection, &Letter::to) > 0;
    connection.handshake_unsent = !has_any;
    // Peers that take nothing must not use up the letters. Once a quarter is in use, each gets one.
    const size_t left = unused();
    const bool scarce = left < letters_.size() - letters_.size() / 4;
    if (left == 0 || (has_any && scarce && packet.type != Handshake::Type::goodbye) ||
        std::ranges::any_of(letters_, is_same))
        return;

    const auto letter = std::ranges::find(letters_, AddressHandle(), &Letter::handle);
    const Buffer buffer = buffers_[letter - letters_.begin()];
    std::memcpy(buffer.data, &packet, sizeof(packet));
    letter->sge_count = 1;
    letter->sges[0] = buffer.sge(sizeof(packet));
    const Address &to = connection.address();
    letter->destination = {connection.address_handle().get(), to.qpn, to.qkey};
    if (qp.post(*this, *letter, letter->destination)) {
        letter->handle = connection.address_handle();
        letter->to = &connection;
        connection.handshake_unsent = false;
    }
}

void Letters::forget(const CmConnection &connection)
{
    for (Letter &letter : letters_)
        if (letter.to == &connection)
            letter.to = nullptr;
}

/// One that has failed is as good as lost, but tells what the peer's device has said.
void Letters::completed(Work &work, const ibv_wc &wc, uint32_t /*tag*/)
{
    auto &letter = static_cast<Letter &>(work);
    if (letter.to)
        letter.to->last_handshake = {0, wc.status, wc.vendor_err};
    if (wc.status != IBV_WC_RNR_RETRY_EXC_ERR) {
        letter = {};
        return;
    }
    letter.refused = true;
    letter.back_off.refused(letter);
    timer_.fire_now();
}

void Letters::tick(SrdQp &qp)
{
    for (Letter &letter : letters_) {
        if (!letter.refused || letter.back_off.holds(timer_))
            continue;
        letter.refused = false;
        if (!qp.post(*this, letter, letter.destination))
            letter = {};
    }
}

} // namespace vcntr
