// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the operations that are under way have in common.
#pragma once

#include "vcntr/counter/counter_group.hpp"
#include "vcntr/mr/mr_cache.hpp"
#include "vcntr/mr/window_pool.hpp"
#include "vcntr/protocol/bounce_pool.hpp"
#include "vcntr/protocol/pieces.hpp"
#include "vcntr/protocol/request.hpp"
#include "vcntr/protocol/wire.hpp"

namespace vcntr {

/// Copies the parts one after another, and returns where they end.
std::byte *gather(std::span<const iovec> parts, std::byte *to);

/// A list of buffers with their keys.
struct Spans {
    /// No verbs key is this wide.
    static constexpr uint64_t kNoKey = UINT64_MAX;

    std::span<wire::Span> all() { return {list.data(), count}; }
    std::span<const wire::Span> all() const { return {list.data(), count}; }
    void add(const wire::Span &span) { list[count++] = span; }
    /// Takes them from a message, which must have no more than fit.
    void assign(Bytes bytes);
    /// Copies `from` to the start of the buffers, as far as they go.
    void scatter(Bytes from) const;
    /// The buffers from that offset on, but no more than `length` bytes of them.
    Spans slice(uint64_t offset, uint64_t length) const;
    /// Filled up with empty ones.
    std::array<iovec, wire::kMaxSpans> iovecs() const;

    size_t count = 0;
    std::array<wire::Span, wire::kMaxSpans> list;
};

/// Work that can carry a copy of its data: inline if that is short, and otherwise in a bounce
/// buffer.
struct StagedWork : Work {
    /// Each of these makes the work carry `size` bytes, and returns where they go.
    std::byte *stage_inline(size_t size);
    std::byte *stage_in(BouncePool::Lease buffer, size_t size);

    BouncePool::Lease bounce;
    alignas(8) std::array<std::byte, kMaxInline> inline_data;
};

/// The registrations that were made for one operation.
struct Pins {
    /// Has them deregistered by a chore.
    struct Release {
        [[gnu::noinline]] void operator()(Pins *pins) const noexcept;
    };

    Chores &chores;
    std::array<Registration, wire::kMaxSpans> registrations{};
    std::array<WindowPool::Window, wire::kMaxSpans> windows{}; ///< that are bound to those
    /// For each local buffer, the memory that it is in, if devices reach that through a dmabuf.
    std::array<std::shared_ptr<const Memory>, wire::kMaxSpans> dmabufs{};
    std::array<std::optional<MrCache::Slip>, wire::kMaxSpans> slips{}; ///< of borrowed ones
    int failure = 0;
};

/// An operation of the application's: a TxRequest or an RxRequest. It is its own work request, or
/// the pattern for those of its pieces.
struct Transfer : StagedWork {
    explicit Transfer(const Request &request)
        : peer(request.peer), context(request.context), flags(request.flags),
          length(request.length), kind(request.kind)
    {}

    bool reported() const { return flags & FI_COMPLETION; }     ///< a CQ entry is due on success
    bool has_data() const { return flags & FI_REMOTE_CQ_DATA; } ///< in `immediate`
    bool on_gpu() const { return flags & FI_HMEM; }

    /// Sets `local` to the application's buffers, with lkeys where descriptors allow the access.
    /// Returns whether they all do.
    bool take_buffers(const Request &request, int access);
    /// Whether any part of `local`, up to `length`, has no key.
    bool lacks_keys() const;
    /// Sets the work request to all of `local`, as far as `length`.
    void use_buffers();
    /// Sets the work request to the next piece from `sources` and `remote`, and moves `offset` on.
    void next_piece(std::span<const wire::Span> sources, uint32_t max_length, size_t max_sges);

    Peer *peer;
    void *context;
    uint64_t flags;
    uint64_t length;
    OpKind kind;
    bool device_counted = false;
    bool host_counted = false; ///< for some counter of its group, or for its bytes
    bool registering = false;  ///< a chore is using `local` and `pins`
    /// The error, if any, with which it is to end once nothing else uses it.
    int verdict = 0;
    CounterGroup *group = nullptr;
    Hold<CounterGroup> group_hold; ///< on a pooled group, unless it is on a lane that starts there
    std::unique_ptr<Pins, Pins::Release> pins;
    std::unique_ptr<std::byte[]> copy; ///< of data that has to wait, and needs no bounce buffer yet
    std::unique_ptr<Pieces> pieces;    ///< if one work request cannot carry it
    uint64_t offset = 0;               ///< the bytes that earlier pieces have covered
    Spans local;
    Spans remote;
};

} // namespace vcntr
