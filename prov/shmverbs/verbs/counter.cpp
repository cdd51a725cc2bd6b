// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The completion counter verbs, and the threshold wait.
#include "shmverbs/verbs/context.hpp"

using namespace shmverbs;

namespace {

/// A read makes progress, as a poll of a CQ does, because there is no NIC to do so meanwhile.
template <auto Field>
int read(ibv_comp_cntr *raw, uint64_t *value)
{
    const Counter &counter = *static_cast<Counter *>(raw);
    return verb(counter.context, [&](Context &context) {
        context.engine.poll(counter.counts_requests() ? Acks::now : Acks::when_due);
        *value = (counter.*Field)();
    });
}

template <class Change>
int update(ibv_comp_cntr *counter, Change change)
{
    Counter &self = *static_cast<Counter *>(counter);
    const auto apply = [&] {
        stall(Context::of(self.context), SHMVERBS_FAULT_STALL_BEFORE_UPDATE);
        const int error = verb(self.context, [&](Context &) { change(self); });
        stall(Context::of(self.context), SHMVERBS_FAULT_STALL_AFTER_UPDATE);
        return error;
    };
    if (!Context::of(self.context).port.settings.is_srd())
        return apply();

    // On EFA an update is an admin command, during which Linux refuses other updates of the
    // counter.
    constexpr std::chrono::microseconds kAdminCommand{100};
    const std::unique_lock alone(self.updating, std::try_to_lock);
    if (!alone)
        return errno = EBUSY;
    std::this_thread::sleep_for(kAdminCommand);
    return apply();
}

} // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is libibverbs'
int _ibv_query_comp_cntr_caps(ibv_context *context, ibv_comp_cntr_caps *caps, size_t size)
{
    return verb(context, [&](Context &self) {
        require(self.port.settings.counters, EOPNOTSUPP);
        copy_out(caps, size,
                 {self.port.settings.counter_max, kMaxCounters, QpCounters::kCountableOperations});
    });
}

ibv_comp_cntr *shmverbs::create_counter(Context &context, const ibv_comp_cntr_init_attr &attr,
                                        const shmverbs_counter_word *count,
                                        const shmverbs_counter_word *errors)
{
    const Settings &settings = context.port.settings;
    require(settings.counters, EOPNOTSUPP);
    const unsigned type = util::number(attr.type);
    const bool known =
        type == IBV_COMP_CNTR_TYPE_WRS || (type == IBV_COMP_CNTR_TYPE_BYTES && !settings.is_srd());
    require(known && attr.comp_mask == 0 && attr.flags == 0,
            settings.is_srd() ? EOPNOTSUPP : EINVAL);
    require(context.counters.size() < kMaxCounters, ENOMEM);
    require(!context.port.faults.hits(SHMVERBS_FAULT_CREATE_COUNTER), ENOMEM);

    auto counter = std::make_unique<Counter>(&context, context.counters_made++, attr.type,
                                             settings.counter_max);
    counter->is_efas = settings.is_srd();
    counter->place(count, errors, !settings.srd.keeps_word);
    context.counters.push_back(counter.get());
    return counter.release();
}

ibv_comp_cntr *ibv_create_comp_cntr(ibv_context *context, ibv_comp_cntr_init_attr *attr)
{
    return control_verb(
        context, [&](Context &self) { return create_counter(self, *attr, nullptr, nullptr); });
}

ibv_comp_cntr *shmverbs_create_comp_cntr(ibv_context *context, ibv_comp_cntr_init_attr *attr,
                                         const shmverbs_counter_word *count,
                                         const shmverbs_counter_word *errors)
{
    return control_verb(context, [&](Context &self) {
        require(!self.port.settings.is_srd(), EOPNOTSUPP);
        return create_counter(self, *attr, count, errors);
    });
}

int ibv_destroy_comp_cntr(ibv_comp_cntr *counter)
{
    return control_verb(counter->context, [&](Context &context) {
        auto *self = static_cast<Counter *>(counter);
        require(self->attachments == 0, EBUSY);
        std::erase(context.counters, self);
        delete self;
    });
}

int ibv_qp_attach_comp_cntr(ibv_qp *qp, ibv_comp_cntr *counter, ibv_qp_attach_comp_cntr_attr *attr)
{
    return control_verb(qp->context, [&](Context &context) {
        require(attr->comp_mask == 0);
        context.transport->counters_of(qp).attach(*qp, *static_cast<Counter *>(counter),
                                                  attr->op_mask);
    });
}

int ibv_read_comp_cntr(ibv_comp_cntr *counter, uint64_t *value)
{
    return read<&Counter::shown_value>(counter, value);
}

int ibv_read_err_comp_cntr(ibv_comp_cntr *counter, uint64_t *value)
{
    return read<&Counter::shown_errors>(counter, value);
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
        require(!context.port.settings.is_srd(), EOPNOTSUPP);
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
    const util::Guard guard(self.port.lock);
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
