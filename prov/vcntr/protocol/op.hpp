// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Operations under way, and their pool.
#pragma once

#include "util/queue.hpp"
#include "vcntr/core/chores.hpp"
#include "vcntr/counter/counter_group.hpp"
#include "vcntr/protocol/match_queues.hpp"
#include "vcntr/protocol/request.hpp"
#include "vcntr/protocol/wire.hpp"
#include "vcntr/transport/device_context.hpp"
#include "vcntr/verbs/slab.hpp"

namespace vcntr {

/// A list of buffers with their keys.
struct Spans {
    /// No verbs key is this wide.
    static constexpr uint64_t kNoKey = UINT64_MAX;

    std::span<wire::Span> all() { return {list.data(), count}; }
    std::span<const wire::Span> all() const { return {list.data(), count}; }

    /// Copies `from` to the start of the buffers, as far as they go.
    void scatter(std::span<const std::byte> from) const;

    size_t count;
    std::array<wire::Span, wire::kMaxSpans> list;
};

/// An operation of the application's, or a message of the protocol's own. It is its own work
/// request, one piece after another.
struct Op : Work, Posted {
    /// An atomic is a write, or a read if it fetches. A landing fills its parent, on a GPU.
    /// The last four are messages of the protocol's own. The peer needs a notice to complete its
    /// work, and so a reply, which it has asked for. A request is for this end's sake.
    enum class Kind : uint8_t {
        send,
        write,
        read,
        receive,
        landing,
        status,
        notice,
        reply,
        request
    };
    enum class Release : uint8_t { not_yet, full, cancelled };

    bool reported() const { return flags & FI_COMPLETION; }     ///< a CQ entry is due on success
    bool has_data() const { return flags & FI_REMOTE_CQ_DATA; } ///< in `immediate`
    bool fenced() const { return flags & FI_FENCE; }

    bool on_gpu() const { return flags & FI_HMEM; }
    bool is_multi() const { return flags & FI_MULTI_RECV; }
    bool injected() const { return flags & FI_INJECT; }
    bool is_own() const { return kind >= Kind::status; }

    /// The header of its message, all but the sequence number and what depends on the type.
    wire::Header header(wire::Type type) const
    {
        return {.type = type,
                .flags = static_cast<uint8_t>(has_data() ? wire::kHasData : 0),
                .data = immediate};
    }
    /// The same, once it is staged.
    wire::Header &staged_header() const { return *reinterpret_cast<wire::Header *>(sges[0].addr); }
    /// The credit that it takes.
    wire::Cost cost() const
    {
        return kind == Kind::send && !direct ? wire::cost_of(type, length)
                                             : wire::Cost{wire::kData, 0};
    }

    Peer *peer;
    uint64_t length;
    uint64_t flags; ///< the request's
    CounterGroup *group;

    Kind kind;
    LaneKind lane;
    bool watched; ///< the host counts its success, or its bytes
    bool device_counted;
    bool split;        ///< it goes by next_piece(), and `offset` is in use
    bool holds_memory; ///< it uses `bounce`, `registrations`, `dmabufs`, `copy`, `hold` or `loan`
    bool registering;  ///< a chore is using `local` and `registrations`
    bool on_lane;
    bool awaits_ack;
    bool acked;
    bool pooled;  ///< it goes on a lane that starts at its group
    bool direct;  ///< it is a send with no header, for an inbox
    bool bounced; ///< it is a read into `bounce`
    bool routed;  ///< the target wants a notice of it for `regions`

    bool answers; ///< it is a receive whose sender is to hear when the data is in place

    bool held; ///< it is in its peer's list of that name
    // Of a message to a peer, if it awaits an acknowledgement
    bool awaits_match;
    bool fetched;    ///< it is parked, and its receiver has asked for the data
    bool withdrawn;  ///< its receiver has been asked to drop it
    wire::Type type; ///< of a send
    uint64_t sequence;
    /// What the acknowledgement has said, or what has become of it while it was registering.
    int verdict;
    Op *parent; ///< the multi-receive buffer of which this receive is a part, if any
    Spans local;

    /// What is sent inline. A small receive needs nothing from here on.
    alignas(8) std::array<std::byte, kMaxInline> data;

    Buffer bounce;
    uint64_t offset;   ///< bytes that earlier pieces have covered
    uint64_t overflow; ///< bytes of a message that did not fit this receive
    Spans remote;
    wire::Span stage; ///< if not empty, the provider's copy, which the pieces use for `local`
    std::array<Registration, wire::kMaxSpans> registrations;
    /// For each of `local`, the memory that it is in, if devices reach that through a dmabuf.
    std::array<std::shared_ptr<const Memory>, wire::kMaxSpans> dmabufs;
    std::unique_ptr<std::byte[]> copy; ///< of a parked inject, or of what waits for a buffer
    Hold<CounterGroup> hold; ///< on a pooled group, unless it is on a lane that starts there
    GpuGroup::Loan loan;
    wire::Notification::Of regions;

    // Of a multi-receive buffer
    size_t least_room;
    uint32_t parts; ///< that have not finished
    bool used;
    Release release;

    /// Copies to a receive what its completion tells of a message, other than the length.
    void describe(Peer &from, const wire::Header &header)
    {
        peer = &from;
        sequence = header.sequence;
        flags |= header.flags & wire::kHasData ? FI_REMOTE_CQ_DATA : 0;
        immediate = header.data;
        selector.tag = header.tag;
    }

    /// Sets `local` to the application's buffers, with lkeys where descriptors allow the access.
    void take_buffers(const Request &request, int access)
    {
        local.count = request.local.size();
        for (size_t index = 0; index < request.local.size(); ++index) {
            const iovec &part = request.local[index];
            const Region *region = request.region(index, access);
            local.list[index] = {reinterpret_cast<uintptr_t>(part.iov_base), part.iov_len,
                                 region ? region->lkey() : Spans::kNoKey};
        }
    }
    /// The same for a message that its receiver is to read. No key of the application's will do for
    /// that, as it reaches too far and lasts too long.
    void take_buffers_to_expose(const Request &request);
    /// Whether any part of `local`, up to `length`, has no key.
    bool lacks_keys() const
    {
        uint64_t before = 0;
        for (const wire::Span &span : local.all()) {
            if (span.key == Spans::kNoKey && span.length > 0 && before < length)
                return true;
            before += span.length;
        }
        return false;
    }
    /// Registers those. It is slow, and needs no lock.
    void register_buffers(DeviceContext &network, int access);
    /// Sets the work request to all of `local`, as far as `length`.
    void use_buffers();
    /// Sets the work request to the next piece from `local` and `remote`, and moves `offset` on.
    void next_piece(uint32_t max_length, size_t max_sges);
};

/// Operations, and the registered buffers that they borrow.
class OpPool {
public:
    /// Returns an operation to the pool unless it is released, for set-up that can fail.
    struct Recycler {
        void operator()(Op *op) const { pool->recycle(*op); }
        OpPool *pool;
    };
    using Draft = std::unique_ptr<Op, Recycler>;

    OpPool(const DeviceContext &network, Chores &chores);
    OpPool(const OpPool &) = delete;
    OpPool &operator=(const OpPool &) = delete;
    /// The device must be done with all operations.
    ~OpPool();

    /// As Chores::add(), for steps that use an operation or the pool.
    void add_chore(Chores::Step slow, Chores::Step then);
    /// Returns false while such a chore is under way. Once it has returned true, it drops them.
    bool end_chores() { return ended_ = chores_under_way_ == 0; }

    /// After this, the next few operations can be taken without fail.
    void make_room();
    /// These have buffers registered ahead of need.
    void expect_bounces() { stock(bounces_); }
    void expect_landings() { stock(landings_); }
    /// Frees the operations that a burst has left unused.
    void shrink();

    Draft take(Op::Kind kind) { return Draft(&take_for_good(kind), {this}); }
    /// The same, where nothing can fail after it.
    Op &take_for_good(Op::Kind kind)
    {
        if (!free_)
            grow();
        Op *op = std::exchange(free_, static_cast<Op *>(free_->next));
        op->kind = kind;
        op->send_flags = 0;
        op->replayable = op->notice = false;
        op->watched = op->device_counted = false;
        op->split = op->holds_memory = op->on_lane = op->awaits_ack = op->acked = false;
        op->pooled = op->direct = op->bounced = op->routed = false;
        op->registering = op->held = false;
        return *op;
    }

    bool fits_inline(const Op &op, size_t size) const
    {
        return size <= (op.opcode == IBV_WR_SEND ? sizes_.inline_send : sizes_.inline_write);
    }

    /// Makes the operation's work request carry `size` bytes, and returns where they go.
    std::byte *stage(Op &op, size_t size)
    {
        return fits_inline(op, size) ? stage_inline(op, size) : borrow(op, size);
    }

    /// The same, if they are known to fit.
    static std::byte *stage_inline(Op &op, size_t size)
    {
        op.send_flags |= IBV_SEND_INLINE;
        op.sge_count = size > 0;
        op.sges[0] = {reinterpret_cast<uintptr_t>(op.data.data()), static_cast<uint32_t>(size), 0};
        return op.data.data();
    }

    /// The same, always in a registered buffer. If there is none, this throws FI_EAGAIN until
    /// more are registered, or why they cannot be.
    std::byte *borrow(Op &op, size_t size);

    // What the provider does by itself cannot be refused. If these two find no buffer, they use the
    // operation's `copy`, and it must not be submitted until restage() has returned true.

    /// Copies the bytes to where a landing can read them, and sets its `remote`.
    void stage_landing(Op &landing, std::span<const std::byte> bytes);
    /// As stage_message().
    std::byte *stage_own(Op &op, const wire::Header &header, size_t body_size);
    bool restage(Op &op);
    /// Whether no more buffers can be registered just now.
    bool cannot_grow() const { return bounces_.failure != 0 || landings_.failure != 0; }

    /// Makes it a message with that header, and returns where the body goes.
    std::byte *stage_message(Op &op, const wire::Header &header, size_t body_size)
    {
        op.opcode = IBV_WR_SEND;
        // The receiver drops what it has already seen.
        op.replayable = true;
        std::byte *message = stage(op, sizeof(header) + body_size);
        header.store(message);
        return message + sizeof(header);
    }

    /// For a message that has been sent, and may wait long for its answer.
    void return_buffer(Op &op);

    void recycle(Op &op)
    {
        if (op.holds_memory)
            release_memory(op);
        op.next = std::exchange(free_, &op);
    }

    /// The same for operations that hold no memory.
    void recycle(util::Queue<Work> ops)
    {
        if (!ops.empty())
            ops.back().next = std::exchange(free_, static_cast<Op *>(&ops.front()));
    }

private:
    void grow();
    void release_memory(Op &op);
    void deregister(Op &op) noexcept;
    void stock(BufferPool &pool) noexcept;
    static std::byte *keep_copy(Op &op, size_t size);
    static void use_landing_buffer(Op &landing, Buffer buffer);

    Op *free_ = nullptr;
    Sizes sizes_;
    BufferPool bounces_;
    BufferPool landings_;
    std::vector<std::unique_ptr<Op[]>> blocks_;
    Chores &chores_;
    size_t chores_under_way_ = 0;
    bool ended_ = false;
};

} // namespace vcntr
