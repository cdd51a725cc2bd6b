// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

namespace util {

/// A doubly linked list of objects that carry their own links, so it never allocates. It does not
/// own them.
template <class T>
class List {
public:
    /// A base class of T.
    struct Links {
        T *before;
        T *after;
    };

    T *first() const { return first_; }
    T *last() const { return last_; }

    void push(T &item)
    {
        item.before = last_;
        item.after = nullptr;
        (last_ ? last_->after : first_) = &item;
        last_ = &item;
    }

    void remove(T &item)
    {
        (item.before ? item.before->after : first_) = item.after;
        (item.after ? item.after->before : last_) = item.before;
    }

private:
    T *first_ = nullptr;
    T *last_ = nullptr;
};

} // namespace util
