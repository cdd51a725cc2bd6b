// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/registrar.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

Pins &Registrar::pins_of(Transfer &transfer)
{
    if (!transfer.pins)
        transfer.pins.reset(new Pins{chores_.ungrouped()});
    return *transfer.pins;
}

void Registrar::take_buffers_to_expose(Transfer &transfer, const Request &request)
{
    transfer.take_buffers(request, kLocalRead);
    for (size_t index = 0; index < transfer.local.count; ++index) {
        transfer.local.list[index].key = Spans::kNoKey;
        if (const Region *region = request.region(index, kLocalRead);
            region && region->memory()->dmabuf)
            pins_of(transfer).dmabufs[index] = region->memory();
    }
}

void Registrar::register_buffers(Transfer &transfer, int access, Chores::Step then)
{
    assert(!transfer.registering);
    pins_of(transfer);
    chores_.add(
        [this, &transfer, access] {
            try {
                register_now(transfer, access);
            } catch (const std::exception &) {
                transfer.pins->failure = -report_exception(FI_LOG_MR);
            }
        },
        [&transfer, then = std::move(then)] {
            transfer.registering = false;
            transfer.verdict = transfer.verdict != 0 ? transfer.verdict : transfer.pins->failure;
            then();
        });
    transfer.registering = true;
    // The memory stays pinned until the completion is seen.
    transfer.signalled = true;
}

void Registrar::register_now(Transfer &transfer, int access)
{
    const bool exposes = access & kRemoteRead;
    uint64_t left = transfer.length;
    for (size_t index = 0; index < transfer.local.count; ++index) {
        wire::Span &span = transfer.local.list[index];
        const uint64_t used = std::min(left, span.length);
        left -= used;
        if (used == 0 || span.key != Spans::kNoKey)
            continue;
        const Extent extent{span.address, span.address + used};
        Registration &mr = transfer.pins->registrations[index];
        if (const auto &dmabuf = transfer.pins->dmabufs[index])
            mr = dmabuf->register_part(device_, span.address, used, access);
        else if (!exposes)
            mr = cache_.get(extent, access);
        else if (trusts_peers_ && !transfer.on_gpu())
            mr = cache_.borrow(extent, access, transfer.pins->slips[index]);
        else
            mr = cache_.make(extent, access);
        span.key = exposes ? mr->rkey : mr->lkey;
    }
}

void Registrar::revoke(Transfer &transfer, bool succeeded, const Chores::Step &then)
{
    const auto deregister = [this, &pins = *transfer.pins, succeeded] {
        const auto registrations = std::exchange(pins.registrations, {});
        // After a failure, the receiver could yet read what the buffer has by then.
        for (size_t index = 0; succeeded && index < registrations.size(); ++index)
            if (pins.slips[index])
                cache_.keep(registrations[index], *pins.slips[index]);
    };
    try {
        return chores_.add(deregister, then);
    } catch (const std::exception &) {
        report_exception(FI_LOG_MR);
    }
    transfer.pins->registrations = {};
    then();
}

} // namespace vcntr
