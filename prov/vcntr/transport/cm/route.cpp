// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/route.hpp"

#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {

bool Route::find()
{
    if (!handle_ && !pending())
        handle_ = connection_.iface().context().address_handles.find(connection_.address().port());
    return handle_ != nullptr;
}

void Route::postpone(const Postponed &entry)
{
    if (!pending()) {
        const auto waiter =
            std::make_shared<AddressHandles::Waiter>(std::bind_front(&Route::take, this));
        connection_.iface().context().address_handles.request(connection_.address().port(), waiter);
        waiter_ = waiter;
    }
    if (postponed_.size() < kMaxPostponed)
        postponed_.push_back(entry);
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
    for (auto &[packet, incoming] : postponed) {
        if (incoming)
            connection_.handle(packet);
        else
            connection_.iface().send(connection_, packet);
    }
} catch (const std::exception &) {
    connection_.iface().report_failure();
}

} // namespace vcntr
