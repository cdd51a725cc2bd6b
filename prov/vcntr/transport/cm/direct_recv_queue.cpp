// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/direct_recv_queue.hpp"

#include <numeric>

namespace vcntr {

DirectRecvQueue::DirectRecvQueue(DeviceContext &context, Hooks hooks)
    : hooks_(std::move(hooks)), slots_(context.sizes.receives), free_(slots_.size()),
      reservation_(context.queues.data, *this, context.sizes.receives)
{
    std::iota(free_.begin(), free_.end(), 0);
}

void DirectRecvQueue::pump()
{
    while (!free_.empty() && !(returned_.empty() && waiting_.empty())) {
        util::Queue<Work> &from = returned_.empty() ? waiting_ : returned_;
        Work &receive = from.front();
        ibv_recv_wr wr{reservation_.wr_id(uint32_t{reclaims_} << kIndexBits | free_.back()),
                       nullptr, receive.sges.data(), receive.sge_count};
        if (!hooks_.post(wr))
            return;
        slots_[free_.back()] = &from.pop();
        free_.pop_back();
    }
}

Work &DirectRecvQueue::take(uint32_t slot)
{
    free_.push_back(slot);
    return *std::exchange(slots_[slot], nullptr);
}

void DirectRecvQueue::completed(const ibv_wc &wc, uint32_t cookie)
{
    if (cookie >> kIndexBits != reclaims_)
        return;
    Work &receive = take(cookie % (1U << kIndexBits));
    if (wc.status != IBV_WC_SUCCESS && hooks_.troubled)
        hooks_.troubled();
    // Any other failure is a sender's or its connection's, and the buffer serves again.
    if (wc.status == IBV_WC_SUCCESS || is_overflow(wc.status) || wc.status == IBV_WC_LOC_PROT_ERR) {
        --count_;
        hooks_.ended(receive, wc);
    } else {
        returned_.push(receive);
    }
    pump();
}

void DirectRecvQueue::reclaim()
{
    ++reclaims_;
    for (uint32_t slot = 0; slot < slots_.size(); ++slot)
        if (slots_[slot])
            returned_.push(take(slot));
}

} // namespace vcntr
