// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/core/wait_object.hpp"

#include "vcntr/base/log.hpp"

#include <linux/futex.h>

namespace vcntr {

WaitObject::WaitObject(WaitDriver &driver, fi_wait_obj kind) : driver_(driver), kind_(kind)
{
    if (kind == FI_WAIT_FD) {
        fd_ = std::make_shared<util::EventFd>();
        arm_fd();
    }
}

WaitObject::~WaitObject()
{
    if (watched())
        driver_.unwatch(*this);
}

void WaitObject::require_fd() const
{
    if (!may_sleep())
        throw Error(FI_EINVAL,
                    "only the wait objects FI_WAIT_FD and FI_WAIT_UNSPEC have a descriptor");
}

int WaitObject::fd()
{
    require_fd();
    const util::Guard guard(driver_.lock());
    // A new one is readable, for whatever has happened since the last fi_trywait().
    if (!fd_) {
        fd_ = std::make_shared<util::EventFd>();
        fd_->signal();
    }
    return fd_->get();
}

void WaitObject::share_fd_of(WaitObject &other)
{
    std::shared_ptr<util::EventFd> fd;
    {
        const util::Guard guard(other.driver_.lock());
        fd = other.fd_;
    }
    const util::Guard guard(driver_.lock());
    if (fd && std::exchange(fd_, fd) != fd)
        arm_fd(false);
}

void WaitObject::arm_fd(bool clears)
{
    require_fd();
    if (!fd_)
        return;
    if (clears)
        fd_->clear();
    driver_.watch(*this);
    fd_armed_ = true;
}

void WaitObject::signal_fd()
{
    if (!std::exchange(fd_armed_, false))
        return;
    fd_->signal();
    if (!watched())
        driver_.unwatch(*this);
}

void WaitObject::wake_sleepers()
{
    if (!has_sleepers() || std::exchange(woken_, true))
        return;
    ++wakes_;
    if (sleepers_ > wakers_.size())
        syscall(SYS_futex, &wakes_, FUTEX_WAKE_PRIVATE, INT_MAX);
    for (const int waker : wakers_)
        eventfd_write(waker, 1);
}

uint32_t WaitObject::lie_down(int waker)
{
    wakers_.reserve(wakers_.size() + (waker >= 0 ? 1 : 0));
    driver_.watch(*this);
    if (waker >= 0)
        wakers_.push_back(waker);
    ++sleepers_;
    woken_ = false;
    return wakes_;
}

void WaitObject::sleep(uint32_t ticket, util::Time deadline)
{
    const timespec until = util::to_timespec(deadline.time_since_epoch());
    syscall(SYS_futex, &wakes_, FUTEX_WAIT_BITSET_PRIVATE, ticket,
            deadline == util::kNever ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY);
}

void WaitObject::get_up(int waker)
{
    std::erase(wakers_, waker);
    --sleepers_;
    if (!watched())
        driver_.unwatch(*this);
}

} // namespace vcntr
