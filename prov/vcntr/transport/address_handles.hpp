// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/worker.hpp"
#include "vcntr/transport/handle_share.hpp"

#include <bit>
#include <map>

namespace vcntr {

/// Only under the lock may it be dropped.
using AddressHandle = std::shared_ptr<ibv_ah>;

/// A domain's address handles. EFA has few, so all who talk to one port of one device share one.
/// Some EFAs allow no second one, so a new one waits until the old one has been destroyed.
class AddressHandles {
public:
    /// It is given the handle, or why there is none.
    using Waiter = std::function<void(const Job::Result &)>;

    /// `share` is told of refusals, unless it is null.
    AddressHandles(const Device &device, Worker &worker, Service service, HandleShare *share)
        : device_(device), worker_(worker), service_(service), share_(share),
          timer_(worker.timers(), [this](util::Time) { tick(); })
    {}
    AddressHandles(const AddressHandles &) = delete;
    AddressHandles &operator=(const AddressHandles &) = delete;
    ~AddressHandles();

    /// Null if there is none.
    AddressHandle find(const PortAddress &to) const;
    /// Has one made in the background, since on RoCE that blocks for a second if the host is down.
    void request(const PortAddress &to, std::weak_ptr<Waiter> waiter);

private:
    using Key = std::pair<std::array<uint8_t, sizeof(ibv_gid)>, uint16_t>;
    struct Entry {
        std::weak_ptr<ibv_ah> handle;
        std::weak_ptr<const void> exists; ///< until the device has destroyed it
    };
    struct Request {
        PortAddress to;
        Job job;
        std::weak_ptr<const void> exists;
        size_t others = 0; ///< the most that the domain has had beside it, when the job began
        std::vector<std::weak_ptr<Waiter>> waiters;
    };

    static Key key_of(const PortAddress &to)
    {
        return {std::bit_cast<Key::first_type>(to.gid), to.lid};
    }
    void start(const Key &key, Request &request);
    void tick();
    void made(const Key &key, Job::Result result);

    const Device &device_;
    Worker &worker_;
    Service service_;
    HandleShare *share_;
    std::map<Key, Entry> handles_;
    std::map<Key, Request> requests_;
    Timer timer_;
};

} // namespace vcntr
