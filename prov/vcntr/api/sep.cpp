// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/sep.hpp"

#include "vcntr/api/transfer.hpp"

namespace vcntr::api {
namespace {

/// Converts to the entry of any transfer call.
constexpr struct OnlyByContext {
    template <class Result, class... Args>
    using Entry = Result (*)(Args...);

    template <class Result, class... Args>
    constexpr operator Entry<Result, Args...>() const
    {
        return [](Args...) -> Result {
            return refuse(FI_EOPNOTSUPP, "a scalable endpoint transfers only through its contexts");
        };
    }
} by_context;

constexpr void leave_to_contexts(auto &...entries)
{
    ((entries = by_context), ...);
}

constexpr auto refuse_messages = [](auto &op) {
    leave_to_contexts(op.recv, op.recvv, op.recvmsg, op.send, op.sendv, op.sendmsg, op.inject,
                      op.senddata, op.injectdata);
};

} // namespace

Sep::Sep(Domain &domain, const fi_info &info, void *context)
    : Object(context), domain_(use(domain)),
      transmit_attr_(info.tx_attr ? *info.tx_attr : fi_tx_attr{}),
      receive_attr_(info.rx_attr ? *info.rx_attr : fi_rx_attr{})
{
    Station::Plan plan(domain, info, 0);
    caps_ = plan.caps;
    plan.options.is_member = true;
    if (info.ep_attr) {
        transmit_count_ = std::max<size_t>(info.ep_attr->tx_ctx_cnt, 1);
        receive_count_ = std::max<size_t>(info.ep_attr->rx_ctx_cnt, 1);
    }
    if (transmit_count_ == FI_SHARED_CONTEXT)
        throw Error(FI_EINVAL, "a scalable endpoint cannot have a shared transmit context");

    std::vector<Address> receivers;
    for (size_t index = 0; index < std::max(transmit_count_, receive_count_); ++index) {
        if (index == receive_count_) { // no peer can name the rest
            plan.caps &= ~kRemoteDirections;
            plan.options.is_target = plan.options.is_readable = plan.options.remote_events = false;
        }
        Member &member = members_.emplace_back();
        member.shard = domain.shards().take(Shards::Holder::scalable);
        member.station = std::make_unique<Station>(domain, *member.shard, plan);
        if (index < receive_count_) {
            member.station->keep_early_entries();
            receivers.push_back(member.station->endpoint().address());
        }
        plan.options.head = receivers.front();
        plan.name = {};
    }
    const util::Guard guard(head().shard().worker().lock());
    head().endpoint().set_receive_contexts(std::move(receivers));
    set_tables();
}

void Sep::set_tables()
{
    static constinit auto table = make_table<fi_ops_ep>([](fi_ops_ep &op) {
        op.getopt = Thunk<&Sep::get_option>::call;
        op.setopt = Thunk<&Sep::set_option>::call;
        op.tx_ctx = Thunk<&Sep::open_transmit>::call;
        op.rx_ctx = Thunk<&Sep::open_receive>::call;
        leave_to_contexts(op.cancel);
        lack(op.rx_size_left, op.tx_size_left);
    });
    static constinit auto cm_table = make_cm_table(Thunk<&Sep::get_name>::call);
    static constinit auto no_messages = make_table<fi_ops_msg>(refuse_messages);
    static constinit auto no_tagged = make_table<fi_ops_tagged>(refuse_messages);
    static constinit auto no_rma = make_table<fi_ops_rma>([](fi_ops_rma &op) {
        leave_to_contexts(op.read, op.readv, op.readmsg, op.write, op.writev, op.writemsg,
                          op.inject, op.writedata, op.injectdata);
    });
    static auto no_atomics = make_table<fi_ops_atomic>([](fi_ops_atomic &op) {
        op = *atomic_table(); // for its queries
        leave_to_contexts(op.write, op.writev, op.writemsg, op.inject, op.readwrite, op.readwritev,
                          op.readwritemsg, op.compwrite, op.compwritev, op.compwritemsg);
    });
    ops = &table;
    cm = &cm_table;
    msg = &no_messages;
    tagged = &no_tagged;
    rma = &no_rma;
    atomic = &no_atomics;
    collective = no_collectives();
}

int Sep::close()
{
    for (const Member &member : members_)
        if (member.station->open_contexts != 0)
            throw Error(FI_EBUSY, "cannot close it: it has open contexts");
    // The head goes last, since peers take its end for the end of them all.
    while (!members_.empty())
        members_.pop_back();
    return Object::close();
}

int Sep::bind(struct fid *other, uint64_t flags)
{
    require_flags(flags, 0, "binding to a scalable endpoint");
    if (Eq *eq = Eq::of(other); eq && !eq_) {
        eq_ = use(*eq);
        return 0;
    }
    Av *av = Av::of(other);
    if (!av)
        throw Error(FI_EINVAL, "only an AV and one EQ bind to a scalable endpoint: bind CQs and "
                               "counters to its contexts");
    if (&av->domain() != domain_.get())
        throw Error(FI_EDOMAIN, "the address vector belongs to another domain");
    // A call that has failed half way can be repeated.
    for (const Member &member : members_)
        if (member.station->av() != av || &member == &members_.back())
            member.station->bind(*av);
    return 0;
}

int Sep::control(int command, void *argument)
{
    if (command != FI_ENABLE)
        return Object::control(command, argument);
    if (!members_.back().station->av())
        throw Error(FI_ENOAV, "the endpoint has no address vector");
    return 0; // each context is enabled by itself
}

int Sep::open_transmit(int index, fi_tx_attr *attr, fid_ep **ep, void *context)
{
    return open_context(FI_TRANSMIT, index, attr, transmit_attr_, ep, context);
}

int Sep::open_receive(int index, fi_rx_attr *attr, fid_ep **ep, void *context)
{
    return open_context(FI_RECV, index, attr, receive_attr_, ep, context);
}

template <class Attr>
int Sep::open_context(uint64_t direction, int index, Attr *attr, const Attr &whole, fid_ep **ep,
                      void *context)
{
    const size_t count = direction == FI_TRANSMIT ? transmit_count_ : receive_count_;
    if (index < 0 || static_cast<size_t>(index) >= count)
        throw Error(FI_EINVAL, "the index is %d, and the endpoint has %zu such contexts", index,
                    count);
    const Attr granted = context_attr(caps_, whole, attr);
    given(ep, "the place for the new object");
    open<Ep>(ep,
             std::make_unique<EpCore>(*domain_, *members_[index].station, direction, granted.caps),
             direction, granted.op_flags, context);
    if (attr)
        *attr = granted;
    return 0;
}

int Sep::get_option(int level, int name, void *value, size_t *size)
{
    return head().get_option(level, name, value, size);
}

int Sep::set_option(int level, int name, const void *value, size_t size)
{
    for (const Member &member : members_)
        member.station->set_option(level, name, value, size);
    return 0;
}

} // namespace vcntr::api
