// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/connection.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

using Type = Handshake::Type;

/// How long an endpoint that closes waits for its peers, which is enough for a few retransmissions.
constexpr std::chrono::milliseconds kLinger{500};
/// How often lanes are looked at while they drain after an error, which can take a second.
constexpr std::chrono::milliseconds kAbortPause{10};
/// How often the connections to a silent peer are tested. An RC probe takes as long to fail.
constexpr std::chrono::seconds kProbeEvery{1};
/// A lost peer is pinged each time that its absence has grown by this fraction.
constexpr int kAbsencePerPing = 8;

} // namespace

CmConnection::CmConnection(CmIface &iface, const Address &address, void *context)
    : Connection(address, context, iface.is_nearby()), Links{}, iface_(iface),
      timer_(iface.context().worker.timers(), [this](util::Time now) { tick(now); }),
      session_(iface.next_session())
{
    max_rdma_ = nearby() ? iface_.context().device.max_rdma()
                         : std::min(address.max_rdma(), iface_.address().max_rdma());
}

Lane &CmConnection::lane(LaneKind kind)
{
    Lane &lane = lanes_.usual(kind);
    known_lanes_[static_cast<size_t>(kind)] = lane.refused() ? nullptr : &lane;
    return lane;
}

uint32_t CmConnection::own_generation() const
{
    return iface_.generation();
}

std::shared_ptr<const void> CmConnection::reserve_receives()
{
    return iface_.reserve_receives();
}

Address CmConnection::way() const
{
    return address().on(iface_.context().device);
}

size_t CmConnection::open_lanes() const
{
    size_t count = 0;
    lanes_.for_each([&](const CmLane &lane) { count += lane.is_open() ? 1 : 0; });
    return count;
}

void CmConnection::flush()
{
    lanes_.for_each([](CmLane &lane) { lane.flush(); });
}

size_t CmConnection::unsignalled() const
{
    size_t sum = 0;
    lanes_.for_each([&](const CmLane &lane) { sum += lane.unsignalled(); });
    return sum;
}

// Handshakes

void CmConnection::tell(Handshake packet)
{
    packet.era = era_;
    session_.stamp(packet);
    send(packet);
}

void CmConnection::send(Handshake &packet)
{
    if (!seat_.lets_send(packet))
        route_.hold_outgoing(packet);
    else if (reachable())
        iface_.send(*this, packet);
    else
        route_.send_later(packet);
}

void CmConnection::try_to_tell(Type type)
{
    try {
        const bool gives_up = type == Type::goodbye && ended_ && !closed_;
        tell({.type = type,
              .flags = static_cast<uint8_t>(gives_up ? Handshake::kGivesUp : 0),
              .epoch = generation_,
              .slot = type == Type::ping   ? wanted_context_
                      : type == Type::pong ? asked_context_
                                           : 0});
    } catch (const std::exception &) {
        iface_.report_failure(); // the peer finds out by a timeout instead
    }
}

void CmConnection::handle(const Handshake &packet)
{
    if (ended_) {
        if (packet.type != Type::goodbye && drain_by_ == util::kNever)
            say_goodbye();
        return timer_.fire_now(); // to give the address handle back
    }
    if (packet.type == Type::leaving || packet.type == Type::goodbye)
        return handle_parting(packet);
    if (packet.type == Type::request && error_ == 0 && !seat_.lets_accept())
        return hold(packet);
    if (packet.type == Type::request && !reachable())
        return route_.handle_later(packet);
    if (restarting_ || !is_current(packet))
        return;

    if (packet.answers()) {
        silence_.end();
        last_handshake = {};
    }
    if (error_ != 0)
        return handle_while_lost(packet);

    learn(packet);
    handle_contexts(packet);
    seat_.handle(packet);
    if (packet.type == Type::request && !iface_.takes(packet.lane)) {
        tell({.type = Type::busy, .lane = packet.lane, .epoch = packet.epoch});
    } else if (packet.type == Type::request) {
        accept(packet);
    } else if (packet.type == Type::accept || packet.type == Type::refuse) {
        answered(packet);
    } else if (packet.type == Type::disconnect) {
        consider_disconnect(packet);
    } else if (packet.type == Type::ping) {
        pong_owed_ = true;
        timer_.fire_now();
    } else if (packet.type == Type::pong && packet.epoch == iface_.generation()) {
        pings_.reset();
    }
}

void CmConnection::handle_contexts(const Handshake &packet)
{
    if (packet.type == Type::ping)
        asked_context_ = packet.slot;
    if (!packet.tells_of_context())
        return;
    iface_.client().found_context(*this, packet.slot,
                                  packet.has_kin() ? std::optional(packet.kin) : std::nullopt);
    if (packet.slot == wanted_context_)
        wanted_context_ = 0;
}

void CmConnection::hold(const Handshake &request)
{
    route_.hold_incoming(request);
    if (!seat_.withholds_handshakes())
        tell({.type = Type::busy, .lane = request.lane, .epoch = request.epoch});
}

/// Deals with a handshake of another session, and returns false for that.
bool CmConnection::is_current(const Handshake &packet)
{
    const Session::Verdict verdict = session_.judge(packet);
    if (verdict == Session::Verdict::for_earlier && packet.asks())
        try_to_tell(Type::restarted);
    if (verdict != Session::Verdict::restarted)
        return verdict == Session::Verdict::current;
    // With no message so far, there is nothing on which the two ends could disagree.
    if (disconnect_ || (idle() && iface_.client().may_restart(*this, {})))
        begin_restart();
    else
        end(FI_ECONNRESET, "it has given up on this endpoint");
    return false;
}

/// The peer repeats whatever else it wants an answer to.
void CmConnection::handle_while_lost(const Handshake &packet)
{
    // It may have given this end up too.
    if (packet.type == Type::ping)
        try_to_tell(Type::pong);
    is_back_ |= packet.answers();
    retry();
    timer_.fire_now();
}

void CmConnection::learn(const Handshake &packet)
{
    if (packet.flags & ~peers_flags_ & Handshake::kCountsLate)
        lanes_.for_each([](CmLane &lane) {
            if (counted_at_target(lane.path().kind) && lane.path().to == 0)
                lane.renew();
        });
    peers_flags_ |= packet.flags;
    counts_by_key_ = peers_flags_ & Handshake::kCountsByKey;
    counts_reads_by_key_ = peers_flags_ & Handshake::kCountsReadsByKey;
    wants_writes_told_ = peers_flags_ & Handshake::kWantsWriteNotifications;
    wants_reads_told_ = peers_flags_ & Handshake::kWantsReadNotifications;
    if (util::is_later(packet.era, peers_era_)) {
        peers_era_ = packet.era;
        lanes_.for_each([](CmLane &lane) { lane.doubt(); });
    }
    // A peer that has answered a request for such a lane announces each change from then on.
    const bool answers = packet.type == Type::accept || packet.type == Type::refuse;
    const bool first =
        answers && counted_at_target(packet.lane) && !std::exchange(knows_counters_, true);
    learn_generation(packet.generation);
    if (first)
        iface_.client().keys_changed(*this);
}

void CmConnection::learn_generation(uint32_t generation)
{
    if (!util::is_later(generation, generation_))
        return;
    generation_ = generation;
    lanes_.retire();
    timer_.fire_at_tick();
    iface_.client().keys_changed(*this);
}

void CmConnection::accept(const Handshake &request)
{
    met_ = is_target_ = true;
    Handshake answer{.type = Type::accept, .lane = request.lane, .epoch = request.epoch};
    if (counted_at_target(request.lane))
        iface_.note_rma_lane();
    try {
        if (!iface_.accept(*this, request, answer))
            return;
    } catch (const Error &) {
        iface_.report_failure();
        answer.type = Type::refuse;
    }
    is_rma_target_ |= answer.type != Type::busy && counted_at_target(request.lane);
    has_been_rma_target_ |= is_rma_target_;
    tell(answer);
}

void CmConnection::answered(const Handshake &answer)
{
    met_ = true;
    if (!disconnect_ || answer.epoch != disconnect_->epoch)
        return lanes_.for_each([&](CmLane &lane) { lane.answered(answer); });
    disconnect_.reset();
    paused_ = false;
    iface_.client().resumed(*this);
}

// Waiting for a silent peer

void CmConnection::announce()
{
    if (is_rma_target_ && error_ == 0)
        start_pings(true);
}

[[gnu::noinline]] void CmConnection::ping()
{
    if (!ended_ && !pings_ && !is_back_)
        start_pings(false);
}

void CmConnection::start_pings(bool announcing)
{
    pings_.emplace();
    announcing_ = announcing;
    send_ping();
}

void CmConnection::send_ping()
{
    if (iface_.context().queues.events.why_down() || seat_.withholds_handshakes())
        pings_->forgive();
    pings_->sent(timer_, iface_.context().timeout);
    try_to_tell(Type::ping);
}

void CmConnection::tick(util::Time now)
{
    const util::Duration timeout = iface_.context().timeout;
    run_parting(now);
    if (restarting_ && !ended_)
        return finish_restart(now);

    seat_.tick(now);
    lanes_.for_each([&](CmLane &lane) { lane.tick(now); });
    // The peer keeps the counters at which retired lanes end until it has the pong.
    if (!lanes_.drop_retired())
        timer_.fire_by(now + kDrainPause);
    else if (std::exchange(pong_owed_, false) && error_ == 0)
        try_to_tell(Type::pong);

    watch_silence(now);
    if (pings_ && pings_->is_due(timer_, now)) {
        if (announcing_ && pings_->exhausted(timeout))
            fail(FI_EHOSTUNREACH, "it has not taken note of a bind within FI_VCNTR_TIMEOUT");
        else
            send_ping();
    }
    if (error_ != 0) {
        clean_up(now);
    } else if (disconnect_ && disconnect_->retry.is_due(timer_, now)) {
        disconnect_->retry.sent(timer_, timeout);
        tell(
            {.type = Type::disconnect, .epoch = disconnect_->epoch, .counts = disconnect_->counts});
    }
}

bool CmConnection::awaits_peer() const
{
    return pings_ || (disconnect_ && error_ == 0) || seat_.awaits_peer() ||
           lanes_.any(&CmLane::awaits_peer);
}

void CmConnection::watch_silence(util::Time now)
{
    const DeviceContext &context = iface_.context();
    // A lane that is making a new QP, as after a failed probe, has had no answer either.
    const bool awaits = awaits_peer();
    if (!awaits && !is_back_ && lanes_.any(&CmLane::is_connecting))
        return;
    if (!awaits || is_back_ || seat_.withholds_handshakes())
        return silence_.end();

    if (now >= silence_.next_look(now, context.timeout)) {
        const auto query = context.device.verbs().query_peer;
        const bool gone = query && address_handle() &&
                          query(address_handle().get(), way().qpn, way().qkey) == ECONNREFUSED;
        const bool probe = now >= next_probe_;
        next_probe_ = probe ? now + kProbeEvery : next_probe_;
        const Sign sign = gone                               ? Sign::gone
                          : context.queues.events.why_down() ? Sign::cut_off
                                                             : iface_.diagnose(*this, probe);
        if (silence_.note(sign, now, context.timeout))
            give_up_for(sign);
    }
    timer_.fire_by(silence_.next_look(now, context.timeout));
}

void CmConnection::give_up_for(Sign sign)
{
    if (sign == Sign::gone)
        return end(FI_EHOSTUNREACH, "its endpoint is closed, or its process has ended");
    const std::optional<Sign> last = sign == Sign::nothing ? iface_.diagnose_targets(*this) : sign;
    if (last == Sign::answers)
        silence_.end();
    if (!last || last == Sign::answers)
        return;
    disowned_ = sign == Sign::refuses;
    lose(FI_EHOSTUNREACH,
         disowned_ ? "its device says that it has no such endpoint" : iface_.why_silent(*this));
    cut_off();
}

// Losing a peer, and getting it back

void CmConnection::fail(int error, const char *why)
{
    if (error_ != 0)
        return;
    lose(error, why);
    cut_off();
}

[[gnu::noinline]] void CmConnection::end(int error, const char *why)
{
    if (std::exchange(ended_, true))
        return;
    lose(error, why);
    cut_off();
}

void CmConnection::lose(int error, const char *why)
{
    if (const char *own_fault = ended_ ? nullptr : iface_.context().queues.events.why_down()) {
        error = FI_ENETDOWN;
        why = own_fault;
    }
    why_lost_ = why;
    // A peer that closes is no cause for a warning, but work that it leaves undone is.
    (closed_ && !iface_.client().has_work(*this) ? inform : warn)(
        FI_LOG_EP_CTRL, "giving up on %s: %s", address().text().c_str(), why);
    if (std::exchange(error_, error) == 0)
        lost_since_ = util::Clock::now();
    is_back_ = false;
    pings_.reset();
    silence_.end();
    timer_.fire_now();
    seat_.give_up();
    iface_.shut_out(*this);
    lanes_.for_each([](CmLane &lane) { lane.abort(); });
    iface_.client().lost(*this);
}

void CmConnection::cut_off()
{
    drain_by_ = util::kNever;
    lanes_.for_each([](CmLane &lane) { lane.cut_off(); });
    if (ended_ && met_)
        say_goodbye();
}

/// Frees what a lost peer has had, as its lanes become idle. One that is back then starts again.
void CmConnection::clean_up(util::Time now)
{
    if (!iface_.close_targets(*this))
        return;
    // Its next work would fail on a lane that it takes for connected, so it must learn of the era.
    if (is_target_ && era_ > 0 && !ended_ && !pings_) {
        if (now >= next_probe_) {
            next_probe_ =
                now + std::max<util::Duration>(kProbeEvery, (now - lost_since_) / kAbsencePerPing);
            try_to_tell(Type::ping);
        }
        timer_.fire_by(next_probe_);
    }
    if (!lanes_.idle())
        return timer_.fire_by(now + (is_back_ ? kAbortPause : TimerHeap::kTick));
    lanes_.clear();

    if (is_back_) {
        inform(FI_LOG_EP_CTRL, "%s answers again", address().text().c_str());
        error_ = 0;
        is_back_ = disowned_ = false;
        // It has missed what was announced meanwhile, and its lanes may lead to stopped QPs.
        start_pings(false);
        iface_.client().resumed(*this);
    } else if (ended_ && drain_by_ == util::kNever) {
        cleaned_up_ = iface_.release(*this);
        if (cleaned_up_)
            route_.release();
        else
            timer_.fire_at_tick();
    }
}

bool CmConnection::released() const
{
    const bool in_use = session_.committed() || is_target_ || pong_owed_ || restarting_ ||
                        iface_.has_targets(*this);
    return route_.idle() && (ended_ ? cleaned_up_ : !in_use);
}

// Closing

/// A count at this end can be ahead of the answer that completes the peer's request, so the QPs
/// stay until the peer has said goodbye.
void CmConnection::leave()
{
    // One that rests without an address handle could not be told at the last moment.
    if ((is_target_ || (met_ && !address_handle())) && error_ == 0) {
        leave_by_ = util::Clock::now() + kLinger;
        run_parting(util::Clock::now());
    }
}

void CmConnection::handle_parting(const Handshake &packet)
{
    // Its last messages, acknowledgements among them, have arrived before this.
    iface_.take_earlier_messages();
    met_ = true;
    closed_ |= !ended_ && !(packet.flags & Handshake::kGivesUp);
    if (packet.type == Type::goodbye) {
        end(FI_ECONNRESET,
            closed_ ? "it has closed its endpoint" : "it has given up on this endpoint");
    } else if (!std::exchange(ended_, true)) {
        lose(FI_ECONNRESET, "it has closed its endpoint");
        drain_by_ = util::Clock::now() + kLinger;
        run_parting(util::Clock::now());
    }
}

void CmConnection::run_parting(util::Time now)
{
    if (drain_by_ != util::kNever && (idle() || now >= drain_by_))
        cut_off();
    else if (drain_by_ != util::kNever)
        timer_.fire_by(now + kDrainPause);

    if (leaving() && now >= leave_by_)
        leave_by_ = util::kNever;
    if (!leaving())
        return;
    timer_.fire_by(leave_by_);
    if (leaving_.is_due(timer_, now)) {
        leaving_.sent(timer_, iface_.context().timeout);
        try_to_tell(Type::leaving);
    }
}

AddressHandle CmConnection::shut()
{
    seat_.give_up();
    lanes_.clear();
    return route_.release();
}

// Disconnecting from a live peer

void CmConnection::disconnect(MessageCounts counts)
{
    assert(idle() && error_ == 0 && !paused_);
    disconnect_ = {next_epoch(), counts};
    paused_ = true;
    timer_.fire_now();
}

void CmConnection::consider_disconnect(const Handshake &request)
{
    iface_.take_earlier_messages();
    if (error_ != 0)
        return;
    // A repeat of one that was refused is refused too, since the peer may have gone on sending.
    if (util::is_later(request.epoch, declined_)) {
        // A peer that does not know this session could not tell the answer. The refusal tells it.
        if (request.your_session != 0 && idle() &&
            iface_.client().may_restart(*this, request.counts))
            return begin_restart();
        declined_ = request.epoch;
    }
    flush(); // for its next try
    tell({.type = Type::refuse, .epoch = request.epoch});
}

void CmConnection::begin_restart()
{
    restarting_ = paused_ = true;
    timer_.fire_now();
    // Only probes can be on them.
    lanes_.for_each([](CmLane &lane) {
        lane.abort();
        lane.cut_off();
    });
}

void CmConnection::finish_restart(util::Time now)
{
    if (!iface_.close_targets(*this) || !lanes_.idle() || !iface_.release(*this) || ended_)
        return timer_.fire_by(now + kAbortPause);

    lanes_.clear();
    session_.restart(iface_.next_session());
    error_ = 0;
    epoch_ = declined_ = generation_ = era_ = peers_era_ = peers_flags_ = 0;
    met_ = is_target_ = is_rma_target_ = knows_counters_ = counts_by_key_ = false;
    counts_reads_by_key_ = wants_writes_told_ = wants_reads_told_ = false;
    pong_owed_ = is_back_ = disowned_ = restarting_ = paused_ = false;
    pings_.reset();
    disconnect_.reset();
    silence_.end();
    leave_by_ = util::kNever;
    try_to_tell(Type::restarted);
    route_.release();
    seat_.reset();
    iface_.client().restarted(*this);
}

} // namespace vcntr
