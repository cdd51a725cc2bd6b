// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/acceptor.hpp"
#include "shmverbs/channel/connector.hpp"
#include "shmverbs/core/counter.hpp"
#include "shmverbs/core/port.hpp"

namespace shmverbs {

/// The parts by which one context makes channels, wired together.
struct Network {
    explicit Network(LidRange lids)
        : acceptor(lids, events, log), connector(acceptor.lid(), lids, events, log)
    {}

    EventSet events;
    ShortageLog log;
    Acceptor acceptor;
    Connector connector;
};

/// Whether a poll must look for acknowledgements, or may leave those that nobody waits for.
enum class Acks : bool { when_due, now };

/// The part of a context that differs between the profiles: its QPs, its address handles, and the
/// protocol on its channels. rc/ and srd/ each implement it. Every call but the destructor and
/// alarm() needs the port's lock.
class Transport {
public:
    explicit Transport(Network &network)
        : network_(network), channels_(network.acceptor.wake_bitmap())
    {}
    Transport(const Transport &) = delete;
    Transport &operator=(const Transport &) = delete;
    virtual ~Transport() = default;

    // The verbs that all profiles have. They throw std::system_error.
    virtual void modify_qp(ibv_qp *qp, const ibv_qp_attr &change, unsigned mask) = 0;
    virtual void query_qp(ibv_qp *qp, ibv_qp_attr &attr, unsigned mask, ibv_qp_init_attr &init) = 0;
    virtual QpCounters &counters_of(ibv_qp *qp) = 0;
    virtual void destroy_qp(ibv_qp *qp) = 0;
    virtual size_t qp_count() const = 0;
    /// The address handles for which the device has an entry.
    virtual size_t handle_count() const { return 0; }
    virtual ibv_ah *create_ah(Pd &pd, const ibv_ah_attr &attr) = 0;
    virtual void destroy_ah(ibv_ah *ah) = 0;
    /// As shmverbs_query_peer().
    virtual bool is_gone(ibv_ah *ah, uint32_t qpn, uint32_t qkey) = 0;
    /// Withdraws the direct copies that involve a deregistered region. Returns false while a peer
    /// is still in the middle of one.
    virtual bool try_withdraw_region(const Mr &region)
    {
        const auto of_region = [&](const CmaDescriptor &sent) { return sent.lkey == region.lkey; };
        bool withdrawn = true;
        channels_.requesters().for_each_active(
            [&](ChannelEnd &end) { withdrawn &= end.channel().withdraw(of_region, Wait::no); });
        return withdrawn;
    }
    /// As shmverbs_pause().
    virtual void set_paused(bool paused) { paused_ = paused; }

    /// Runs the responders and requesters once. Returns true if anything moved, or is about to.
    virtual bool progress(Acks acks) = 0;
    /// Whether progress() has work for which no peer will send a doorbell.
    virtual bool has_local_work() const { return false; }

    // Events, which the device thread delivers.
    virtual void accept(Channel channel) = 0;
    /// The peer has closed that channel's socket, or has died.
    virtual void hang_up(int fd) = 0;
    /// Tries again to open channels for the requests that wait for one.
    virtual void reconnect() = 0;
    virtual void on_alarm() {}

    /// The transport sets this to have on_alarm() called.
    Alarm &alarm() { return alarm_; }
    ChannelSet &channels() { return channels_; }

protected:
    /// Finds and unparks the requester for a context, or opens a channel to it and makes a
    /// Requester from `port` and that. If neither works just now, reconnect() will be called.
    template <class Requester, class AnyPort>
    DialResult<Requester *> requester_for(uint16_t lid, AnyPort &port) noexcept
    try {
        if (auto *known = channels_.requesters().find_peer<Requester>(lid)) {
            channels_.unpark_requester(*known);
            return {known};
        }
        auto [channel, gone] = network_.connector.open(lid);
        if (!channel)
            return {.gone = gone};
        return {
            &channels_.requesters().add(std::make_unique<Requester>(port, std::move(*channel)))};
    } catch (const std::bad_alloc &) {
        network_.connector.retry_later();
        return {};
    }

    Network &network_;
    ChannelSet channels_;
    bool paused_ = false;
    Alarm alarm_;
};

} // namespace shmverbs
