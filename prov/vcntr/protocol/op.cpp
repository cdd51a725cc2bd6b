// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/op.hpp"

#include "vcntr/base/log.hpp"

#include <algorithm>

namespace vcntr {
namespace {

constexpr size_t kOpsPerBlock = 64;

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

void Op::take_buffers_to_expose(const Request &request)
{
    take_buffers(request, 0);
    holds_memory = true;
    for (size_t index = 0; index < local.count; ++index) {
        local.list[index].key = Spans::kNoKey;
        if (const Region *region = request.region(index, 0); region && region->memory()->dmabuf)
            dmabufs[index] = region->memory();
    }
}

void Op::register_buffers(DeviceContext &network, int access)
{
    const bool exposes = access & IBV_ACCESS_REMOTE_READ;
    uint64_t left = length;
    for (size_t index = 0; index < local.count; ++index) {
        wire::Span &span = local.list[index];
        const uint64_t used = std::min(left, span.length);
        left -= used;
        if (used == 0 || span.key != Spans::kNoKey)
            continue;
        const Extent extent{span.address, span.address + used};
        Registration &mr = registrations[index];
        if (dmabufs[index])
            mr = dmabufs[index]->register_part(network.device, span.address, used, access);
        else if (exposes)
            mr = network.registrations.make(extent, access);
        else
            mr = network.registrations.get(extent, access);
        span.key = exposes ? mr->rkey : mr->lkey;
    }
}

void Op::use_buffers()
{
    uint64_t left = length;
    sge_count = 0;
    for (const wire::Span &span : local.all()) {
        const uint64_t used = std::min(left, span.length);
        left -= used;
        if (used > 0)
            sges[sge_count++] = {span.address, static_cast<uint32_t>(used),
                                 static_cast<uint32_t>(span.key)};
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

OpPool::OpPool(const DeviceContext &network, Chores &chores)
    : sizes_(network.sizes), bounces_(network.device, kMaxSend, IBV_ACCESS_LOCAL_WRITE),
      landings_(network.device, wire::kEagerLimit, IBV_ACCESS_REMOTE_READ), chores_(chores)
{}

OpPool::~OpPool()
{
    for (const auto &block : blocks_)
        for (Op &op : std::span(block.get(), kOpsPerBlock))
            deregister(op);
    try {
        for (BufferPool *pool : {&bounces_, &landings_})
            chores_.add([slabs = std::make_shared<std::vector<Slab>>(pool->take_slabs())] {
                slabs->clear();
            });
    } catch (const std::exception &) {
        report_exception(FI_LOG_MR); // they have gone under the lock
    }
}

void OpPool::add_chore(Chores::Step slow, Chores::Step then)
{
    if (ended_)
        return;
    chores_.add(std::move(slow), [this, then = std::move(then)] {
        --chores_under_way_;
        then();
    });
    ++chores_under_way_;
}

/// Has the pool grow, if possible before it is empty.
void OpPool::stock(BufferPool &pool) noexcept
try {
    if (!pool.runs_low() || pool.growing)
        return;
    struct Growth {
        std::optional<Slab> slab;
        int failure = 0;
    };
    const auto growth = std::make_shared<Growth>();
    add_chore(
        [growth, &pool] {
            try {
                growth->slab.emplace(pool.make_slab());
            } catch (const std::exception &) {
                growth->failure = -report_exception(FI_LOG_MR);
            }
        },
        [growth, &pool] {
            pool.growing = false;
            pool.failure = growth->failure;
            if (growth->slab)
                pool.add(std::move(*growth->slab));
        });
    pool.growing = true;
} catch (const std::exception &) {
    report_exception(FI_LOG_MR);
}

void OpPool::make_room()
{
    // A part of a multi-receive buffer, an acknowledgement and a status
    if (!free_ || !free_->next || !free_->next->next)
        grow();
}

std::byte *OpPool::borrow(Op &op, size_t size)
{
    if (bounces_.runs_low()) {
        stock(bounces_);
        if (bounces_.empty())
            throw Error(bounces_.failure != 0 ? bounces_.failure : FI_EAGAIN,
                        "there is no registered buffer to copy the data into");
    }
    op.bounce = bounces_.take();
    op.holds_memory = true;
    op.send_flags |= IBV_SEND_SIGNALED;
    op.sge_count = size > 0;
    op.sges[0] = op.bounce.sge(size);
    return op.bounce.data;
}

std::byte *OpPool::keep_copy(Op &op, size_t size)
{
    op.copy = std::make_unique_for_overwrite<std::byte[]>(size);
    op.holds_memory = true;
    op.length = size;
    return op.copy.get();
}

void OpPool::use_landing_buffer(Op &landing, Buffer buffer)
{
    landing.bounce = buffer;
    landing.holds_memory = true;
    landing.remote = {1,
                      {{{reinterpret_cast<uintptr_t>(buffer.data), landing.length, buffer.rkey}}}};
}

void OpPool::stage_landing(Op &landing, std::span<const std::byte> bytes)
{
    landing.length = bytes.size();
    stock(landings_);
    if (landings_.empty())
        return util::copy(keep_copy(landing, bytes.size()), bytes.data(), bytes.size());
    use_landing_buffer(landing, landings_.take());
    util::copy(landing.bounce.data, bytes.data(), bytes.size());
}

std::byte *OpPool::stage_own(Op &op, const wire::Header &header, size_t body_size)
{
    const size_t size = sizeof(header) + body_size;
    if (!bounces_.empty() || size <= sizes_.inline_send)
        return stage_message(op, header, body_size);
    stock(bounces_);
    op.opcode = IBV_WR_SEND;
    op.replayable = true;
    header.store(keep_copy(op, size));
    return op.copy.get() + sizeof(header);
}

bool OpPool::restage(Op &op)
{
    BufferPool &pool = op.kind == Op::Kind::landing ? landings_ : bounces_;
    stock(pool);
    if (pool.empty())
        return false;
    if (op.kind == Op::Kind::landing)
        use_landing_buffer(op, pool.take());
    else
        borrow(op, op.length);
    util::copy(op.bounce.data, op.copy.get(), op.length);
    op.copy.reset();
    return true;
}

void OpPool::return_buffer(Op &op)
{
    if (op.bounce.data)
        (op.kind == Op::Kind::landing ? landings_ : bounces_)
            .give_back(std::exchange(op.bounce, {}));
}

void OpPool::release_memory(Op &op)
{
    return_buffer(op);
    op.hold.reset();
    op.loan.end();
    op.copy.reset();
    op.dmabufs = {};
    deregister(op);
}

void OpPool::deregister(Op &op) noexcept
try {
    if (std::ranges::any_of(op.registrations, [](const Registration &mr) { return mr != nullptr; }))
        chores_.add([last = std::move(op.registrations)]() mutable { last = {}; });
} catch (const std::exception &) {
    report_exception(FI_LOG_MR); // they have gone under the lock
}

void OpPool::grow()
{
    Op *block = blocks_.emplace_back(std::make_unique<Op[]>(kOpsPerBlock)).get();
    for (size_t index = 0; index < kOpsPerBlock; ++index)
        recycle(block[index]);
}

void OpPool::shrink()
{
    const auto start = [](const std::unique_ptr<Op[]> &block) { return block.get(); };
    std::ranges::sort(blocks_, {}, start);
    std::vector<size_t> unused(blocks_.size());
    const auto block_of = [&](Op *op) {
        return std::ranges::upper_bound(blocks_, op, {}, start) - blocks_.begin() - 1;
    };
    for (Op *op = free_; op; op = static_cast<Op *>(op->next))
        ++unused[block_of(op)];
    for (Op *rest = std::exchange(free_, nullptr); rest;)
        if (Op *op = std::exchange(rest, static_cast<Op *>(rest->next));
            unused[block_of(op)] < kOpsPerBlock)
            op->next = std::exchange(free_, op);
    for (size_t index = 0; index < blocks_.size(); ++index)
        if (unused[index] == kOpsPerBlock)
            blocks_[index].reset();
    std::erase(blocks_, nullptr);
}

} // namespace vcntr
