// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/network.hpp"

#include "vcntr/log.hpp"
#include "vcntr/transport/work.hpp"

namespace vcntr {
namespace {

constexpr uint32_t kFirstDataQueue = 4096;
constexpr uint32_t kFirstHandshakeQueue = 1024;

/// Verbs has no query for this: a device refuses a QP that asks for too much.
uint32_t probe_inline_size(const Device &device)
{
    const Owned<ibv_cq> cq = device.create_cq(1, nullptr);
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq.get();
    for (uint32_t size = kMaxInline; size > 0; size /= 2) {
        attr.cap = {1, 0, 1, 0, size};
        try {
            device.create_qp(attr, 0);
            return size;
        } catch (const Error &error) {
            inform(FI_LOG_DOMAIN, "with %u bytes inline, %s", size, error.what());
        }
    }
    return 0;
}

} // namespace

Network::Network(const Device &of, util::Duration handshake_timeout)
    : device(of), data(of, kFirstDataQueue), handshakes(of, kFirstHandshakeQueue),
      inline_size(probe_inline_size(of)),
      max_sges(std::min<uint32_t>(Work::kMaxSges, of.limits().max_sge_rd)),
      timeout(handshake_timeout)
{}

} // namespace vcntr
