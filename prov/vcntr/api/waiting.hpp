// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the objects with a wait object have in common.
#pragma once

#include "vcntr/api/object.hpp"
#include "vcntr/core/wait_object.hpp"

#include <cstdio>
#include <optional>

namespace vcntr::api {

/// Holds a `T` that may be constructed and destroyed only under a lock. Both may pause it.
template <class T>
class UnderLock {
public:
    template <class Owner, class... Args>
    explicit UnderLock(Owner &owner, Args &&...args) : lock_(owner.lock())
    {
        const util::PausableGuard guard(lock_);
        std::construct_at(&value, owner, std::forward<Args>(args)...);
    }
    UnderLock(const UnderLock &) = delete;
    UnderLock &operator=(const UnderLock &) = delete;
    ~UnderLock()
    {
        const util::PausableGuard guard(lock_);
        std::destroy_at(&value);
    }

    T &operator*() { return value; }
    T *operator->() { return &value; }

private:
    util::BiasedLock &lock_;
    union {
        T value;
    };
};

inline fi_wait_obj supported(const fi_wait_obj &kind)
{
    if (number(kind) > FI_WAIT_POLLFD)
        throw Error(FI_EINVAL, "there is no wait object %u", number(kind));
    if (kind == FI_WAIT_SET || kind == FI_WAIT_MUTEX_COND || kind == FI_WAIT_POLLFD)
        throw Error(FI_ENOSYS,
                    "wait object %d is not supported: use FI_WAIT_NONE, UNSPEC, YIELD or FD", kind);
    return kind;
}

/// `source` is what has the descriptor.
int control_wait_object(const WaitObject &object, auto &source, int command, void *argument)
{
    if (command == FI_GETWAIT)
        given(static_cast<int *>(argument), "the argument") = source.fd();
    else if (command == FI_GETWAITOBJ)
        given(static_cast<fi_wait_obj *>(argument), "the argument") = object.kind();
    else
        throw Error(FI_ENOSYS, "this object has no control command %d", command);
    return 0;
}

inline void require_blocking(const WaitObject &object)
{
    if (object.kind() == FI_WAIT_NONE)
        throw Error(FI_EINVAL, "a queue that was opened with FI_WAIT_NONE has no blocking read");
}

/// Copies as much of the text as fits and returns the buffer, or the text if there is no buffer.
inline const char *copy_text(const char *text, char *buffer, size_t size)
{
    if (!buffer || size == 0)
        return text;
    (void)std::snprintf(buffer, size, "%s", text);
    return buffer;
}

} // namespace vcntr::api
