// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "vcntr/verbs/device.hpp"

namespace vcntr {

/// A domain's share of an EFA's address handles.
///
/// The device does not say whether its limit is for each domain or for all of a host's. So a domain
/// may use all, until one is refused a handle below that limit. From then on they take equal
/// shares, or the first to come could keep the others out for good.
///
/// They learn of that, and of their number, by the names of abstract sockets. Nothing is sent to
/// those, and they go with their processes.
class HandleShare {
public:
    explicit HandleShare(const Device &device);

    /// The device has refused a handle while this domain had no more than so many.
    void note_refusal(size_t held);
    /// Whether the domains take equal shares.
    bool is_shared() const { return is_taken(kRefusal); }
    /// While they do, this makes a system call for each domain that there can be.
    size_t size() const;

private:
    /// The name of that number is taken after a refusal, and each higher one stands for a domain.
    static constexpr uint32_t kRefusal = 0;

    bool take(const util::Fd &socket, uint32_t number) const;
    bool is_taken(uint32_t number) const;

    const ibv_device_attr &limits_;
    util::Fd own_;
    util::Fd refusal_;
};

} // namespace vcntr
