// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/route.hpp"

#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {

bool Route::find()
{
    if (!handle_ && !pending())
        handle_ = connection_.iface().context().address_handles.find(connection_.way().port());
    return handle_ != nullptr;
}

void Route::postpone(const Postponed &entry)
{
    if (!pending()) {
        const auto waiter =
            std::make_shared<AddressHandles::Waiter>(std::bind_front(&Route::take, this));
        connection_.iface().context().address_handles.request(connection_.way().port(), waiter);
        waiter_ = waiter;
    }
    hold(entry);
}

void Route::hold(const Postponed &entry)
{
    const auto is_same = [&](const Postponed &other) {
        return other.incoming == entry.incoming &&
               std::memcmp(&other.packet, &entry.packet, sizeof(entry.packet)) == 0;
    };
    if (postponed_.size() < kMaxPostponed && std::ranges::none_of(postponed_, is_same))
        postponed_.push_back(entry);
}

void Route::resume()
{
    if (pending())
        return;
    for (auto &[packet, incoming] : std::exchange(postponed_, {})) {
        if (incoming)
            connection_.handle(packet);
        else
            connection_.send(packet);
    }
}

void Route::take(const Job::Result &result) noexcept
try {
    waiter_.reset();
    std::vector<Postponed> postponed = std::exchange(postponed_, {});
    if (connection_.ended())
        connection_.timer().fire_now(); // to give the handle back
    if (result.failure)
        connection_.lanes().for_each([](CmLane &lane) { lane.deny(); });
    handle_ = result.get<ibv_ah>();
    postponed_ = std::move(postponed);
    resume();
} catch (const std::exception &) {
    connection_.iface().report_failure();
}

} // namespace vcntr
