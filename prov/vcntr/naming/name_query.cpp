// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/naming/name_query.hpp"

#include <algorithm>
#include <rdma/fi_errno.h>

namespace vcntr {
namespace {

constexpr std::chrono::milliseconds kFirstRetry{5};
constexpr std::chrono::milliseconds kLongestRetry{100};
/// It lets TCP repeat a lost packet twice.
constexpr std::chrono::seconds kLongestTry{4};
constexpr std::chrono::milliseconds kAnswerCheck{2};

} // namespace

NameQuery::NameQuery(const ServiceName &name, const Device &device, util::Duration timeout)
    : name_(name), device_(device), timeout_(timeout), deadline_(util::Clock::now() + timeout)
{}

void NameQuery::restart()
{
    state_ = State::asking;
    deadline_ = util::Clock::now() + timeout_;
    due_ = {};
    pause_ = {};
}

util::Time NameQuery::step(util::Time now)
{
    if (state_ == State::asking && !socket_ && now >= due_)
        connect(now);
    if (socket_)
        receive(now);
    if (state_ != State::asking)
        return util::kNever;
    return socket_ ? now + kAnswerCheck : due_;
}

void NameQuery::connect(util::Time now)
{
    received_ = 0;
    due_ = now + std::min<util::Duration>(kLongestTry, timeout_);
    socket_ = name_.open_socket(SOCK_NONBLOCK);
    if (!socket_ || (::connect(socket_.get(), name_.socket_address(), name_.socket_length()) != 0 &&
                     errno != EINPROGRESS))
        end_try(fi_strerror(errno), now);
}

void NameQuery::receive(util::Time now)
{
    const ssize_t count = recv(socket_.get(), &answer_[received_], answer_.size() - received_, 0);
    if (count == 0)
        return end_try("what listens there has hung up without an address", now);
    if (count < 0 && errno != EAGAIN)
        return end_try(fi_strerror(errno), now);
    if (count < 0 && now >= due_)
        return end_try("there is no answer", now);
    if ((received_ += std::max<ssize_t>(count, 0)) < answer_.size())
        return;
    socket_ = {};
    why_ = address().why_unusable(device_);
    state_ = why_ ? State::unusable : State::found;
}

void NameQuery::end_try(const char *why, util::Time now)
{
    socket_ = {};
    why_ = why;
    pause_ = std::clamp<util::Duration>(2 * pause_, kFirstRetry, kLongestRetry);
    due_ = now + pause_;
    if (now >= deadline_)
        state_ = State::timed_out;
}

} // namespace vcntr
