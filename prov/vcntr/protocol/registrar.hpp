// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/transfer.hpp"

namespace vcntr {

/// Registers the buffers of transfers that have no usable descriptor. It does that in chores, since
/// peers get no answer while the worker's lock is held.
class Registrar {
public:
    Registrar(const Device &device, MrCache &cache, ChoreGroup &chores, bool trusts_peers)
        : device_(device), cache_(cache), chores_(chores), trusts_peers_(trusts_peers)
    {}

    /// As Transfer::take_buffers(), for a message that its receiver is to read. No key of the
    /// application's will do for that, because it reaches too far and lasts too long.
    [[gnu::noinline]] void take_buffers_to_expose(Transfer &transfer, const Request &request);
    /// Registers the parts of `local` that lack a key, and then calls `then`, under the lock. A
    /// failure becomes the transfer's verdict. With kRemoteRead the keys are rkeys, and are cached
    /// only if the peers are trusted.
    void register_buffers(Transfer &transfer, int access, Chores::Step then);
    /// Makes the transfer's keys useless, unless it has succeeded with a trusted peer, and then
    /// calls `then`, under the lock.
    void revoke(Transfer &transfer, bool succeeded, const Chores::Step &then);

private:
    Pins &pins_of(Transfer &transfer);
    void register_now(Transfer &transfer, int access);

    const Device &device_;
    MrCache &cache_;
    ChoreGroup &chores_;
    bool trusts_peers_;
};

} // namespace vcntr
