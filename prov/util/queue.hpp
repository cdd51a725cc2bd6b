// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <utility>

namespace util {

/// A first-in, first-out list of objects that carry their own `next` pointer, so it never
/// allocates. It does not own them.
template <class T>
class Queue {
public:
    bool empty() const { return !first_; }
    T &front() const { return *first_; }
    T &back() const { return *last_; }

    void push(T &item)
    {
        item.next = nullptr;
        if (first_)
            last_->next = &item;
        else
            first_ = &item;
        last_ = &item;
    }

    void push_front(T &item)
    {
        if (!first_)
            last_ = &item;
        item.next = std::exchange(first_, &item);
    }

    T &pop() { return *std::exchange(first_, static_cast<T *>(first_->next)); }

    /// Moves all of `other` to the end.
    void append(Queue &other)
    {
        while (!other.empty())
            push(other.pop());
    }

private:
    T *first_ = nullptr;
    T *last_ = nullptr;
};

} // namespace util
