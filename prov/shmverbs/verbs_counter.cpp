// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The completion counter verbs, and the threshold wait.
#include "shmverbs/context.hpp"

#include <cstring>

using namespace shmverbs;

namespace {

template <auto Field>
[[gnu::noinline]] int poll_and_read(Engine &engine, const Counter &counter, uint64_t *value)
{
    const util::Guard guard(engine.lock());
    engine.poll();
    *value = (counter.*Field)();
    return 0;
}

/// A read is a load, as on a NIC. It runs the engine only if that has not run since the last read
/// began, which for a thread that does nothing else is every other time.
template <auto Field>
int read(ibv_comp_cntr *raw, uint64_t *value)
{
    Engine &engine = Context::of(raw->context).engine;
    Counter &counter = *static_cast<Counter *>(raw);
    const uint64_t polls = engine.polls();
    if (polls != counter.read_after.load(std::memory_order_relaxed))
        counter.read_after.store(polls, std::memory_order_relaxed);
    else if (!engine.lock().if_favourite([&] { return engine.poll_if_idle(); })) [[unlikely]]
        return poll_and_read<Field>(engine, counter, value);
    *value = (counter.*Field)();
    return 0;
}

template <class Change>
int update(ibv_comp_cntr *counter, Change change)
{
    return verb(counter->context, [&](Context &) { change(*static_cast<Counter *>(counter)); });
}

} // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is libibverbs'
int _ibv_query_comp_cntr_caps(ibv_context *context, ibv_comp_cntr_caps *caps, size_t size)
{
    return verb(context, [&](Context &self) {
        require(self.port.settings.counters, EOPNOTSUPP);
        const ibv_comp_cntr_caps all{self.port.settings.counter_max, kMaxCounters,
                                     Qp::kCountableOperations};
        std::memset(caps, 0, size);
        std::memcpy(caps, &all, std::min(size, sizeof(all)));
    });
}

ibv_comp_cntr *ibv_create_comp_cntr(ibv_context *context, ibv_comp_cntr_init_attr *attr)
{
    return verb(context, [&](Context &self) -> ibv_comp_cntr * {
        require(self.port.settings.counters, EOPNOTSUPP);
        require(attr->comp_mask == 0 && attr->flags == 0);
        // A caller in C can pass a value that the enumeration cannot hold in C++.
        uint32_t type = 0;
        std::memcpy(&type, &attr->type, sizeof(type));
        require(type == IBV_COMP_CNTR_TYPE_WRS || type == IBV_COMP_CNTR_TYPE_BYTES);
        require(self.counters.size() < kMaxCounters, ENOMEM);
        require(!self.port.faults.hits(SHMVERBS_FAULT_CREATE_COUNTER), ENOMEM);

        auto counter = std::make_unique<Counter>(context, self.counters_made++, attr->type,
                                                 self.port.settings.counter_max);
        self.counters.push_back(counter.get());
        return counter.release();
    });
}

int ibv_destroy_comp_cntr(ibv_comp_cntr *counter)
{
    return verb(counter->context, [&](Context &context) {
        auto *self = static_cast<Counter *>(counter);
        require(self->attachments == 0, EBUSY);
        std::erase(context.counters, self);
        delete self;
    });
}

int ibv_qp_attach_comp_cntr(ibv_qp *qp, ibv_comp_cntr *counter, ibv_qp_attach_comp_cntr_attr *attr)
{
    return verb(qp->context, [&](Context &) {
        require(attr->comp_mask == 0);
        static_cast<Qp *>(qp)->attach(*static_cast<Counter *>(counter), attr->op_mask);
    });
}

int ibv_read_comp_cntr(ibv_comp_cntr *counter, uint64_t *value)
{
    return read<&Counter::value>(counter, value);
}

int ibv_read_err_comp_cntr(ibv_comp_cntr *counter, uint64_t *value)
{
    return read<&Counter::errors>(counter, value);
}

int ibv_set_comp_cntr(ibv_comp_cntr *counter, uint64_t value)
{
    return update(counter, [&](Counter &self) { self.set(value); });
}

int ibv_set_err_comp_cntr(ibv_comp_cntr *counter, uint64_t value)
{
    return update(counter, [&](Counter &self) { self.set_errors(value); });
}

int ibv_inc_comp_cntr(ibv_comp_cntr *counter, uint64_t amount)
{
    return update(counter, [&](Counter &self) { self.set(self.value() + amount); });
}

int ibv_inc_err_comp_cntr(ibv_comp_cntr *counter, uint64_t amount)
{
    return update(counter, [&](Counter &self) { self.set_errors(self.errors() + amount); });
}

int shmverbs_req_notify_comp_cntr(ibv_comp_cntr *counter, uint64_t threshold, int eventfd)
{
    return verb(counter->context, [&](Context &context) {
        require(eventfd >= 0, EBADF);
        require(!context.port.faults.hits(SHMVERBS_FAULT_THRESHOLD_WAIT), EOPNOTSUPP);
        static_cast<Counter *>(counter)->notify_at(threshold, eventfd);
        context.engine.hand_over();
    });
}

int shmverbs_list_counters(ibv_context *context, uint32_t op_mask, ibv_comp_cntr **counters,
                           int max)
{
    Context &self = Context::of(context);
    const util::Guard guard(self.engine.lock());
    int count = 0;
    for (Counter *counter : self.counters) {
        if (op_mask != 0 && !(counter->operations & op_mask))
            continue;
        if (count < max)
            counters[count] = counter;
        ++count;
    }
    return count;
}
