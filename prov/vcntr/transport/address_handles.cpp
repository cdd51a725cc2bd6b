// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/address_handles.hpp"

namespace vcntr {

AddressHandles::~AddressHandles()
{
    const util::Guard guard(worker_.lock());
    requests_.clear();
}

AddressHandle AddressHandles::find(const PortAddress &to) const
{
    const auto found = handles_.find(key_of(to));
    return found != handles_.end() ? found->second.lock() : nullptr;
}

void AddressHandles::request(const PortAddress &to, std::weak_ptr<Waiter> waiter)
{
    const Key key = key_of(to);
    Request &request = requests_[key];
    request.waiters.push_back(std::move(waiter));
    if (request.job.running())
        return;
    Chores &chores = worker_.chores();
    request.job.start(
        chores,
        [&device = device_, &chores, to, service = service_] {
            return chores.share(device.create_ah(to, service));
        },
        [this, key](const Job::Result &result) { made(key, result); });
}

void AddressHandles::made(const Key &key, Job::Result result)
{
    const auto request = requests_.extract(key);
    try {
        const auto forget = [this, key, kept = result.made](ibv_ah *) { handles_.erase(key); };
        const AddressHandle handle(result.get<ibv_ah>().get(), forget);
        handles_.emplace(key, handle);
        result.made = handle;
    } catch (const std::exception &) {
        result.failure = std::current_exception();
    }
    for (const std::weak_ptr<Waiter> &entry : request.mapped().waiters)
        if (const std::shared_ptr<Waiter> waiter = entry.lock())
            (*waiter)(result);
}

} // namespace vcntr
