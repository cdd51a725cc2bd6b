// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/eq.hpp"

#include "util/copy.hpp"

namespace vcntr::api {

Eq::Eq(Fabric &fabric, const fi_eq_attr &attr, void *context)
    : Object(context), WaitObject(*this, supported(attr.wait_obj)), fabric_(use(fabric))
{
    require_flags(attr.flags, FI_WRITE | FI_AFFINITY, "an event queue");
    static constinit auto table = make_table<fi_ops_eq>([](fi_ops_eq &entry) {
        entry.read = Thunk<&Eq::read>::call;
        entry.sread = Thunk<&Eq::sread>::call;
        entry.write = Thunk<&Eq::write>::call;
        entry.readerr = [](fid_eq *, fi_eq_err_entry *, uint64_t) -> ssize_t { return -FI_EAGAIN; };
        entry.strerror = [](fid_eq *, int error, const void *, char *buffer, size_t size) {
            return copy_text(fi_strerror(error), buffer, size);
        };
    });
    ops = &table;
}

int Eq::try_wait()
{
    const util::Guard guard(lock());
    arm_fd();
    return events_.empty() ? 0 : -FI_EAGAIN;
}

ssize_t Eq::take(uint32_t *event, void *buffer, size_t size, uint64_t flags)
{
    given(event, "event");
    require_flags(flags, FI_PEEK, "reading an event queue");
    if (!buffer && size > 0)
        throw Error(FI_EINVAL, "the buffer is NULL");
    if (events_.empty())
        return -FI_EAGAIN;
    const size_t length = events_.front().second.size();
    if (length > size)
        return refuse(FI_ETOOSMALL, "the event has %zu bytes, and the buffer %zu", length, size);
    *event = events_.front().first;
    util::copy(buffer, events_.front().second.data(), length);
    if (!(flags & FI_PEEK))
        events_.pop_front();
    return static_cast<ssize_t>(length);
}

ssize_t Eq::read(uint32_t *event, void *buffer, size_t size, uint64_t flags)
{
    const util::Guard guard(lock());
    return take(event, buffer, size, flags);
}

ssize_t Eq::sread(uint32_t *event, void *buffer, size_t size, int timeout, uint64_t flags)
{
    require_blocking(*this);
    ssize_t result = 0;
    wait(timeout, OnSignal::give_up, [&] {
        result = take(event, buffer, size, flags);
        return result != -FI_EAGAIN;
    });
    return result;
}

ssize_t Eq::write(uint32_t event, const void *buffer, size_t size, uint64_t flags)
{
    require_flags(flags, 0, "writing an event");
    const std::byte &bytes = given(static_cast<const std::byte *>(buffer), "the event's buffer");
    const util::Guard guard(lock());
    events_.emplace_back(event, std::vector(&bytes, &bytes + size));
    wake_all();
    return static_cast<ssize_t>(size);
}

} // namespace vcntr::api
