// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/connection_limit.hpp"

#include "vcntr/base/log.hpp"

#include <unistd.h>

namespace vcntr {
namespace {

constexpr size_t kLeastLimit = 2;
constexpr std::chrono::seconds kLongestStall{1};
constexpr std::chrono::seconds kShareEvery{1};
/// How often, and at how many places, it looks while any wait.
constexpr std::chrono::milliseconds kLookEvery{1};
constexpr size_t kPlacesPerLook = 64;
/// A process that was stopped itself has not been stalled.
constexpr std::chrono::milliseconds kLongestStep{100};

size_t usual_limit(const Device &device)
{
    if (device.is_srd())
        return device.limits().max_ah;
    // A NIC's QPs have to do for a process on each CPU.
    const size_t processes = device.verbs().host_local ? 1 : sysconf(_SC_NPROCESSORS_CONF);
    return ConnectionLimit::peers_within(device.limits().max_qp, processes);
}

} // namespace

size_t ConnectionLimit::peers_within(size_t qps, size_t processes)
{
    // For messages, long ones, and RMA in each direction. One more is for all handshakes.
    constexpr size_t kQpsPerPeer = 4;
    return (std::max<size_t>(qps / processes, 1) - 1) / kQpsPerPeer;
}

ConnectionLimit::Tenant::Tenant(ConnectionLimit &limit, const Address &peer)
    : Links{}, limit_(limit), place_(limit.place_for(peer))
{}

bool ConnectionLimit::Tenant::enter(Need need)
{
    Place &place = *place_;
    if (need == Need::answer)
        answered();
    if (is_inside())
        return true;
    const bool is_open = place.inside.first() && !place.emptying;
    const bool can_open = !place.list && limit_.has_room_for(need) && limit_.answers_.size == 0 &&
                          (need == Need::answer || limit_.calls_.size == 0);
    if (need == Need::spare && !is_open && !can_open)
        return false;

    if (status_ == Status::outside) {
        status_ = Status::waiting;
        calling_ = need != Need::answer;
        place.waiting.push(*this);
    }
    if (is_open || can_open) {
        limit_.open(place);
        return true;
    }
    if (!place.list || (place.list == &limit_.calls_ && need == Need::answer))
        limit_.move(place, need == Need::answer ? limit_.answers_ : limit_.calls_);
    limit_.timer_.fire_now();
    return false;
}

void ConnectionLimit::Tenant::answered()
{
    if (std::exchange(calling_, false) && is_inside())
        --limit_.calling_;
}

void ConnectionLimit::Tenant::stay()
{
    if (!is_inside())
        return;
    limit_.set_emptying(*place_, false);
    limit_.open(*place_);
}

void ConnectionLimit::Tenant::leave()
{
    if (status_ == Status::outside)
        return;
    answered();
    Place &place = *place_;
    const bool was_inside = std::exchange(status_, Status::outside) == Status::inside;
    (was_inside ? place.inside : place.waiting).remove(*this);
    if (place.inside.first())
        return;
    limit_.set_emptying(place, false);
    if (!place.waiting.first())
        limit_.unlist(place);
    else if (was_inside)
        limit_.move(place, place.waiting.first()->calling_ ? limit_.calls_ : limit_.answers_);
    if (limit_.answers_.size + limit_.calls_.size > 0)
        limit_.timer_.fire_now();
}

ConnectionLimit::ConnectionLimit(const Device &device, Worker &worker, std::optional<int> setting,
                                 std::shared_ptr<const HandleShare> share)
    : worker_(worker), limits_handles_(device.is_srd()),
      share_(setting ? nullptr : std::move(share)),
      usual_(setting ? *setting : std::max(usual_limit(device), kLeastLimit)), limit_(usual_),
      timer_(worker.timers(), [this](util::Time now) { tick(now); })
{}

ConnectionLimit::~ConnectionLimit()
{
    const util::Guard guard(worker_.lock());
    timer_.disarm();
    counting_.cancel();
}

std::shared_ptr<ConnectionLimit::Place> ConnectionLimit::place_for(const Address &peer)
{
    if (!limits_handles_)
        return std::make_shared<Place>();
    if (const auto found = shared_.find(peer.gid); found != shared_.end())
        return found->second.lock();
    std::shared_ptr<Place> place(new Place(), [this, gid = peer.gid](const Place *last) {
        shared_.erase(gid);
        delete last;
    });
    shared_.emplace(peer.gid, place);
    return place;
}

void ConnectionLimit::move(Place &place, Places &to)
{
    unlist(place);
    to.push(place);
    ++to.size;
    place.list = &to;
}

void ConnectionLimit::unlist(Place &place)
{
    if (Places *list = std::exchange(place.list, nullptr)) {
        list->remove(place);
        --list->size;
    }
}

void ConnectionLimit::set_emptying(Place &place, bool emptying)
{
    if (std::exchange(place.emptying, emptying) != emptying && place.list == &taken_)
        emptying ? ++emptying_ : --emptying_;
}

bool ConnectionLimit::has_room_for(Need need) const
{
    return taken_.size < limit_ && (need == Need::answer || calling_ < limit_ / 2);
}

/// Lets in all who wait for it.
void ConnectionLimit::open(Place &place)
{
    move(place, place.list == &excused_ ? excused_ : taken_);
    if (share_)
        timer_.fire_at_tick();
    while (Tenant *tenant = place.waiting.first()) {
        place.waiting.remove(*tenant);
        place.inside.push(*tenant);
        tenant->status_ = Tenant::Status::inside;
        tenant->calling_ &= place.list == &taken_;
        calling_ += tenant->calling_ ? 1 : 0;
        tenant->admitted();
    }
}

void ConnectionLimit::shed()
{
    shedding_ = true;
    timer_.fire_now();
}

void ConnectionLimit::tick(util::Time now)
{
    follow_share(now);
    const util::Duration step =
        std::min<util::Duration>(now - std::exchange(last_look_, now), kLongestStep);
    for (Places *queue : {&answers_, &calls_})
        queue->stalled = queue->size > 0 ? queue->stalled + step : util::Duration{};
    admit();
    if (std::max(answers_.stalled, calls_.stalled) >= kLongestStall) {
        excuse(answers_.stalled < kLongestStall && calling_ >= limit_ / 2);
        admit();
    }
    const size_t emptying = emptying_;
    make_room();
    const bool is_shrinking = emptying_ > emptying && taken_.size - emptying_ > limit_;
    if (answers_.size + calls_.size > 0 || is_shrinking)
        timer_.fire_by(now + kLookEvery);

    if (now >= next_sweep_) {
        next_sweep_ = now + kLongestStall;
        for (Place *place = excused_.first(); place; place = place->after)
            try_to_empty(*place);
    }
    if (excused_.size > 0)
        timer_.fire_by(next_sweep_);
}

/// Another domain can run short at any time while this one has handles.
void ConnectionLimit::follow_share(util::Time now)
{
    if (!share_ || taken_.size + excused_.size == 0)
        return;
    timer_.fire_at_tick();
    if (now < next_share_ || counting_.running())
        return;
    next_share_ = now + kShareEvery;
    if (!share_->is_shared()) {
        limit_ = usual_;
        return;
    }
    counting_.start(
        worker_.chores(), [share = share_] { return std::make_shared<size_t>(share->size()); },
        [this](const Job::Result &result) {
            limit_ = std::max(*result.get<size_t>(), kLeastLimit);
            timer_.fire_now();
        });
}

void ConnectionLimit::admit()
{
    const auto admit_one = [this](Places &queue, Need need) {
        if (queue.size == 0 || !has_room_for(need))
            return false;
        queue.stalled = {};
        open(*queue.first());
        return true;
    };
    // Answers go first, but one call is always under way.
    if (calling_ == 0)
        admit_one(calls_, Need::call);
    while (admit_one(answers_, Need::answer) || admit_one(calls_, Need::call)) {
    }
}

/// A place that is busy is in use, and so goes to the end.
void ConnectionLimit::make_room()
{
    const size_t callers = limit_ / 2 - std::min(calling_, limit_ / 2);
    const size_t wanted = answers_.size + std::min(calls_.size, callers);
    bool shedding = std::exchange(shedding_, false) && emptying_ == 0;
    for (size_t looks = std::min(taken_.size, kPlacesPerLook);
         looks > 0 && (shedding || taken_.size - emptying_ + wanted > limit_); --looks) {
        Place &place = *taken_.first();
        move(place, taken_);
        shedding &= !try_to_empty(place);
    }
}

bool ConnectionLimit::try_to_empty(Place &place)
{
    if (place.emptying)
        return false;
    for (const Tenant *tenant = place.inside.first(); tenant; tenant = tenant->after)
        if (!tenant->can_leave())
            return false;
    set_emptying(place, true);
    for (Tenant *tenant = place.inside.first(); tenant; tenant = tenant->after)
        tenant->asked_to_leave();
    return true;
}

void ConnectionLimit::excuse(bool only_callers)
{
    inform(FI_LOG_EP_CTRL, "going past the limit of %zu connections, as too few become idle",
           limit_);
    for (Place *next = taken_.first(); next;) {
        Place &place = *std::exchange(next, next->after);
        const size_t callers = calling_;
        for (Tenant *tenant = place.inside.first(); tenant; tenant = tenant->after)
            tenant->answered();
        if (only_callers && calling_ == callers)
            continue;
        emptying_ -= place.emptying ? 1 : 0;
        move(place, excused_);
    }
}

} // namespace vcntr
