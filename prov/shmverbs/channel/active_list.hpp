// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/channel.hpp"
#include "util/clock.hpp"

#include <bit>
#include <unordered_map>
#include <vector>

namespace shmverbs {

/// The base of each transport's requester and responder.
class ChannelEnd {
public:
    explicit ChannelEnd(Channel channel) : channel_(std::move(channel)) {}
    ChannelEnd(const ChannelEnd &) = delete;
    ChannelEnd &operator=(const ChannelEnd &) = delete;
    /// A closed context's memory may be freed, even if its QPs and regions were never destroyed.
    virtual ~ChannelEnd()
    {
        channel_.withdraw([](const CmaDescriptor &) { return true; }, Wait::yes);
    }

    Channel &channel() { return channel_; }
    /// Whether polls skip this end.
    bool parked() const { return parked_; }

    /// How far this end has got in the ring of requests.
    virtual uint64_t position() const = 0;
    /// Whether it has nothing to do until there is a new request.
    virtual bool finished() const = 0;
    /// When it next needs progress even if the peer does nothing.
    virtual util::Time next_timer() const { return util::kNever; }

protected:
    Channel channel_;

private:
    friend class ActiveList;

    bool parked_ = false;
    uint64_t position_at_sweep_ = 0;
};

/// Owns a context's requesters, or its responders, and lists those that are not parked. The
/// transport that fills it names their class as `End`.
class ActiveList {
public:
    size_t size() const { return by_socket_.size(); }
    size_t active_size() const { return active_.size(); }
    /// The ends whose peers share that LID's bit in the WakeBitmap.
    const std::vector<ChannelEnd *> &group(unsigned lid) const
    {
        return groups_[lid % WakeBitmap::kBits];
    }

    template <class End = ChannelEnd>
    End *find_socket(int fd) const
    {
        const auto found = by_socket_.find(fd);
        return found != by_socket_.end() ? static_cast<End *>(found->second.get()) : nullptr;
    }
    template <class End = ChannelEnd>
    End *find_peer(uint16_t lid) const
    {
        for (ChannelEnd *end : group(lid))
            if (end->channel().peer_lid() == lid)
                return static_cast<End *>(end);
        return nullptr;
    }

    /// `visit` must not add, remove or unpark an end.
    template <class End = ChannelEnd, class Visit>
    void for_each_active(Visit visit) const
    {
        for (ChannelEnd *end : active_)
            visit(static_cast<End &>(*end));
    }
    /// Visits the parked ends too.
    template <class Visit>
    void for_each(Visit visit) const
    {
        for (const auto &[fd, end] : by_socket_)
            visit(*end);
    }

    template <class End>
    End &add(std::unique_ptr<End> owned)
    {
        // Allocate first, so that a failure changes nothing and unpark() never allocates.
        End &end = *owned;
        std::vector<ChannelEnd *> &group = group_of(end);
        group.reserve(std::bit_ceil(group.size() + 1));
        active_.reserve(std::bit_ceil(size() + 1));
        by_socket_.emplace(end.channel().fd(), std::move(owned));
        group.push_back(&end);
        active_.push_back(&end);
        return end;
    }

    /// Destroys the end, and with it the channel's mappings and descriptors.
    void remove(ChannelEnd &end)
    {
        assert(find_socket(end.channel().fd()) == &end);
        if (!end.parked_)
            std::erase(active_, &end);
        std::erase(group_of(end), &end);
        by_socket_.erase(end.channel().fd());
    }

    void unpark(ChannelEnd &end)
    {
        if (std::exchange(end.parked_, false))
            active_.push_back(&end);
        assert(active_size() <= size());
    }

    /// Parks the ends that have done nothing since the last sweep, if `may_park` agrees.
    template <class MayPark>
    void sweep(MayPark may_park)
    {
        std::erase_if(active_, [&](ChannelEnd *end) {
            const uint64_t position = end->position();
            end->parked_ = std::exchange(end->position_at_sweep_, position) == position &&
                           end->finished() && may_park(*end);
            if (end->parked_)
                end->channel().cancel_doorbell();
            return end->parked_;
        });
    }

private:
    std::vector<ChannelEnd *> &group_of(ChannelEnd &end)
    {
        return groups_[end.channel().peer_lid() % WakeBitmap::kBits];
    }

    std::vector<ChannelEnd *> active_;
    std::unordered_map<int, std::unique_ptr<ChannelEnd>> by_socket_;
    std::array<std::vector<ChannelEnd *>, WakeBitmap::kBits> groups_;
};

} // namespace shmverbs
