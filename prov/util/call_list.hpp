// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/list.hpp"

#include <functional>
#include <utility>

namespace util {

/// Functions that have asked to be called at the next occasion of some kind. To ask allocates
/// nothing.
class CallList {
public:
    class Call : public List<Call>::Links {
    public:
        Call(CallList &owner, std::function<void()> action)
            : Links{}, owner_(owner), action_(std::move(action))
        {}
        Call(const Call &) = delete;
        Call &operator=(const Call &) = delete;
        ~Call()
        {
            if (asked_)
                owner_.remove(*this);
        }

        /// To ask again before the call has no effect.
        void ask()
        {
            if (std::exchange(asked_, true))
                return;
            owner_.calls_.push(*this);
            ++owner_.size_;
        }

    private:
        friend CallList;
        CallList &owner_;
        std::function<void()> action_;
        bool asked_ = false;
    };

    size_t size() const { return size_; }

    /// Makes the oldest call. There must be one.
    void call_first()
    {
        Call &call = *calls_.first();
        remove(call);
        call.action_();
    }

private:
    void remove(Call &call)
    {
        calls_.remove(call);
        call.asked_ = false;
        --size_;
    }

    List<Call> calls_;
    size_t size_ = 0;
};

} // namespace util
