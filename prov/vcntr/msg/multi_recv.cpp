// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/multi_recv.hpp"

namespace vcntr {

void MultiRecv::post(RxRequest &buffer)
{
    buffer.least_room = std::max<size_t>(least_room, 1);
    receives_.push(buffer);
}

RxRequest &MultiRecv::carve(RxRequest &buffer, uint64_t length)
{
    wire::Span &rest = buffer.local.list[0];
    Request request{
        {}, nullptr, {}, buffer.context, 0, buffer.flags & ~(FI_MULTI_RECV | kChoiceFlags)};
    request.kind = OpKind::receive;
    request.length = std::min(length, rest.length);
    RxRequest &part = *queue_.draft(request).release();
    part.owner = this;
    part.parent = &buffer;
    part.group = buffer.group;
    part.local.add({rest.address, part.length, rest.key});
    rest.address += part.length;
    rest.length -= part.length;
    ++buffer.parts;
    buffer.used = true;
    if (rest.length < buffer.least_room)
        close(buffer);
    return part;
}

void MultiRecv::close(RxRequest &buffer)
{
    receives_.remove(buffer);
    buffer.closed = true;
}

void MultiRecv::finish(RxRequest &part, Outcome outcome)
{
    RxRequest &buffer = *part.parent;
    // Long messages can finish out of order, and only the last to do so can release the buffer.
    const bool releases = --buffer.parts == 0 && buffer.closed && buffer.verdict == 0 &&
                          outcome.error == 0 && part.reported();
    part.flags |= releases ? FI_MULTI_RECV : 0;
    queue_.report(part, outcome);
    queue_.free(part);
    if (releases)
        queue_.free(buffer);
    else
        release_if_done(buffer);
}

void MultiRecv::release_if_done(RxRequest &buffer)
{
    if (buffer.parts > 0 || !buffer.closed)
        return;
    // An error entry is read ahead of those of the buffer's messages, so it must not release that.
    buffer.flags &= buffer.used ? ~FI_MULTI_RECV : UINT64_MAX;
    buffer.length = 0;
    if (buffer.verdict != 0)
        queue_.report(buffer, {buffer.verdict});
    if (buffer.used)
        writer_.succeeded({buffer.context, FI_MULTI_RECV, 0, nullptr, 0, 0}, nullptr);
    queue_.free(buffer);
}

} // namespace vcntr
