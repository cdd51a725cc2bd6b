// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/engine.hpp"

#include "util/thread.hpp"

#include <cstdio>

#include <sys/epoll.h>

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

} // namespace

Engine::Engine(Port &port)
    : port_(port), listener_(port.settings.is_srd() ? kSrdNumbers : kUnicastLids),
      epoll_(util::checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"))
{
    if (port.settings.is_srd())
        srd_ =
            std::make_unique<srd::Nic>(port, *board_, [this](uint16_t lid) { return dial(lid); });
    board_->asleep = true;
    watch(listener_.fd());
    watch(kick_.get());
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

void Engine::withdraw_offers(uint32_t lkey)
{
    if (srd_)
        srd_->withdraw_offers(lkey);
    for (Requester *requester : roster_.requesters.active())
        requester->withdraw_offers([&](const Offer &offer) { return offer.lkey == lkey; });
    for (Responder *responder : roster_.responders.active())
        responder->await_help([&](const Packet &request) { return request.key == lkey; });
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
    if (qp.sq.completed == qp.sq.head || qp.is_stranded())
        return;
    if (qp.state == IBV_QPS_ERR) {
        qp.enter_error();
    } else if (qp.qp_type == IBV_QPT_UD) {
        transmit_datagrams(qp);
    } else if (Requester *requester = reach(qp.attr.ah_attr.dlid)) {
        requester->adopt(qp);
        requester->transmit(qp);
    } else {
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
        Requester *requester =
            port_.faults.hits(SHMVERBS_FAULT_DROP_DATAGRAM) ? nullptr : reach(send.address >> 32);
        if (requester)
            requester->send_datagram(qp, send);
        qp.complete_send();
    }
}

Requester *Engine::reach(uint16_t lid) noexcept
{
    try {
        if (Requester *known = roster_.requester_for(lid)) {
            roster_.enlist(*known);
            return known;
        }
        std::optional<Channel> channel = kUnicastLids.contains(lid) ? dial(lid) : std::nullopt;
        if (!channel)
            return nullptr;
        return &roster_.requesters.add(std::make_unique<Requester>(port_, std::move(*channel)));
    } catch (const std::bad_alloc &) {
        return nullptr;
    }
}

std::optional<Channel> Engine::dial(uint16_t lid) noexcept
{
    try {
        Reached<Socket> reached = dialer_.dial(lid);
        if (!reached.link)
            return std::nullopt;
        std::optional<Channel> channel = Channel::open(std::move(reached.link), this->lid(), lid);
        if (channel) {
            watch(channel->fd());
            complained_ = false;
        }
        return channel;
    } catch (const std::exception &error) {
        complain("reach", error);
        return std::nullopt;
    }
}

void Engine::complain(const char *action, const std::exception &error)
{
    if (!complained_.exchange(true))
        (void)std::fprintf(stderr, "shmverbs: cannot %s a peer: %s\n", action, error.what());
}

/// Waits for the sockets, and handles those that are ready.
void Engine::await_events(int timeout)
{
    if (deaf_until_ != util::kNever) {
        const int left = util::poll_timeout(deaf_until_);
        timeout = timeout < 0 ? left : std::min(timeout, left);
        if (left == 0)
            set_deaf_until(util::kNever);
    }
    std::array<epoll_event, 16> events{};
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
    for (int index = 0; index < count; ++index) {
        try {
            handle(events[index].data.fd);
        } catch (const std::exception &error) {
            complain("accept", error);
            set_deaf_until(Clock::now() + kDeafness); // the listener stays readable
        }
    }
}

void Engine::set_deaf_until(util::Time time)
{
    deaf_until_ = time;
    epoll_event event{time == util::kNever ? uint32_t{EPOLLIN} : 0, {}};
    event.data.fd = listener_.fd();
    epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, listener_.fd(), &event);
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

void Engine::watch(int fd)
{
    epoll_event event{EPOLLIN, {}};
    event.data.fd = fd;
    util::checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

void Engine::handle(int fd)
{
    if (fd == kick_.get()) {
        kick_.clear();
        summoned_ = true;
    } else if (fd == listener_.fd()) {
        if (Socket caller = listener_.accept()) {
            const int number = caller.get();
            watch(number);
            callers_.emplace(number, std::move(caller));
        }
    } else if (auto caller = callers_.extract(fd)) {
        greet(std::move(caller.mapped()));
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

void Engine::greet(Socket socket)
{
    std::optional<Channel> channel = Channel::adopt(std::move(socket), board_memory_);
    if (!channel)
        return;
    complained_ = false;
    const Guard guard(*this);
    if (srd_)
        srd_->accept(std::move(*channel));
    else
        roster_.responders.add(std::make_unique<Responder>(port_, std::move(*channel)));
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
