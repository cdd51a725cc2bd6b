// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/address_handles.hpp"

namespace vcntr {

AddressHandles::~AddressHandles()
{
    const util::Guard guard(worker_.lock());
    requests_.clear();
    timer_.disarm();
}

AddressHandle AddressHandles::find(const PortAddress &to) const
{
    const auto found = handles_.find(key_of(to));
    return found != handles_.end() ? found->second.handle.lock() : nullptr;
}

void AddressHandles::request(const PortAddress &to, std::weak_ptr<Waiter> waiter)
{
    const Key key = key_of(to);
    Request &request = requests_[key];
    request.to = to;
    request.waiters.push_back(std::move(waiter));
    start(key, request);
}

void AddressHandles::start(const Key &key, Request &request)
{
    constexpr std::chrono::milliseconds kLookEvery{1};
    if (request.job.running())
        return;
    if (const auto old = handles_.find(key); old != handles_.end() && !old->second.exists.expired())
        return timer_.fire_by(util::Clock::now() + kLookEvery);
    Chores &chores = worker_.chores();
    auto token = std::make_shared<bool>();
    request.exists = token;
    request.others = handles_.size() + requests_.size() - 1;
    request.job.start(
        chores,
        [&device = device_, &chores, to = request.to, service = service_, token]() mutable {
            return chores.share(device.create_ah(to, service), std::move(token));
        },
        [this, key](const Job::Result &result) { made(key, result); });
}

void AddressHandles::tick()
{
    std::erase_if(handles_, [this](const auto &entry) {
        const bool is_gone = entry.second.exists.expired();
        if (!is_gone && entry.second.handle.expired())
            timer_.fire_at_tick();
        return is_gone;
    });
    for (auto &[key, request] : requests_)
        start(key, request);
}

void AddressHandles::made(const Key &key, Job::Result result)
{
    const auto request = requests_.extract(key);
    try {
        const auto forget = [this, kept = result.made](ibv_ah *) mutable {
            kept.reset();
            timer_.fire_at_tick();
        };
        const AddressHandle handle(result.get<ibv_ah>().get(), forget);
        handles_[key] = {handle, request.mapped().exists};
        result.made = handle;
    } catch (const Error &error) {
        if (share_ && error.code().value == FI_ENOMEM)
            share_->note_refusal(
                std::max(request.mapped().others, handles_.size() + requests_.size()));
        result.failure = std::current_exception();
    } catch (const std::exception &) {
        result.failure = std::current_exception();
    }
    for (const std::weak_ptr<Waiter> &entry : request.mapped().waiters)
        if (const std::shared_ptr<Waiter> waiter = entry.lock())
            (*waiter)(result);
}

} // namespace vcntr
