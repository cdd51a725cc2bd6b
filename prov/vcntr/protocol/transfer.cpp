// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/transfer.hpp"

#include "util/copy.hpp"
#include "vcntr/base/log.hpp"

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

std::byte *gather(std::span<const iovec> parts, std::byte *to)
{
    for (const iovec &part : parts) {
        util::copy(to, part.iov_base, part.iov_len);
        to += part.iov_len;
    }
    return to;
}

void Spans::assign(Bytes bytes)
{
    assert(bytes.size() <= sizeof(list));
    count = bytes.size() / sizeof(wire::Span);
    util::copy(list.data(), bytes.data(), bytes.size());
}

void Spans::scatter(Bytes from) const
{
    for (const wire::Span &span : all()) {
        const size_t size = std::min<size_t>(span.length, from.size());
        util::copy(reinterpret_cast<void *>(span.address), from.data(), size);
        from = from.subspan(size);
    }
}

Spans Spans::slice(uint64_t offset, uint64_t length) const
{
    Spans result;
    for (const wire::Span &span : all()) {
        const uint64_t skipped = std::min(offset, span.length);
        const uint64_t used = std::min(length, span.length - skipped);
        offset -= skipped;
        length -= used;
        if (used > 0)
            result.add({span.address + skipped, used, span.key});
    }
    return result;
}

std::array<iovec, wire::kMaxSpans> Spans::iovecs() const
{
    std::array<iovec, wire::kMaxSpans> parts{};
    std::ranges::transform(all(), parts.begin(), [](const wire::Span &span) {
        return iovec{reinterpret_cast<void *>(span.address), span.length};
    });
    return parts;
}

std::byte *StagedWork::stage_inline(size_t size)
{
    assert(size <= inline_data.size());
    is_inline = true;
    sge_count = size > 0;
    sges[0] = {reinterpret_cast<uintptr_t>(inline_data.data()), static_cast<uint32_t>(size), 0};
    return inline_data.data();
}

std::byte *StagedWork::stage_in(BouncePool::Lease buffer, size_t size)
{
    bounce = std::move(buffer);
    signalled = true; // so that the buffer comes back promptly
    sge_count = size > 0;
    sges[0] = bounce.sge(size);
    return bounce.data;
}

void Pins::Release::operator()(Pins *pins) const noexcept
try {
    std::shared_ptr<Pins> last(pins);
    if (std::ranges::any_of(pins->registrations,
                            [](const Registration &mr) { return mr != nullptr; }))
        pins->chores.add([last = std::move(last)]() mutable { last.reset(); });
} catch (const std::exception &) {
    report_exception(FI_LOG_MR); // they are deregistered under the lock instead
}

bool Transfer::take_buffers(const Request &request, int access)
{
    bool has_keys = true;
    local.count = request.local.size();
    for (size_t index = 0; index < request.local.size(); ++index) {
        const iovec &part = request.local[index];
        const Region *region = request.region(index, access);
        has_keys &= region || part.iov_len == 0;
        local.list[index] = {reinterpret_cast<uintptr_t>(part.iov_base), part.iov_len,
                             region ? region->lkey() : Spans::kNoKey};
    }
    return has_keys;
}

bool Transfer::lacks_keys() const
{
    uint64_t before = 0;
    for (const wire::Span &span : local.all()) {
        if (span.key == Spans::kNoKey && span.length > 0 && before < length)
            return true;
        before += span.length;
    }
    return false;
}

void Transfer::use_buffers()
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

void Transfer::next_piece(std::span<const wire::Span> sources, uint32_t max_length, size_t max_sges)
{
    const auto [targets, target_offset] = seek(remote.all(), offset);
    const wire::Span &target = targets.front();
    remote_address = target.address + target_offset;
    rkey = target.key;

    uint64_t room =
        std::min({target.length - target_offset, length - offset, uint64_t{max_length}});
    auto [rest, skip] = seek(sources, offset);
    sge_count = 0;
    for (const wire::Span &source : rest) {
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

} // namespace vcntr
