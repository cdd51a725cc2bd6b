// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/stats_registry.hpp"

#include "vcntr/base/log.hpp"

#include <unistd.h>

namespace vcntr {
namespace {

using stats::Figures;
using stats::Record;
using std::to_string;

std::atomic<uint64_t> domains_opened = 0;

std::string names_of(uint64_t events)
{
    std::string names;
    for (const auto &[event, name] : {std::pair{FI_SEND, "FI_SEND"},
                                      {FI_RECV, "FI_RECV"},
                                      {FI_WRITE, "FI_WRITE"},
                                      {FI_READ, "FI_READ"},
                                      {FI_REMOTE_WRITE, "FI_REMOTE_WRITE"},
                                      {FI_REMOTE_READ, "FI_REMOTE_READ"}})
        if (events & event)
            names.append(names.empty() ? "" : ",").append(name);
    return names;
}

/// The scope tells apart sets that count the same traffic.
Record set_of(const char *scope)
{
    return Record{"set"}.label("scope", scope);
}

Record with_figures(Record record, const stats::Kind &kind, const Figures &figures)
{
    record.label("kind", kind.name);
    for (const fi_vcntr_figure &figure : std::span(kind.figures, kind.count)) {
        const uint64_t value = figures.get(figure);
        const auto known = value != FI_VCNTR_UNAVAILABLE ? std::optional(value) : std::nullopt;
        if (figure.flags & FI_VCNTR_FIGURE_LEVEL)
            record.level(figure.name, known);
        else
            record.total(figure.name, known);
    }
    return record;
}

template <class T>
std::map<uint64_t, T *> by_number(const std::map<T *, uint64_t> &numbers)
{
    std::map<uint64_t, T *> objects;
    for (const auto &[object, number] : numbers)
        objects.emplace(number, object);
    return objects;
}

} // namespace

StatsRegistry::Set::Set(StatsRegistry &registry, const stats::Kind &kind, std::string label)
    : registry_(registry), kind_(kind), label_(std::move(label)), number_(++registry.sets_opened_)
{
    if (!registry_.segment_)
        registry_.segment_.emplace();
    registry_.sets_.push_back(this);
}

StatsRegistry::Set::~Set()
{
    registry_.sets_.remove(this);
}

void StatsRegistry::Set::require_apart(Scope scope) const
{
    const auto includes = [](Scope whole, Scope part) {
        return !whole.endpoint || whole == part || whole == Scope{part.endpoint};
    };
    for (const Tap &tap : taps_)
        if (includes(tap.scope, scope) || includes(scope, tap.scope))
            throw Error(FI_EINVAL, "the set counts that already, in whole or in part");
}

void StatsRegistry::Set::attach(Scope scope)
{
    require_apart(scope);
    taps_.push_back({scope, registry_.figures(scope), refer_to(scope.peer)});
}

Figures StatsRegistry::Set::read() const
{
    Figures sum = past_;
    for (const Tap &tap : taps_)
        sum += registry_.figures(tap.scope).since(tap.base);
    return sum;
}

void StatsRegistry::Set::clear()
{
    past_ = {};
    for (Tap &tap : taps_)
        tap.base = registry_.figures(tap.scope);
}

StatsRegistry::StatsRegistry(const Device &device, const Worker &worker,
                             const TriggerScheduler &triggers, const Settings &settings)
    : device_(device), worker_(worker), triggers_(triggers), automatic_(settings.sets),
      number_(++domains_opened)
{
    if (!automatic_.empty())
        segment_.emplace();
}

void StatsRegistry::remove(Subject &endpoint)
{
    for (Set *set : sets_) {
        for (const Set::Tap &tap : set->taps_)
            if (tap.scope.endpoint == &endpoint)
                set->past_ += figures(tap.scope).since(tap.base).totals();
        std::erase_if(set->taps_, [&](auto &tap) { return tap.scope.endpoint == &endpoint; });
    }
    past_ += endpoint.figures(nullptr).totals();
    endpoints_.erase(&endpoint);
}

Figures StatsRegistry::figures(Scope scope) const
{
    if (scope.endpoint)
        return scope.endpoint->figures(scope.peer);
    Figures sum = past_;
    for (const auto &[endpoint, number] : endpoints_)
        sum += endpoint->figures(nullptr);
    sum.set(stats::kDeviceCqEntries, worker_.entries_taken());
    sum.set(stats::kTriggersFired, triggers_.fired());
    sum.set(stats::kTriggersWaiting, triggers_.waiting());
    return sum;
}

Record StatsRegistry::describe(Counter &counter, uint64_t number) const
{
    const Counter::Snapshot snapshot = counter.snapshot();
    std::string endpoints;
    for (const auto &[place, endpoint] : by_number(endpoints_))
        if (endpoint->moves(counter))
            endpoints.append(endpoints.empty() ? "" : ",").append(to_string(place));

    Record record{"counter"};
    record.label("counter", to_string(number))
        .note("endpoints", endpoints)
        .note("device_events", names_of(snapshot.info.device_events))
        .note("host_events", names_of(snapshot.info.host_events))
        .note("host_reason", snapshot.info.host_reason ? snapshot.info.host_reason : "")
        .level("value", snapshot.value)
        .level("errors", snapshot.errors)
        .total("by_device", snapshot.info.by_device)
        .total("by_host", snapshot.info.by_host);
    if (snapshot.threads > 0)
        record.level("threads_waiting", snapshot.threads)
            .level("thread_threshold", snapshot.thread_threshold);
    if (snapshot.triggers > 0)
        record.level("triggers_waiting", snapshot.triggers)
            .level("trigger_threshold", snapshot.trigger_threshold);
    if (snapshot.stream_threshold > 0)
        record.level("stream_threshold", snapshot.stream_threshold);
    return record;
}

void StatsRegistry::add_automatic_sets(stats::Records &records, const Record &head,
                                       Scope scope) const
{
    if (automatic_.empty())
        return;
    const Figures now = figures(scope);
    for (const stats::Kind *kind : automatic_)
        records.push_back(with_figures(head, *kind, now));
}

void StatsRegistry::publish()
{
    const auto now = std::chrono::nanoseconds(util::Clock::now().time_since_epoch()).count();
    stats::Records records{Record{"domain"}
                               .label("domain", to_string(number_))
                               .note("device", device_.name())
                               .level("time_ns", now)
                               .level("writer", getpid())};
    for (const auto &[number, counter] : by_number(counters_))
        records.push_back(describe(*counter, number));

    add_automatic_sets(records, set_of("domain"), {});
    for (const auto &entry : by_number(endpoints_)) {
        const std::string name = to_string(entry.first);
        Subject *endpoint = entry.second;
        endpoint->describe(records.emplace_back(Record{"endpoint"}.label("endpoint", name)));
        add_automatic_sets(records, set_of("endpoint").label("endpoint", name), {endpoint});
        endpoint->for_each_peer([&](Peer &peer) {
            if (!automatic_.empty())
                add_automatic_sets(
                    records,
                    set_of("peer").label("endpoint", name).label("peer", endpoint->name_of(peer)),
                    {endpoint, &peer});
            // So that the next figures do not show finished operations as outstanding
            peer.connection().flush();
        });
    }
    for (const Set *set : sets_)
        records.push_back(with_figures(
            set_of("program").label("set", to_string(set->number_)).label("name", set->label_),
            set->kind_, set->read()));
    segment_->write(records);
}

} // namespace vcntr
