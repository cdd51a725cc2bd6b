// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/cntr.hpp"

namespace vcntr::api {
namespace {

bool counts_bytes(const fi_cntr_attr &attr)
{
    constexpr unsigned kEventsBytes = 1; // FI_CNTR_EVENTS_BYTES, which 1.17's headers lack
    const unsigned events = number(attr.events);
    if (events > kEventsBytes)
        throw Error(FI_EINVAL, "there is no kind of counter event %u", events);
    require_flags(attr.flags, 0, "a counter");
    return events == kEventsBytes;
}

} // namespace

Cntr::Cntr(Domain &domain, const fi_cntr_attr &attr, void *context)
    : Object(context), domain_(use(domain)), engine_(domain.engine()),
      counter_(engine_, supported(attr.wait_obj), counts_bytes(attr))
{
    static constinit auto table = make_table<fi_ops_cntr>([](fi_ops_cntr &entry) {
        entry.read = Thunk<&Cntr::read>::call;
        entry.readerr = Thunk<&Cntr::read_errors>::call;
        entry.add = Thunk<&Cntr::update<&Counter::add>>::call;
        entry.set = Thunk<&Cntr::update<&Counter::set>>::call;
        entry.adderr = Thunk<&Cntr::update<&Counter::add_errors>>::call;
        entry.seterr = Thunk<&Cntr::update<&Counter::set_errors>>::call;
        entry.wait = Thunk<&Cntr::wait>::call;
    });
    ops = &table;
}

int Cntr::control(int command, void *argument)
{
    // libfabric defines no operational flag for a counter, so the only valid set is the empty one.
    if (command == FI_GETOPSFLAG)
        given(static_cast<uint64_t *>(argument), "the argument") = 0;
    else if (command == FI_SETOPSFLAG)
        require_flags(given(static_cast<uint64_t *>(argument), "the argument"), 0, "a counter");
    else
        return control_wait_object(*counter_, command, argument);
    return 0;
}

uint64_t Cntr::read()
{
    uint64_t value = 0;
    const auto read_locked = [&] {
        value = counter_->read([&] { engine_.progress(); });
        return true;
    };
    if (engine_.lock().if_favourite(read_locked)) [[likely]]
        return value;
    return read_by_mutex();
}

/// Apart, so that the usual read has less to set up.
[[gnu::noinline]] uint64_t Cntr::read_by_mutex()
{
    const util::Guard guard(engine_.lock());
    return counter_->read([&] { engine_.progress(); });
}

uint64_t Cntr::read_errors()
{
    const util::Guard guard(engine_.lock());
    return counter_->read_errors();
}

template <void (Counter::*Change)(uint64_t)>
int Cntr::update(uint64_t value)
{
    const util::Guard guard(engine_.lock());
    (*counter_.*Change)(value);
    return 0;
}

int Cntr::wait(uint64_t threshold, int timeout)
{
    return counter_->wait(threshold, timeout);
}

int Cntr::try_wait()
{
    const util::Guard guard(engine_.lock());
    return counter_->try_wait();
}

int Cntr::query(fi_vcntr_cntr_info *info)
{
    if (given(info, "info").size < sizeof(*info))
        throw Error(FI_ETOOSMALL, "info->size is %zu, and must be %zu", info->size, sizeof(*info));
    const util::Guard guard(engine_.lock());
    *info = counter_->describe();
    return 0;
}

} // namespace vcntr::api
