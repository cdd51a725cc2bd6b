// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/device_context.hpp"

#include "vcntr/base/log.hpp"

#include <bit>

namespace vcntr {

uint32_t depth_within(const Device &device, uint32_t wanted, int limit)
{
    return std::bit_floor(std::min<uint32_t>(wanted, std::min(limit, device.limits().max_cqe / 2)));
}

uint32_t largest_granted(uint32_t size, const char *unit,
                         const std::function<void(uint32_t)> &create)
{
    for (; size > 0; size /= 2) {
        try {
            create(size);
            break;
        } catch (const Error &error) {
            // Anything else says nothing about the size.
            if (error.code().value != FI_EINVAL)
                throw;
            inform(FI_LOG_DOMAIN, "with %u %s, %s", size, unit, error.what());
        }
    }
    return size;
}

DeviceContext::DeviceContext(const Device &of, const Sizes &granted, Worker &under,
                             const Settings &settings, uint32_t tclass)
    : device(of), worker(under), sizes(granted), timeout(settings.timeout),
      host_may_count(settings.counting != Counting::device), service(of.service(tclass)),
      handle_share(of.is_srd() ? std::make_shared<HandleShare>(of) : nullptr),
      connection_limit(of, under, settings.connection_limit, handle_share)
{
    constexpr uint32_t kLeastDepth = 4;
    if (sizes.send_depth < kLeastDepth || sizes.receives == 0)
        throw Error(FI_EOPNOTSUPP, "%s: its queues hold fewer than %u requests",
                    device.name().c_str(), kLeastDepth);
    if (device.max_send() < kMaxSend)
        throw Error(FI_EOPNOTSUPP, "%s: its messages have at most %u bytes, and vcntr needs %u",
                    device.name().c_str(), device.max_send(), kMaxSend);
}

SharedQp DeviceContext::assemble(Owned<ibv_qp> qp, const QpParts &parts) const
{
    for (const auto &[counter, operations] : parts.counters)
        device.attach(qp.get(), counter.get(), operations);
    const auto kept = std::make_shared<QpParts>(parts);
    return worker.chores().share(std::move(qp), kept);
}

} // namespace vcntr
