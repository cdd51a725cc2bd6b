// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/transfer.hpp"

namespace vcntr {

/// Registers the buffers of transfers that have no usable descriptor. It does that in chores, since
/// peers get no answer while the worker's lock is held.
class Registrar {
public:
    /// Those of the domain's device, and of any nearby one.
    struct Windows {
        WindowPool &own;
        std::optional<WindowPool> &nearby;
    };

    Registrar(const Device &device, MrCache &cache, Windows windows, ChoreGroup &chores,
              bool trusts_peers)
        : device_(device), cache_(cache), windows_(windows), chores_(chores),
          trusts_peers_(trusts_peers)
    {}

    /// As Transfer::take_buffers(), for a message that its receiver is to read. No key of the
    /// application's will do for that, because it reaches too far and lasts too long. If it is to
    /// be registered `at_once`, its descriptors' regions can have windows.
    [[gnu::noinline]] void take_buffers_to_expose(Transfer &transfer, const Request &request,
                                                  bool at_once);
    /// Registers the parts of `local` that lack a key, and then calls `then`, under the lock. A
    /// failure becomes the transfer's verdict. With kRemoteRead the keys are rkeys: of windows if
    /// possible, or of registrations that are cached only if the peers are trusted.
    void register_buffers(Transfer &transfer, int access, Chores::Step then);
    /// Makes the transfer's keys useless, unless it has succeeded with a trusted peer, and then
    /// calls `then`, under the lock.
    void revoke(Transfer &transfer, bool succeeded, const Chores::Step &then);

private:
    Pins &pins_of(Transfer &transfer);
    WindowPool &windows_for(const Transfer &transfer) const;
    void register_now(Transfer &transfer, int access);
    uint32_t expose(Transfer &transfer, size_t index, Extent extent);
    Registration bindable(Extent extent);

    const Device &device_;
    MrCache &cache_;
    Windows windows_;
    ChoreGroup &chores_;
    bool trusts_peers_;
};

} // namespace vcntr
