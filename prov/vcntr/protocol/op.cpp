// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/op.hpp"

#include <algorithm>

namespace vcntr {
namespace {

/// The spans from `offset` on, and how far into the first of them that is.
std::pair<std::span<const wire::Span>, uint64_t> seek(std::span<const wire::Span> rest,
                                                      uint64_t offset)
{
    for (; rest.size() > 1 && offset >= rest.front().length; rest = rest.subspan(1))
        offset -= rest.front().length;
    return {rest, offset};
}

} // namespace

void Spans::scatter(std::span<const std::byte> from) const
{
    for (const wire::Span &span : all()) {
        const size_t size = std::min<size_t>(span.length, from.size());
        util::copy(reinterpret_cast<void *>(span.address), from.data(), size);
        from = from.subspan(size);
    }
}

void Op::register_buffers(Registrations &source, int access)
{
    uint64_t left = length;
    for (size_t index = 0; index < local.count; ++index) {
        wire::Span &span = local.list[index];
        const uint64_t used = std::min(left, span.length);
        left -= used;
        if (used == 0 || span.key != Spans::kNoKey)
            continue;
        Registration &mr = registrations[index];
        mr = source.get({span.address, span.address + used}, access);
        span.key = access & IBV_ACCESS_REMOTE_READ ? mr->rkey : mr->lkey;
        holds_memory = true;
        // The memory stays pinned until the completion is seen.
        send_flags |= IBV_SEND_SIGNALED;
    }
}

void Op::next_piece(uint32_t max_length, size_t max_sges)
{
    const auto [targets, target_offset] = seek(remote.all(), offset);
    const wire::Span &target = targets.front();
    remote_address = target.address + target_offset;
    rkey = target.key;
    uint64_t room =
        std::min({target.length - target_offset, length - offset, uint64_t{max_length}});

    auto [sources, skip] = seek(stage.address ? std::span(&stage, 1) : local.all(), offset);
    sge_count = 0;
    for (const wire::Span &source : sources) {
        const uint64_t size = std::min(room, source.length - skip);
        if (size > 0 && sge_count < max_sges) {
            sges[sge_count++] = {source.address + skip, static_cast<uint32_t>(size),
                                 static_cast<uint32_t>(source.key)};
            offset += size;
            room -= size;
        }
        skip = 0;
    }
}

std::byte *OpPool::borrow(Op &op, size_t size)
{
    op.bounce = bounces_.take();
    op.holds_memory = true;
    op.send_flags |= IBV_SEND_SIGNALED;
    op.sge_count = size > 0;
    op.sges[0] = op.bounce.sge(size);
    return op.bounce.data;
}

wire::Span OpPool::expose(Op &landing, std::span<const std::byte> bytes)
{
    landing.bounce = landings_.take();
    landing.holds_memory = true;
    util::copy(landing.bounce.data, bytes.data(), bytes.size());
    return {reinterpret_cast<uintptr_t>(landing.bounce.data), bytes.size(), landing.bounce.rkey};
}

void OpPool::release_memory(Op &op)
{
    if (op.bounce.data)
        (op.kind == Op::Kind::landing ? landings_ : bounces_)
            .give_back(std::exchange(op.bounce, {}));
    for (Registration &mr : op.registrations)
        mr.reset();
    op.hold.reset();
}

void OpPool::grow()
{
    constexpr size_t kPerBlock = 64;
    Op *block = blocks_.emplace_back(std::make_unique<Op[]>(kPerBlock)).get();
    for (size_t index = 0; index < kPerBlock; ++index)
        recycle(block[index]);
}

} // namespace vcntr
