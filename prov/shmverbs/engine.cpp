// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/engine.hpp"

#include "util/thread.hpp"

#include <cstdio>

#include <sys/epoll.h>
#include <sys/resource.h>

namespace shmverbs {
namespace {

using namespace std::chrono_literals;
using util::Clock;

/// While the application polls, peers do not ring, and the thread checks at growing intervals that
/// it still does. Each check interrupts a busy CPU.
constexpr int kFirstNapMs = 1;
constexpr int kLongestNapMs = 8;
/// A peer that has just missed the request to ring nearly always has its packet in view within the
/// first of these. The thread wakes for the second, in case it has not.
constexpr auto kSettle = 2us;
constexpr auto kLastLook = 20ms;
/// How long the thread works before it looks at its sockets.
constexpr auto kShift = 1ms;
/// How often it looks at stranded QPs.
constexpr int kReviewMs = 1;
/// How long callers wait after one could not be accepted, which is for want of descriptors.
constexpr auto kDeafness = 50ms;
/// How many callers it accepts before it goes back to work.
constexpr int kCallersInARow = 64;
/// The pause before another try at peers that could not be reached, and how often it doubles.
constexpr auto kFirstRedial = 4ms;
constexpr unsigned kRedialDoublings = 5;
/// How often it asks about the processes for which it has no lifeline.
constexpr auto kPatrol = 200ms;

/// Lifelines are a luxury, and leave most of a process's descriptors to channels.
bool can_spare(const util::Fd &descriptor)
{
    rlimit files{};
    return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           static_cast<rlim_t>(descriptor.get()) < files.rlim_cur / 4;
}

} // namespace

Engine::Engine(Port &port)
    : port_(port), listener_(port.settings.is_srd() ? kSrdNumbers : kUnicastLids),
      epoll_(util::checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"))
{
    if (port.settings.is_srd())
        srd_ =
            std::make_unique<srd::Nic>(port, *board_, [this](uint16_t lid) { return dial(lid); });
    board_->asleep = true;
    watch(listener_.fd(), EPOLLIN);
    watch(kick_.get(), EPOLLIN);
    thread_ = util::start_thread("shmverbs", [this] { run(); });
}

Engine::~Engine()
{
    stopping_ = true;
    kick_.signal();
    thread_.join();
    // The application need not have destroyed its QPs or regions.
    for (Requester *requester : roster_.requesters.active())
        requester->withdraw_offers([](const Offer &) { return true; });
    for (Responder *responder : roster_.responders.active())
        responder->await_help([](const Packet &) { return true; });
}

void Engine::hand_over()
{
    port_.attendance.reset();
    summoned_ = true;
    fall_asleep();
    // What arrived before that has rung no bell.
    if (progress_any())
        kick_.signal();
}

void Engine::leave_srd()
{
    if (srd_->busy() && std::exchange(may_be_asleep_, false))
        kick_.signal();
}

bool Engine::is_gone(uint16_t lid, uint32_t qpn, uint32_t qkey)
{
    const Channel *known = with_roster([&](auto &roster) -> const Channel * {
        auto *requester = roster.requester_for(lid);
        return requester ? &requester->channel() : nullptr;
    });
    // A hang-up alone proves nothing: only the listener speaks for the context.
    if (known && !known->socket().has_hung_up() && !known->socket().peer_has_ended())
        return known->segment().bounces.has(qpn, qkey);
    try {
        return !(srd_ ? kSrdNumbers : kUnicastLids).contains(lid) || dialer_.dial(lid).gone;
    } catch (const std::exception &) {
        return false;
    }
}

void Engine::announce(const Qp &qp)
{
    if (qp.qp_type == IBV_QPT_UD)
        roster_.responders.for_each([&](Responder &responder) {
            responder.channel().segment().bounces.remove(qp.qp_num, qp.attr.qkey);
        });
}

void Engine::pause(bool paused)
{
    paused_ = paused;
    for (Responder *responder : std::vector(roster_.responders.active()))
        retire(*responder);
    kick_.signal();
}

void Engine::count_channels(shmverbs_stats &stats)
{
    with_roster([&](const auto &roster) {
        stats.channels = roster.requesters.size() + roster.responders.size();
        stats.polled_channels =
            roster.requesters.active().size() + roster.responders.active().size();
    });
}

bool Engine::try_withdraw(uint32_t lkey)
{
    bool withdrawn = !srd_ || srd_->try_withdraw(lkey);
    for (Requester *requester : roster_.requesters.active())
        withdrawn &= requester->withdraw_offers(
            [&](const Offer &offer) { return offer.lkey == lkey; }, Wait::no);
    for (const Responder *responder : roster_.responders.active())
        withdrawn &= !responder->is_helped_with(lkey);
    return withdrawn;
}

void Engine::await_help(const Qp &qp) const
{
    for (Responder *responder : roster_.responders.active())
        responder->await_help([&](const Packet &request) { return request.qpn() == qp.qp_num; });
}

[[gnu::noinline]] bool Engine::progress_requesters()
{
    bool moved = false;
    bool awaited = false;
    bool requesting = false;
    for (Requester *requester : roster_.requesters.active()) {
        moved |= requester->progress();
        awaited |= requester->awaited();
        requesting |= !requester->finished();
    }
    port_.polls_to_look = awaited ? 1 : requesting ? Port::kLeisure : 0;
    return moved;
}

void Engine::transmit_unconnected(Qp &qp)
{
    if (qp.sq.completed == qp.sq.head || qp.is_stranded() || qp.outbound.unreached)
        return;
    if (qp.state == IBV_QPS_ERR) {
        qp.enter_error();
    } else if (qp.qp_type == IBV_QPT_UD) {
        transmit_datagrams(qp);
    } else if (const auto [requester, gone] = reach(qp.attr.ah_attr.dlid); requester) {
        requester->adopt(qp);
        requester->transmit(qp);
    } else if (gone) {
        strand(qp);
    } else {
        await_channel(qp);
    }
}

void Engine::await_channel(Qp &qp) noexcept
{
    try {
        unreached_.push_back(qp.qp_num);
        qp.outbound.unreached = true;
    } catch (const std::bad_alloc &) {
        strand(qp);
    }
}

void Engine::strand(Qp &qp)
{
    if (qp.has_empty_cqs())
        return qp.fail_send(IBV_WC_RETRY_EXC_ERR);
    stranded_.add(qp);
    kick_.signal();
}

void Engine::transmit_datagrams(Qp &qp)
{
    while (qp.sq.sent != qp.sq.head) {
        Send &send = qp.sq[qp.sq.sent++];
        if (send.place == Send::Place::sges && !port_.regions.readable(qp.pd, send.sges())) {
            qp.fail_send(IBV_WC_LOC_PROT_ERR);
            return;
        }
        Requester *requester = port_.faults.hits(SHMVERBS_FAULT_DROP_DATAGRAM)
                                   ? nullptr
                                   : reach(send.address >> 32).link;
        if (requester)
            requester->send_datagram(qp, send);
        qp.complete_send();
    }
}

Reached<Requester *> Engine::reach(uint16_t lid) noexcept
{
    try {
        if (Requester *known = roster_.requester_for(lid)) {
            roster_.enlist(*known);
            return {known};
        }
        if (!kUnicastLids.contains(lid))
            return {.gone = true};
        auto [channel, gone] = dial(lid);
        if (!channel)
            return {.gone = gone};
        return {&roster_.requesters.add(std::make_unique<Requester>(port_, std::move(*channel)))};
    } catch (const std::bad_alloc &) {
        redial_later();
        return {};
    }
}

Reached<std::optional<Channel>> Engine::dial(uint16_t lid) noexcept
{
    // Calls that are bound to fail would keep the peers from taking those that are in transit.
    if (congested_)
        return {};
    try {
        auto [socket, gone] = dialer_.dial(lid);
        if (gone)
            return {.gone = true};
        if (socket) {
            if (std::optional<Channel> channel =
                    Channel::open(std::move(socket), this->lid(), lid)) {
                watch(channel->fd(), EPOLLIN);
                watch_process(*channel);
                complained_ = false;
                return {std::move(channel)};
            }
            // The kernel limits how many descriptors a user has in transit.
            congested_ = true;
        }
    } catch (const std::exception &error) {
        complain("reach", error);
    }
    redial_later();
    return {};
}

void Engine::redial_later()
{
    if (redial_.set(kFirstRedial * (1U << std::min(redials_, kRedialDoublings))))
        kick_.signal();
}

void Engine::redial()
{
    ++redials_;
    congested_ = false;
    try {
        if (srd_)
            srd_->redial();
    } catch (const std::bad_alloc &) {
        redial_later();
    }
    for (const uint32_t number : std::exchange(unreached_, {})) {
        if (Qp *qp = port_.qps.find(number); qp && std::exchange(qp->outbound.unreached, false)) {
            port_.note_posted(0, true);
            transmit(*qp);
        }
    }
    if (!redial_.is_set())
        redials_ = 0;
}

/// A socket does not hang up with its process if a forked child has it too.
void Engine::watch_process(Channel &channel)
{
    if (channel.socket().peer().pid == getpid())
        return;
    // It reports once, as it stays in the set after its close if this process has forked.
    if (util::Fd process = channel.socket().open_peer();
        process && can_spare(process) &&
        watch(EPOLL_CTL_ADD, process.get(), EPOLLIN | EPOLLONESHOT, -channel.peer_lid()))
        channel.lifeline = std::move(process);
    else if (patrol_.set(kPatrol))
        kick_.signal();
}

/// Makes the channels with that context hang up, if its process has ended.
void Engine::bury(uint16_t lid)
{
    const auto check = [&](const auto &crew) {
        for (auto *member : crew.group(lid))
            if (const Channel &channel = member->channel();
                channel.peer_lid() == lid && channel.socket().peer_has_ended())
                channel.socket().shut_down();
    };
    with_roster([&](auto &roster) {
        check(roster.requesters);
        check(roster.responders);
    });
}

/// Asks about the peers that have requests and no lifeline.
void Engine::patrol()
{
    with_roster([&](auto &roster) {
        roster.requesters.for_each([&](auto &requester) {
            if (requester.channel().lifeline)
                return;
            patrol_.set(kPatrol);
            if (!requester.finished())
                bury(requester.channel().peer_lid());
        });
    });
}

void Engine::complain(const char *action, const std::exception &error)
{
    if (complained_.exchange(true))
        return;
    // fprintf() would put a buffer of 8 KiB on the caller's stack.
    std::array<char, 160> line{};
    std::snprintf(line.data(), line.size(), "shmverbs: cannot %s a peer: %.100s\n", action,
                  error.what());
    (void)std::fputs(line.data(), stderr);
}

/// Waits for the sockets, and handles those that are ready.
void Engine::await_events(int timeout)
{
    if (deafness_.take())
        set_deaf(false);
    timeout = deafness_.limit(redial_.limit(patrol_.limit(timeout)));
    for (int round = 0; round < kCallersInARow && handle_events(timeout); ++round)
        timeout = 0;
}

/// Returns whether there was a caller.
bool Engine::handle_events(int timeout)
{
    bool called = false;
    std::array<epoll_event, 16> events{};
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
    for (int index = 0; index < count; ++index) {
        called |= events[index].data.fd == listener_.fd();
        try {
            handle(events[index].data.fd);
        } catch (const std::exception &error) {
            complain("accept", error);
            deafness_.set(kDeafness);
            set_deaf(true); // the listener stays readable
        }
    }
    return called;
}

void Engine::set_deaf(bool deaf)
{
    watch(EPOLL_CTL_MOD, listener_.fd(), deaf ? 0 : uint32_t{EPOLLIN}, listener_.fd());
    if (!deaf)
        for (const auto &[fd, caller] : callers_)
            watch(EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLONESHOT, fd);
}

void Engine::run()
{
    int timeout = -1;
    int nap = kFirstNapMs;
    util::Time nap_end;
    while (!stopping_) {
        await_events(stranded_.any() && timeout != 0 ? kReviewMs : timeout);
        if (stranded_.any()) {
            const Guard guard(*this);
            stranded_.review();
        }
        if (redial_.take()) {
            const Guard guard(*this);
            redial();
            summoned_ = true;
        }
        if (patrol_.take()) {
            const Guard guard(*this);
            patrol();
        }

        // Each channel still rings once after a nap has begun. By then the application may not have
        // had a CPU, and to take over would set all of them ringing again.
        if (!summoned_.exchange(false) && Clock::now() < nap_end) {
            timeout = util::poll_timeout(nap_end);
        } else if (port_.attendance.polling()) {
            port_.attendance.reset();
            nap_end = Clock::now() + std::chrono::milliseconds(nap);
            timeout = nap;
            nap = std::min(2 * nap, kLongestNapMs);
        } else {
            nap_end = {};
            timeout = work();
            nap = kFirstNapMs;
        }
    }
}

/// Returns how long the thread may then sleep.
int Engine::work()
{
    const util::Time shift_end = Clock::now() + kShift;
    Lingering lingering(crowded_until_);
    do {
        if (port_.attendance.polling())
            return 0;
        if (const Guard guard(*this); progress_any()) {
            if (Clock::now() > shift_end)
                return 0;
            lingering.worked();
        }
    } while (lingering.goes_on());

    const Guard guard(*this);
    sweep();
    fall_asleep();
    const util::Time now = Clock::now();
    while (Clock::now() < asked_at_ + kSettle)
        continue;
    if (progress_any())
        return 0;
    may_be_asleep_ = true;
    const util::Time last_look = now < asked_at_ + kLastLook ? asked_at_ + kLastLook : util::kNever;
    return util::poll_timeout(
        std::min(last_look, with_roster([](auto &roster) { return roster.next_timer(); })));
}

[[gnu::noinline]] void Engine::sweep()
{
    with_roster([](auto &roster) { roster.sweep(); });
}

void Engine::fall_asleep()
{
    if (with_roster([](auto &roster) { return roster.fall_asleep(); }))
        asked_at_ = Clock::now();
}

/// An event is named by its descriptor, or that of a lifeline by the negative of its peer's LID.
bool Engine::watch(int operation, int fd, uint32_t events, int name)
{
    epoll_event event{events, {}};
    event.data.fd = name;
    return epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
}

void Engine::watch(int fd, uint32_t events)
{
    if (!watch(EPOLL_CTL_ADD, fd, events, fd))
        throw std::system_error(errno, std::generic_category(), "epoll_ctl");
}

void Engine::handle(int fd)
{
    if (fd < 0) {
        const Guard guard(*this);
        bury(-fd);
    } else if (fd == kick_.get()) {
        kick_.clear();
        summoned_ = true;
    } else if (fd == listener_.fd()) {
        if (Socket caller = listener_.accept()) {
            const int number = caller.get();
            watch(number, EPOLLIN | EPOLLONESHOT);
            callers_.emplace(number, std::move(caller));
        }
    } else if (callers_.contains(fd)) {
        greet(fd);
    } else if (News news = take_doorbells(fd); news.hung_up) {
        hang_up(fd);
    } else {
        board_->asleep = false;
        if (!news.board)
            return;
        const Guard guard(*this);
        with_roster([&](auto &roster) { roster.introduce(fd, std::move(news.board)); });
    }
}

/// If it throws for want of a descriptor, the caller waits for the end of the deafness.
void Engine::greet(int fd)
{
    std::optional<Channel> channel = Channel::adopt(callers_.at(fd), board_memory_);
    callers_.erase(fd);
    if (!channel)
        return;
    complained_ = false;
    const Guard guard(*this);
    if (srd_)
        srd_->accept(std::move(*channel));
    else
        roster_.responders.add(std::make_unique<Responder>(port_, std::move(*channel)));
    watch(EPOLL_CTL_MOD, fd, EPOLLIN, fd);
}

void Engine::hang_up(int fd)
{
    // Closing is not enough where a forked child shares the socket.
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);

    const Guard guard(*this);
    if (srd_) {
        srd_->hang_up(fd, paused_);
    } else if (Responder *responder = roster_.responders.find(fd)) {
        responder->hung_up = true;
        roster_.responders.enlist(*responder);
        retire(*responder);
    } else if (Requester *requester = roster_.requesters.find(fd)) {
        requester->hang_up(stranded_);
        roster_.requesters.remove(*requester);
    }
}

void Engine::retire(Responder &responder)
{
    if (paused_ || !responder.hung_up)
        return;
    // Datagrams that the peer saw complete are still to be delivered.
    responder.drain();
    roster_.responders.remove(responder);
}

} // namespace shmverbs
