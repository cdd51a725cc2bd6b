// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/verbs/delays.hpp"

namespace shmverbs {

/// Time is cut into turns, and a command claims the first that is free. Unlike a lock, a turn ends
/// even if its process is stopped.
void await_firmware(const Context &context)
{
    const Settings &settings = context.port.settings;
    if (!settings.quirks.slow_qps)
        return;
    // One command makes a QP, and one takes it to RTS.
    const util::Duration length = settings.qp_time / 2;
    int64_t turn = util::Clock::now().time_since_epoch() / length + 1;
    util::Fd claim;
    verb([&] {
        const std::string kind = "firmware" + std::to_string(length.count()) + '/';
        while (!(claim = try_claim({kind.c_str(), static_cast<uint64_t>(turn)})) &&
               errno == EADDRINUSE)
            ++turn;
    });
    std::this_thread::sleep_until(util::Time((turn + 1) * length));
}

int resolve(const Context &context, const ibv_ah_attr &path)
{
    const Settings &settings = context.port.settings;
    if (!settings.quirks.arp || settings.is_srd() ||
        !verb([&] { return is_claimed(link_down_sign(path.dlid)); }))
        return 0;
    std::this_thread::sleep_for(std::chrono::seconds(1));
    return errno = ETIMEDOUT;
}

} // namespace shmverbs
