// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A wait for a CQ or a counter that has several parts.
#pragma once

#include "vcntr/api/parts.hpp"

namespace vcntr::api {

/// While it lives, a change of any part signals the eventfd.
template <class T>
class JointSleeper {
public:
    JointSleeper(Parts<T> &parts, int waker) : JointSleeper(parts.first(), waker)
    {
        parts.for_each([this](auto &part) {
            part.object->add_sleeper(waker_);
            ++count_;
        });
    }
    JointSleeper(const JointSleeper &) = delete;
    JointSleeper &operator=(const JointSleeper &) = delete;
    ~JointSleeper()
    {
        for (auto *part = &first_; count_ > 0; part = part->next(), --count_) {
            const util::Guard guard(part->worker.lock());
            part->object->remove_sleeper(waker_);
        }
    }

private:
    JointSleeper(typename Parts<T>::Part &first, int waker) : first_(first), waker_(waker) {}

    typename Parts<T>::Part &first_;
    int waker_;
    size_t count_ = 0;
};

/// Calls `ready`, with no lock, until it returns true or the milliseconds have passed.
template <class T, class Ready>
void wait_jointly(Parts<T> &parts, int timeout, WaitObject::OnSignal on_signal, Ready ready)
{
    if (ready() || timeout == 0)
        return;
    const WaitObject &model = *parts.main().object;
    const util::Time start = util::Clock::now();
    const util::Time deadline =
        timeout < 0 ? util::kNever : start + std::chrono::milliseconds(timeout);
    SignalWatch signals;
    for (util::Time now = start; now < deadline; now = util::Clock::now()) {
        bool signalled = false;
        if (model.may_sleep() && now >= start + WaitObject::kSpin) {
            const JointSleeper<T> sleeper(parts, signals.waker());
            if (ready())
                return;
            signalled = signals.sleep(deadline);
        } else {
            if (model.kind() == FI_WAIT_YIELD)
                sched_yield();
            signalled = signals.take_pending();
        }
        if (ready() || (signalled && on_signal == WaitObject::OnSignal::give_up))
            return;
    }
}

} // namespace vcntr::api
