// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/registrar.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/protocol/peer.hpp"

namespace vcntr {

Pins &Registrar::pins_of(Transfer &transfer)
{
    if (!transfer.pins)
        transfer.pins.reset(new Pins{chores_.ungrouped()});
    return *transfer.pins;
}

WindowPool &Registrar::windows_for(const Transfer &transfer) const
{
    return transfer.peer->nearby() ? *windows_.nearby : windows_.own;
}

void Registrar::take_buffers_to_expose(Transfer &transfer, const Request &request, bool at_once)
{
    transfer.take_buffers(request, kLocalRead);
    for (size_t index = 0; index < transfer.local.count; ++index) {
        transfer.local.list[index].key = Spans::kNoKey;
        const Region *region = request.region(index, kLocalRead);
        if (!region)
            continue;
        if (region->memory()->dmabuf)
            pins_of(transfer).dmabufs[index] = region->memory();
        else if (at_once && request.region(index, kWindowBind))
            pins_of(transfer).registrations[index] = region->registration();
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
        if (const auto &dmabuf = transfer.pins->dmabufs[index]) {
            mr = dmabuf->register_part(device_, span.address, used, access);
            span.key = exposes ? mr->rkey : mr->lkey;
        } else if (exposes) {
            span.key = expose(transfer, index, extent);
        } else {
            mr = cache_.get(extent, access);
            span.key = mr->lkey;
        }
    }
}

/// Returns a key that reads that buffer of the transfer's.
uint32_t Registrar::expose(Transfer &transfer, size_t index, Extent extent)
{
    Registration &mr = transfer.pins->registrations[index];
    if (trusts_peers_ && !transfer.on_gpu()) {
        mr = cache_.borrow(extent, kRemoteRead, transfer.pins->slips[index]);
        return mr->rkey;
    }
    if (WindowPool &pool = windows_for(transfer); !transfer.on_gpu() && pool.usable()) {
        WindowPool::Window &window = transfer.pins->windows[index];
        mr = mr ? mr : bindable(extent);
        window = mr ? pool.bind(mr, extent) : WindowPool::Window();
        if (window)
            return window.handle->rkey;
    }
    mr = cache_.make(extent, kRemoteRead);
    return mr->rkey;
}

/// Null if none is to be had.
Registration Registrar::bindable(Extent extent)
try {
    return cache_.get(extent, kWindowBind);
} catch (const Error &error) {
    // The buffer may only be read-only.
    if (error.code().value != FI_EFAULT)
        throw;
    return nullptr;
}

void Registrar::revoke(Transfer &transfer, bool succeeded, const Chores::Step &then)
{
    const auto deregister = [this, &pins = *transfer.pins, &pool = windows_for(transfer),
                             succeeded] {
        const auto registrations = std::exchange(pins.registrations, {});
        auto windows = std::exchange(pins.windows, {});
        // After a failure, the receiver could yet read what the buffer has by then.
        for (size_t index = 0; succeeded && index < registrations.size(); ++index)
            if (windows[index])
                pool.give_back(std::move(windows[index]));
            else if (pins.slips[index])
                cache_.keep(registrations[index], *pins.slips[index]);
    };
    try {
        return chores_.add(deregister, then);
    } catch (const std::exception &) {
        report_exception(FI_LOG_MR);
    }
    transfer.pins->windows = {};
    transfer.pins->registrations = {};
    then();
}

} // namespace vcntr
