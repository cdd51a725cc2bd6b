// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/mr/window_pool.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

/// It waits so long for a request, and after a failure.
constexpr std::chrono::seconds kLongestWait{1};
/// mlx5 refuses a longer window.
constexpr size_t kLongest = size_t{1} << 31;
/// Each bind, an empty one too, adds one to the last byte of a key.
constexpr unsigned kTags = 256;

} // namespace

WindowPool::Window WindowPool::bind(const Registration &registration, Extent part)
try {
    if (part.size() > kLongest)
        return {};
    ibv_mr *region =
        device_.nic() ? std::get_deleter<Destroy<ibv_mr>>(registration)->twin : registration.get();
    const std::lock_guard guard(mutex_);
    if (!qp_)
        connect();
    if (unbound_.empty())
        unbound_.push_back({device_.create_window()});
    Window window = std::move(unbound_.front());
    unbound_.pop_front();
    window.region = region;
    if (!post(window, part, IBV_ACCESS_REMOTE_READ))
        throw Error(FI_EIO, "%s: cannot bind a memory window", device_.name().c_str());
    return window;
} catch (const Error &error) {
    inform(FI_LOG_MR, "a long send is registered instead, because %s", error.what());
    next_try_ = util::Clock::now() + kLongestWait;
    return {};
}

void WindowPool::give_back(Window window) noexcept
try {
    const std::lock_guard guard(mutex_);
    // Most drivers want a region even for an empty bind.
    const auto start = reinterpret_cast<uintptr_t>(window.region->addr);
    if (qp_ && window.binds + 2 < kTags && post(window, {start, start}, 0))
        unbound_.push_back(std::move(window));
} catch (const std::exception &) {
    report_exception(FI_LOG_MR);
}

void WindowPool::connect()
{
    cq_ = device_.create_cq(1, nullptr);
    Owned<ibv_qp> qp = device_.create_qp(
        {nullptr, cq_.get(), cq_.get(), nullptr, {1, 0, 1, 0, 0}, IBV_QPT_RC, 1}, 0);
    device_.connect(qp.get(), device_.port().address(), device_.service(FI_TC_UNSPEC), qp->qp_num,
                    0, 0);
    qp_ = std::move(qp);
}

/// Waits for the request, and gives the QP up if that fails.
bool WindowPool::post(Window &window, Extent part, unsigned access)
{
    ibv_mw_bind request{0, IBV_SEND_SIGNALED, {window.region, part.start, part.size(), access}};
    ++window.binds;
    ibv_wc wc{};
    int found = ibv_bind_mw(qp_.get(), window.handle.get(), &request) == 0 ? 0 : -1;
    for (const util::Time end = util::Clock::now() + kLongestWait;
         found == 0 && util::Clock::now() < end;)
        found = ibv_poll_cq(cq_.get(), 1, &wc);
    if (found != 1 || wc.status != IBV_WC_SUCCESS)
        qp_.reset();
    return qp_ != nullptr;
}

} // namespace vcntr
