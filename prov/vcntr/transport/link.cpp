// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/link.hpp"

#include "vcntr/log.hpp"
#include "vcntr/transport/port.hpp"

namespace vcntr {
namespace {

/// How long a port that closes waits for its peers, which is enough for a few retransmissions.
constexpr std::chrono::milliseconds kLinger{500};
constexpr std::chrono::microseconds kDrainPause{200};

} // namespace

template <class Visit>
void Link::for_each_lane(Visit visit) const
{
    for (const auto &lane : lanes_)
        if (lane)
            visit(*lane);
}

[[gnu::noinline]] Lane &Link::add_lane(LaneKind kind)
{
    // Kinds that no device tells apart share a lane.
    LaneKind actual = kind;
    if (!port_.counts_own_work()) {
        if (kind == LaneKind::control)
            actual = LaneKind::message;
        else if (kind == LaneKind::bounced ||
                 (kind == LaneKind::bulk && !(address_.flags & Address::kCountsRemoteRma)))
            actual = LaneKind::rma;
    }

    std::unique_ptr<Lane> &lane = lanes_[static_cast<size_t>(actual)];
    if (!lane)
        lane = port_.make_lane(*this, actual);
    if (peer_wants_notices_)
        lane->send_notices();
    by_kind_[static_cast<size_t>(kind)] = lane.get();
    return *lane;
}

uint32_t Link::max_rdma() const
{
    return std::min(address_.max_rdma(), port_.address().max_rdma());
}

const Route &Link::route()
{
    if (!route_)
        route_ = port_.network().route(address_.port());
    return route_;
}

void Link::settle()
{
    for_each_lane([](Lane &lane) { lane.settle(); });
}

bool Link::idle() const
{
    return std::ranges::all_of(lanes_, [](const auto &lane) { return !lane || lane->idle(); });
}

void Link::probe()
{
    for (const LaneKind kind : {LaneKind::message, LaneKind::control})
        if (const auto &lane = lanes_[static_cast<size_t>(kind)]; lane && error_ == 0)
            lane->probe();
}

void Link::fail(int error, const char *why)
{
    if (error_ != 0)
        return;
    lose(error, why);
    cut_off();
}

void Link::lose(int error, const char *why)
{
    // A peer that closes is no cause for a warning, but work that it leaves undone is.
    (error == FI_ECONNRESET && !has_user_work() ? inform : warn)(
        FI_LOG_EP_CTRL, "giving up on %s: %s", address_.text().c_str(), why);
    error_ = error;
    announcement_.reset();

    // The peer must not go on reading what is about to be reported as failed.
    port_.shut_out(*this);
    for_each_lane([](Lane &lane) { lane.abort(); });
    port_.client().lost(*this);
}

void Link::cut_off()
{
    drain_by_ = util::kNever;
    for_each_lane([](Lane &lane) { lane.cut_off(); });
    if (met_)
        say_goodbye();
    else
        error_ = 0;
}

void Link::try_to_tell(Handshake::Type type)
{
    try {
        tell({.type = type});
    } catch (const Error &) {
        report_exception(FI_LOG_EP_CTRL); // the peer finds out by a timeout instead
    }
}

void Link::tell(Handshake packet)
{
    port_.send(*this, packet);
}

void Link::handle(const Handshake &packet)
{
    using Type = Handshake::Type;
    if (error_ != 0) {
        if (packet.type != Type::goodbye && drain_by_ == util::kNever)
            say_goodbye();
        return;
    }
    learn_flags(packet.flags);

    switch (packet.type) {
    case Type::request:
        met_ = true;
        accept(packet);
        break;
    case Type::accept:
        met_ = true;
        if (const auto &lane = lanes_[static_cast<size_t>(packet.lane)])
            lane->accepted(packet);
        break;
    case Type::ping:
        tell({.type = Type::pong});
        break;
    case Type::pong:
        announcement_.reset();
        break;
    case Type::leaving:
    case Type::goodbye:
        // Its last messages, acknowledgements among them, have arrived before this.
        port_.take_earlier_messages();
        met_ = true;
        if (packet.type == Type::goodbye) {
            fail(FI_ECONNRESET, "it has closed its endpoint, or given up on this one");
        } else if (error_ == 0) {
            lose(FI_ECONNRESET, "it has closed its endpoint");
            drain_by_ = util::Clock::now() + kLinger;
            run_parting(util::Clock::now());
        }
        break;
    }
}

void Link::learn_flags(uint8_t flags)
{
    if (!(flags & Handshake::kWantsNotices) || std::exchange(peer_wants_notices_, true))
        return;
    word_lane = nullptr;
    for_each_lane([](Lane &lane) { lane.send_notices(); });
    port_.client().notices_wanted();
}

void Link::accept(const Handshake &request)
{
    const std::optional<uint32_t> qpn = port_.accept(*this, request);
    if (!qpn)
        return;
    is_target_ = true;
    is_rma_target_ |= counted_at_target(request.lane);
    tell({.type = Handshake::Type::accept,
          .lane = request.lane,
          .epoch = request.epoch,
          .qpn = *qpn});
}

void Link::announce()
{
    if (is_rma_target_ && error_ == 0) {
        announcement_.emplace();
        ping();
    }
}

void Link::ping()
{
    announcement_->sent(port_.network());
    tell({.type = Handshake::Type::ping});
}

void Link::leave()
{
    if (is_target_ && error_ == 0) {
        leave_by_ = util::Clock::now() + kLinger;
        run_parting(util::Clock::now());
    }
}

void Link::run_parting(util::Time now)
{
    Network &network = port_.network();
    if (drain_by_ != util::kNever && (idle() || now >= drain_by_))
        cut_off();
    else if (drain_by_ != util::kNever)
        network.wake_by(now + kDrainPause);

    if (!leaving())
        return;
    if (now >= leave_by_) {
        leave_by_ = util::kNever;
    } else if (now >= leaving_.due()) {
        leaving_.sent(network);
        try_to_tell(Handshake::Type::leaving);
    }
    network.wake_by(std::min(std::max(leaving_.due(), now + kDrainPause), leave_by_));
}

void Link::tick(util::Time now)
{
    run_parting(now);
    for_each_lane([&](Lane &lane) { lane.tick(now); });

    if (announcement_ && now < announcement_->due())
        port_.network().wake_by(announcement_->due());
    else if (announcement_ && !announcement_->exhausted(port_.network()))
        ping();
    else if (announcement_)
        fail(FI_EHOSTUNREACH, "it has not answered within FI_VCNTR_TIMEOUT");

    if (error_ != 0) {
        port_.forget(*this);
        if (idle()) {
            by_kind_ = {};
            lanes_ = {};
        }
    }
}

} // namespace vcntr
