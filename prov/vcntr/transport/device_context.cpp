// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/device_context.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

constexpr uint32_t kReceives = 256;
constexpr uint32_t kUdDepth = 256;
constexpr uint32_t kSrdDepth = 2048;
/// The share of an SRD QP that one lane can take, and that which is kept for handshakes.
constexpr uint32_t kLanesPerSrdQp = 4;
constexpr uint32_t kSrdDepthPerHandshake = 8;
constexpr uint32_t kLeastDepth = 4;

/// Verbs has no query for some limits: a device refuses a QP that asks for too much. Returns the
/// first of `size`, half of that, and so on, for which `create` works, or else 0.
template <class Create>
uint32_t probe(uint32_t size, const char *unit, Create create)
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

/// A power of two. Two queues of that depth fit in one CQ.
uint32_t depth_within(const Device &device, uint32_t wanted, int limit)
{
    return std::bit_floor(std::min<uint32_t>(wanted, std::min(limit, device.limits().max_cqe / 2)));
}

Sizes rc_sizes(const Device &device, ibv_cq *cq)
{
    const ibv_device_attr &limits = device.limits();
    Sizes sizes{};
    sizes.ordered = sizes.long_sends = true;
    sizes.send_depth = sizes.lane_depth = depth_within(device, Lane::kMaxDepth, limits.max_qp_wr);
    sizes.receives = depth_within(device, kReceives, limits.max_srq_wr);
    sizes.handshakes = depth_within(device, kUdDepth, limits.max_qp_wr);
    sizes.sges = std::clamp<int>(std::min(limits.max_sge, limits.max_sge_rd), 1, Work::kMaxSges);

    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq;
    sizes.inline_send = sizes.inline_write = probe(kMaxInline, "bytes inline", [&](uint32_t size) {
        attr.cap = {sizes.lane_depth, 0, sizes.sges, 0, size};
        device.create_qp(attr, 0);
    });
    return sizes;
}

Sizes srd_sizes(const Device &device, ibv_cq *cq)
{
    const efadv_device_attr &efa = device.efa();
    Sizes sizes{};
    sizes.sges = 1;
    sizes.receives = depth_within(device, kReceives, static_cast<int>(efa.max_rq_wr));
    sizes.inline_send =
        std::min<uint32_t>(std::max(efa.inline_buf_size, efa.inline_buf_size_ex), kMaxInline);
    sizes.inline_write = device.writes_inline() ? sizes.inline_send : 0;
    // Room for inline data comes out of the depth.
    sizes.send_depth = probe(depth_within(device, kSrdDepth, static_cast<int>(efa.max_sq_wr)),
                             "send requests", [&](uint32_t depth) {
                                 device.create_srd_qp(cq, {depth, 1, 1, 1, sizes.inline_send});
                             });
    sizes.lane_depth = std::min(sizes.send_depth / kLanesPerSrdQp, Lane::kMaxDepth);
    sizes.handshakes = std::max(sizes.send_depth / kSrdDepthPerHandshake, 1U);
    return sizes;
}

Sizes sizes_for(const Device &device)
{
    const Owned<ibv_cq> cq = device.create_cq(1, nullptr);
    Sizes sizes = device.is_srd() ? srd_sizes(device, cq.get()) : rc_sizes(device, cq.get());
    sizes.max_receive = device.max_send();
    if (sizes.send_depth < kLeastDepth || sizes.receives == 0)
        throw Error(FI_EOPNOTSUPP, "%s: its queues hold fewer than %u requests",
                    device.name().c_str(), kLeastDepth);
    if (device.max_send() < kMaxSend)
        throw Error(FI_EOPNOTSUPP, "%s: its messages have at most %u bytes, and vcntr needs %u",
                    device.name().c_str(), device.max_send(), kMaxSend);
    return sizes;
}

} // namespace

DeviceContext::DeviceContext(const Device &of, Worker &under, const Settings &settings)
    : device(of), worker(under), sizes(sizes_for(of)), timeout(settings.timeout)
{}

AddressHandle DeviceContext::address_handle(const PortAddress &to)
{
    const auto key = std::pair(std::bit_cast<Gid>(to.gid), to.lid);
    if (const auto found = handles_.find(key); found != handles_.end())
        return found->second.lock();
    Owned<ibv_ah> made = device.create_ah(to);
    const auto destroy = [this, key, verb = made.get_deleter()](ibv_ah *handle) {
        handles_.erase(key);
        verb(handle);
    };
    AddressHandle handle(made.release(), destroy);
    handles_.emplace(key, handle);
    return handle;
}

} // namespace vcntr
