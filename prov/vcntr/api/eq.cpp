// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/eq.hpp"

#include "util/copy.hpp"

namespace vcntr::api {
namespace {

/// Checks the arguments of a read, and returns whether it only peeks.
bool peeks(const void *buffer, size_t size, uint64_t flags)
{
    require_flags(flags, FI_PEEK, "reading an event queue");
    if (!buffer && size > 0)
        throw Error(FI_EINVAL, "the buffer is NULL");
    return flags & FI_PEEK;
}

} // namespace

void Events::write(uint32_t type, const std::byte *bytes, size_t size)
{
    queue_.emplace_back(type, std::vector(bytes, bytes + size));
    wake_all();
}

ssize_t Events::read(uint32_t &type, void *buffer, size_t size, bool peek)
{
    if (queue_.empty())
        return -FI_EAGAIN;
    const size_t length = queue_.front().second.size();
    if (length > size)
        return refuse(FI_ETOOSMALL, "the event has %zu bytes, and the buffer %zu", length, size);
    type = queue_.front().first;
    util::copy(buffer, queue_.front().second.data(), length);
    if (!peek)
        queue_.pop_front();
    return static_cast<ssize_t>(length);
}

ssize_t Events::wait(uint32_t &type, void *buffer, size_t size, bool peek, int timeout)
{
    ssize_t result = 0;
    WaitObject::wait(timeout, OnSignal::give_up, [&] {
        result = read(type, buffer, size, peek);
        return result != -FI_EAGAIN;
    });
    return result;
}

int Events::try_wait()
{
    arm_fd();
    return queue_.empty() ? 0 : -FI_EAGAIN;
}

Eq::Eq(Fabric &fabric, const fi_eq_attr &attr, void *context)
    : Object(context), fabric_(use(fabric)), events_(driver_, supported(attr.wait_obj))
{
    require_flags(attr.flags, FI_WRITE | FI_AFFINITY, "an event queue");
    static constinit auto table = make_table<fi_ops_eq>([](fi_ops_eq &entry) {
        entry.read = Thunk<&Eq::read>::call;
        entry.sread = Thunk<&Eq::wait>::call;
        entry.write = Thunk<&Eq::write>::call;
        entry.readerr = [](fid_eq *, fi_eq_err_entry *, uint64_t) -> ssize_t { return -FI_EAGAIN; };
        entry.strerror = [](fid_eq *, int error, const void *, char *buffer, size_t size) {
            return copy_text(fi_strerror(error), buffer, size);
        };
    });
    ops = &table;
}

int Eq::control(int command, void *argument)
{
    return control_wait_object(events_, command, argument);
}

int Eq::try_wait()
{
    const util::Guard guard(driver_.lock());
    return events_.try_wait();
}

ssize_t Eq::read(uint32_t *event, void *buffer, size_t size, uint64_t flags)
{
    const util::Guard guard(driver_.lock());
    return events_.read(given(event, "event"), buffer, size, peeks(buffer, size, flags));
}

ssize_t Eq::wait(uint32_t *event, void *buffer, size_t size, int timeout, uint64_t flags)
{
    require_blocking(events_);
    return events_.wait(given(event, "event"), buffer, size, peeks(buffer, size, flags), timeout);
}

ssize_t Eq::write(uint32_t event, const void *buffer, size_t size, uint64_t flags)
{
    require_flags(flags, 0, "writing an event");
    const std::byte &bytes = given(static_cast<const std::byte *>(buffer), "the event's buffer");
    const util::Guard guard(driver_.lock());
    events_.write(event, &bytes, size);
    return static_cast<ssize_t>(size);
}

} // namespace vcntr::api
