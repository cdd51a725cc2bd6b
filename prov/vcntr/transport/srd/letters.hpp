// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/connection.hpp"
#include "vcntr/transport/srd/back_off.hpp"
#include "vcntr/transport/srd/qp.hpp"

namespace vcntr {

/// The handshakes that are on their way from an SRD iface. One that finds no receive is posted
/// again for as long as the iface is open, since nobody repeats a goodbye.
class Letters final : SrdQp::Sender {
public:
    /// The slab has a buffer for each. Its owner calls tick() when the timer fires.
    Letters(size_t count, const Slab &buffers, Timer &timer)
        : letters_(count), buffers_(buffers), timer_(timer)
    {}

    /// It can lose the packet.
    void send(SrdQp &qp, CmConnection &connection, const Handshake &packet);
    /// The connection is about to be destroyed. Its letters go on.
    void forget(const CmConnection &connection);
    bool all_gone() const { return unused() == letters_.size(); }
    void tick(SrdQp &qp);

private:
    /// It is unused if it has no handle.
    struct Letter : Work {
        AddressHandle handle;
        CmConnection *to = nullptr; ///< null once that is destroyed
        SrdQp::Destination destination{};
        bool refused = false; ///< it is not posted, and is to be again
        BackOff back_off;
    };

    size_t unused() const { return std::ranges::count(letters_, AddressHandle(), &Letter::handle); }
    void completed(Work &work, const ibv_wc &wc, uint32_t tag) override;

    std::vector<Letter> letters_;
    const Slab &buffers_;
    Timer &timer_;
};

} // namespace vcntr
