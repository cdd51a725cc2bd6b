// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/connection.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

/// How long a port that closes waits for its peers, which is enough for a few retransmissions.
constexpr std::chrono::milliseconds kLinger{500};
constexpr std::chrono::microseconds kDrainPause{200};
/// How often the connections to a silent peer are tested. An RC probe takes as long to fail.
constexpr std::chrono::seconds kProbeEvery{1};
/// How often a lost peer that is back is looked at, until its old lanes have drained.
constexpr std::chrono::milliseconds kRegainPause{10};

} // namespace

template <class Visit>
void CmConnection::for_each_lane(Visit visit) const
{
    for (const auto &lane : lanes_)
        if (lane)
            visit(*lane);
    // By index, as a visit can add one.
    for (size_t index = 0; index < pooled_.size(); ++index)
        if (pooled_[index].lane)
            visit(*pooled_[index].lane);
}

CmLane &CmConnection::add_lane(LaneKind kind)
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

    std::unique_ptr<CmLane> &lane = lanes_[static_cast<size_t>(actual)];
    if (!lane)
        lane = port_.make_lane(*this, {actual}, 0);
    lane->send_notices(notices_);
    by_kind_[static_cast<size_t>(kind)] = lane.get();
    return *lane;
}

CmLane *CmConnection::pooled_lane(const Path &path)
{
    for (const auto &[lane, retired] : pooled_)
        if (lane && !retired && lane->path() == path)
            return lane->refused() ? nullptr : lane.get();

    // The inbox has a lane that is counted and one that is not.
    constexpr size_t kNotOptional = 2;
    const size_t index =
        std::ranges::find_if(pooled_, std::logical_not(), &Pooled::lane) - pooled_.begin();
    if (path.optional() && index >= Handshake::kMaxSlots - kNotOptional)
        return nullptr;
    pooled_.resize(std::max(pooled_.size(), index + 1));
    pooled_[index] = {port_.make_lane(*this, path, index + 1)};
    pooled_[index].lane->send_notices(notices_);
    return pooled_[index].lane.get();
}

bool CmConnection::drain(const CounterGroup &group)
{
    bool idle = true;
    for_each_lane([&](CmLane &lane) {
        if (lane.path().from == &group && !lane.idle()) {
            lane.settle();
            idle = false;
        }
    });
    return idle;
}

void CmConnection::drop_lanes(const CounterGroup &group)
{
    for (size_t index = 0; index < pooled_.size(); ++index)
        if (pooled_[index].lane && pooled_[index].lane->path().from == &group)
            drop(index);
}

void CmConnection::drop(size_t index)
{
    pooled_[index].lane->abort();
    pooled_[index] = {};
}

/// The peer keeps the groups at which they end until it has the pong.
void CmConnection::drop_retired()
{
    bool remain = false;
    for (size_t index = 0; index < pooled_.size(); ++index) {
        if (pooled_[index].retired && pooled_[index].lane->idle())
            drop(index);
        remain |= pooled_[index].retired;
    }
    if (remain)
        port_.network().wake_by(util::Clock::now() + kDrainPause);
    else if (std::exchange(pong_owed_, false) && error_ == 0)
        try_to_tell(Handshake::Type::pong);
}

size_t CmConnection::open_lanes() const
{
    size_t count = 0;
    for_each_lane([&](const CmLane &lane) { count += lane.is_open() ? 1 : 0; });
    return count;
}

void CmConnection::add_qp_numbers(std::vector<uint32_t> &numbers) const
{
    for_each_lane([&](const CmLane &lane) {
        if (const std::optional<uint32_t> number = lane.qp_number())
            numbers.push_back(*number);
    });
}

uint32_t CmConnection::max_rdma() const
{
    return std::min(address_.max_rdma(), port_.address().max_rdma());
}

const Route &CmConnection::route()
{
    if (!route_)
        route_ = port_.network().route(address_.port());
    return route_;
}

void CmConnection::settle()
{
    for_each_lane([](CmLane &lane) { lane.settle(); });
}

bool CmConnection::idle() const
{
    bool idle = true;
    for_each_lane([&](const CmLane &lane) { idle &= lane.idle(); });
    return idle;
}

size_t CmConnection::silent() const
{
    size_t sum = 0;
    for_each_lane([&](const CmLane &lane) { sum += lane.silent(); });
    return sum;
}

void CmConnection::probe()
{
    if (!open_lane(LaneKind::message) && error_ == 0)
        lane(LaneKind::control); // for the pooled lanes
    for (const LaneKind kind : {LaneKind::message, LaneKind::control})
        if (const auto &lane = lanes_[static_cast<size_t>(kind)]; lane && error_ == 0)
            lane->probe();
}

bool CmConnection::sound_lanes(bool probe)
{
    // The marker of a lane for RMA uses up a receive, so those come last.
    for (const bool rma : {false, true}) {
        bool any = false;
        for_each_lane([&](CmLane &lane) {
            if (!lane.is_open() || carries_rma(lane.path().kind) != rma)
                return;
            any = true;
            if (probe)
                lane.probe();
        });
        if (any)
            return true;
    }
    return false;
}

void CmConnection::fail(int error, const char *why)
{
    if (error_ != 0)
        return;
    lose(error, why);
    cut_off();
}

void CmConnection::end(int error, const char *why)
{
    if (std::exchange(ended_, true))
        return;
    lose(error, why);
    cut_off();
}

void CmConnection::lose(int error, const char *why)
{
    // A peer that closes is no cause for a warning, but work that it leaves undone is.
    (error == FI_ECONNRESET && !has_user_work() ? inform : warn)(
        FI_LOG_EP_CTRL, "giving up on %s: %s", address_.text().c_str(), why);
    error_ = error;
    is_back_ = false;
    pings_.reset();
    silence_.end();
    port_.shut_out(*this);
    for_each_lane([](CmLane &lane) { lane.abort(); });
    port_.client().lost(*this);
}

void CmConnection::cut_off()
{
    drain_by_ = util::kNever;
    for_each_lane([](CmLane &lane) { lane.cut_off(); });
    if (ended_ && met_)
        say_goodbye();
}

void CmConnection::retry()
{
    if (error_ != 0 && !ended_ && !pings_ && !is_back_)
        start_pings(false);
}

void CmConnection::regain()
{
    inform(FI_LOG_EP_CTRL, "%s answers again", address_.text().c_str());
    error_ = 0;
    is_back_ = disowned_ = false;
    // It has missed what was announced meanwhile, and its lanes may lead to stopped QPs.
    start_pings(false);
    port_.client().regained(*this);
}

void CmConnection::try_to_tell(Handshake::Type type)
{
    try {
        tell({.type = type, .epoch = generation_});
    } catch (const Error &) {
        report_exception(FI_LOG_EP_CTRL); // the peer finds out by a timeout instead
    }
}

void CmConnection::tell(Handshake packet)
{
    packet.era = era_;
    port_.send(*this, packet);
}

void CmConnection::handle(const Handshake &packet)
{
    using Type = Handshake::Type;
    if (ended_) {
        if (packet.type != Type::goodbye && drain_by_ == util::kNever)
            say_goodbye();
        return;
    }
    // Anything else can come from a peer that does not hear this end.
    const bool is_answer =
        packet.type == Type::accept || packet.type == Type::refuse || packet.type == Type::pong;
    if (is_answer) {
        silence_.end();
        last_handshake = IBV_WC_SUCCESS;
    }
    if (error_ != 0 && packet.type != Type::leaving && packet.type != Type::goodbye)
        return handle_while_lost(packet, is_answer);
    learn(packet);

    switch (packet.type) {
    case Type::request:
        met_ = true;
        accept(packet);
        break;
    case Type::accept:
    case Type::refuse:
        met_ = true;
        for_each_lane([&](CmLane &lane) { lane.answered(packet); });
        break;
    case Type::ping:
        pong_owed_ = true;
        port_.network().wake_by(util::Clock::now());
        break;
    case Type::pong:
        if (packet.epoch == port_.generation())
            pings_.reset();
        break;
    case Type::leaving:
    case Type::goodbye:
        // Its last messages, acknowledgements among them, have arrived before this.
        port_.take_earlier_messages();
        met_ = true;
        if (packet.type == Type::goodbye) {
            end(FI_ECONNRESET, "it has closed its endpoint, or given up on this one");
        } else if (!std::exchange(ended_, true)) {
            lose(FI_ECONNRESET, "it has closed its endpoint");
            drain_by_ = util::Clock::now() + kLinger;
            run_parting(util::Clock::now());
        }
        break;
    }
}

/// The peer repeats whatever else it wants an answer to.
void CmConnection::handle_while_lost(const Handshake &packet, bool is_answer)
{
    // It may have given this end up too.
    if (packet.type == Handshake::Type::ping)
        try_to_tell(Handshake::Type::pong);
    is_back_ |= is_answer;
    retry();
    port_.network().wake_by(util::Clock::now());
}

void CmConnection::learn(const Handshake &packet)
{
    constexpr uint8_t kNotices = Handshake::kWantsWriteNotices | Handshake::kWantsReadNotices;
    if (const uint8_t further = packet.flags & kNotices & ~notices_) {
        notices_ |= further;
        for_each_lane([&](CmLane &lane) { lane.send_notices(notices_); });
    }

    if (static_cast<int32_t>(packet.era - peers_era_) > 0) {
        peers_era_ = packet.era;
        for_each_lane([](CmLane &lane) { lane.doubt(); });
    }
    const bool answers =
        packet.type == Handshake::Type::accept || packet.type == Handshake::Type::refuse;
    const bool first = answers && counted_at_target(packet.lane) && !std::exchange(heard_, true);
    routes_by_key_ |= (packet.flags & Handshake::kRoutesByKey) != 0;
    routes_nothing_ = heard_ && !routes_by_key_;
    learn_generation(packet.generation);
    if (first)
        port_.client().routes_changed(*this);
}

void CmConnection::learn_generation(uint32_t generation)
{
    if (static_cast<int32_t>(generation - generation_) <= 0)
        return;
    generation_ = generation;
    for (size_t index = 0; index < pooled_.size(); ++index) {
        CmLane *lane = pooled_[index].lane.get();
        if (lane && lane->path().to != 0 && lane->path().to != Path::kDirectRecv) {
            pooled_[index].retired = true;
            lane->settle();
        }
    }
    port_.client().routes_changed(*this);
}

void CmConnection::accept(const Handshake &request)
{
    Handshake answer{.type = Handshake::Type::refuse, .lane = request.lane, .epoch = request.epoch};
    try {
        const std::optional<uint32_t> qpn = port_.accept(*this, request);
        if (!qpn)
            return;
        answer.type = Handshake::Type::accept;
        answer.qpn = *qpn;
        port_.complete(answer);
    } catch (const Error &) {
        report_exception(FI_LOG_EP_CTRL);
    }
    is_target_ = true;
    is_rma_target_ |= counted_at_target(request.lane);
    tell(answer);
}

void CmConnection::announce()
{
    if (is_rma_target_ && error_ == 0)
        start_pings(true);
}

void CmConnection::check_alive()
{
    if (met_ && error_ == 0 && !pings_)
        start_pings(false);
}

void CmConnection::start_pings(bool announcing)
{
    pings_.emplace();
    announcing_ = announcing;
    ping();
}

void CmConnection::ping()
{
    pings_->sent(port_.network());
    try_to_tell(Handshake::Type::ping);
}

void CmConnection::watch_silence(util::Time now)
{
    DeviceContext &network = port_.network();
    bool awaited = pings_.has_value();
    for_each_lane([&](const CmLane &lane) { awaited |= lane.connecting(); });
    if (!awaited || is_back_)
        return silence_.end();

    if (now >= silence_.next_look(now, network.timeout)) {
        const auto query = network.device.verbs().query_peer;
        const bool gone =
            query && route_ && query(route_.get(), address_.qpn, address_.qkey) == ECONNREFUSED;
        const bool probe = now >= next_probe_;
        next_probe_ = probe ? now + kProbeEvery : next_probe_;
        const Sign sign = gone ? Sign::gone : port_.sound(*this, probe);
        if (silence_.note(sign, now, network.timeout))
            give_up_for(sign);
    }
    network.wake_by(silence_.next_look(now, network.timeout));
}

void CmConnection::give_up_for(Sign sign)
{
    if (sign == Sign::gone)
        return end(FI_EHOSTUNREACH, "its endpoint is closed, or its process has ended");
    const std::optional<Sign> last = sign == Sign::nothing ? port_.sound_inlets(*this) : sign;
    if (last == Sign::answers)
        silence_.end();
    if (!last || last == Sign::answers)
        return;
    disowned_ = sign == Sign::refuses;
    lose(FI_EHOSTUNREACH, disowned_ ? "its device says that it has no such endpoint"
                                    : "it has not answered within FI_VCNTR_TIMEOUT");
    cut_off();
}

void CmConnection::leave()
{
    if (is_target_ && error_ == 0) {
        leave_by_ = util::Clock::now() + kLinger;
        run_parting(util::Clock::now());
    }
}

void CmConnection::run_parting(util::Time now)
{
    DeviceContext &network = port_.network();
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

void CmConnection::tick(util::Time now)
{
    run_parting(now);
    for_each_lane([&](CmLane &lane) { lane.tick(now); });
    drop_retired();

    watch_silence(now);
    if (pings_ && now < pings_->due())
        port_.network().wake_by(pings_->due());
    else if (announcing() && pings_->exhausted(port_.network()))
        fail(FI_EHOSTUNREACH, "it has not taken note of a bind within FI_VCNTR_TIMEOUT");
    else if (pings_)
        ping();

    if (error_ == 0)
        return;
    port_.forget(*this);
    // Its next work would fail on a lane that it takes for connected, so it must learn of the era.
    if (is_target_ && era_ > 0 && !ended_ && !pings_ && now >= next_probe_) {
        next_probe_ = now + kProbeEvery;
        try_to_tell(Handshake::Type::ping);
    }
    if (idle()) {
        by_kind_ = {};
        lanes_ = {};
        pooled_.clear();
        if (is_back_)
            regain();
    } else if (is_back_) {
        port_.network().wake_by(now + kRegainPause);
    }
}

} // namespace vcntr
