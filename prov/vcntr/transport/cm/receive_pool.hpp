// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/device_context.hpp"
#include "vcntr/verbs/slab.hpp"

namespace vcntr {

/// The buffers of a receive queue, which are known by their indexes.
///
/// A sender that finds no receive has to send again after a pause. So the pool doubles when one
/// poll finds that several senders have used up most of it. A posted receive cannot be taken back,
/// and the further buffers go as they are next used, once such bursts have stopped.
class ReceivePool {
public:
    struct Memory {
        const Slab &first; ///< it has Sizes::receives buffers
        uint32_t buffer_size;
        /// Where further slabs outlast the queue. Null for a pool that does not grow.
        std::vector<std::shared_ptr<Slab>> *further = nullptr;
    };

    /// Its owner posts the first buffers, and `post` gets those that the pool adds.
    ReceivePool(DeviceContext &context, const Memory &memory, std::function<void(uint32_t)> post);

    /// The depth that the queue must have.
    uint32_t capacity() const { return capacity_; }
    uint32_t size() const { return buffers_.size(); }
    const Buffer &operator[](uint32_t index) const { return buffers_[index]; }
    uint32_t buffer_size() const { return memory_.buffer_size; }

    /// A message from that sender has arrived.
    void note_use(const void *sender)
    {
        if (const uint64_t poll = context_.queues.data.polls(); poll != burst_.poll)
            burst_ = {poll, sender, 0, false};
        burst_.mixed |= sender != burst_.sender;
        if (++burst_.length % kBurst == 0 && burst_.mixed)
            meet_demand();
    }
    /// For a buffer that is free. If this returns false, the pool has taken it.
    bool should_post(uint32_t index) { return index < first_size_ || !retire(index); }
    /// The queue has lost its receives, and its owner is about to offer all buffers again.
    void forget_retired() { retired_.clear(); }

private:
    static constexpr uint32_t kBurst = 64;

    [[gnu::noinline]] void meet_demand();
    [[gnu::noinline]] bool retire(uint32_t index);
    void add(const Job::Result &result);

    DeviceContext &context_;
    const Memory memory_;
    const std::function<void(uint32_t)> post_;
    const uint32_t first_size_;
    const uint32_t capacity_;
    std::vector<Buffer> buffers_;
    std::vector<uint32_t> retired_;
    /// The messages of one poll.
    struct {
        uint64_t poll = UINT64_MAX;
        const void *sender = nullptr; ///< of the first
        uint32_t length = 0;
        bool mixed = false;
    } burst_;
    util::Time needed_until_;
    util::Time next_growth_;
    Job growth_;
};

} // namespace vcntr
