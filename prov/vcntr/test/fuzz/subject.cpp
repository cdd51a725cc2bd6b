// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "subject.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

namespace test {
namespace {

constexpr size_t region_size = 9000;

Config config(bool direct = false)
{
    return {.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_SOURCE |
                    FI_DIRECTED_RECV | FI_MULTI_RECV,
            .cq_format = FI_CQ_FORMAT_TAGGED,
            .ep_flags = direct ? FI_VCNTR_DIRECT_RECV : 0};
}

// What takes too long to open for each input.
struct Lasting {
    Lasting()
    {
        for (size_t index = 0; index < memory.size(); index++) {
            memory[index] = pattern(region_size, 0);
            regions[index] = domain.open_mr(memory[index].data(), region_size,
                                            index == read_only ? FI_REMOTE_READ : any_access);
        }
        OK(fi_mr_bind(regions[0], &domain.open_cntr()->fid, FI_REMOTE_WRITE));
    }

    static constexpr size_t read_only = 2;
    Domain domain{config()};
    RawPeer peer;
    std::array<Bytes, 3> memory;
    std::array<fid_mr *, 3> regions{};
};

Lasting &lasting()
{
    static auto *const objects = new Lasting;
    return *objects;
}

} // namespace

Subject::Subject(Input &input)
    : peer(lasting().peer), endpoint_(lasting().domain, config(input.rarely())),
      address_(peer.face(endpoint_))
{}

Subject::~Subject()
{
    peer.await_handling();
    peer.leave();
    const std::vector<Entry> transmitted = drain(endpoint_.tx_cq);
    CHECK_LE(transmitted.size(), transmits_);
    for (const Entry &entry : transmitted)
        CHECK_LE(entry.err, FI_ERRNO_MAX);
    drain(endpoint_.rx_cq);
    CHECK(has_pattern(lasting().memory[Lasting::read_only].data(), region_size, 0));

    endpoint_.shut();
    for (const uint64_t event : all_events)
        endpoint_.owner.close(&endpoint_.counter(event)->fid);
    for (fid *object : {&endpoint_.av->fid, &endpoint_.tx_cq->fid, &endpoint_.rx_cq->fid})
        endpoint_.owner.close(object);
}

void Subject::run()
{
    // A request and its answer, and then those for a lane that this needs.
    for (int round = 0; round < 2; round++) {
        peer.run();
        peer.await_handling();
    }
}

wire::Span Subject::region(Input &input) const
{
    const size_t index = input.below(lasting().regions.size());
    return {remote_address(lasting().memory[index].data()), region_size,
            fi_mr_key(lasting().regions[index])};
}

iovec Subject::new_buffer(Input &input)
{
    Bytes &buffer =
        buffers_.emplace_back(input.rarely() ? input.take<uint16_t>() : input.below(65));
    return {buffer.data(), buffer.size()};
}

void Subject::act(Input &input)
{
    if (input.below(2) == 0)
        receive(input);
    else
        transmit(input);
}

// The endpoint may refuse any of these calls.
void Subject::receive(Input &input)
{
    constexpr std::array<uint64_t, 8> kinds{FI_MSG,
                                            FI_MULTI_RECV,
                                            FI_TAGGED,
                                            FI_TAGGED | FI_PEEK,
                                            FI_TAGGED | FI_PEEK | FI_DISCARD,
                                            FI_TAGGED | FI_PEEK | FI_CLAIM,
                                            FI_TAGGED | FI_CLAIM,
                                            FI_TAGGED | FI_CLAIM | FI_DISCARD};
    const uint64_t kind = kinds[input.below(kinds.size())];
    const uint64_t flags = kind & ~(FI_MSG | FI_TAGGED);
    std::array parts{new_buffer(input), new_buffer(input)};
    const size_t count = input.rarely() ? 2 : 1;
    const fi_addr_t from = input.rarely() ? address_ : FI_ADDR_UNSPEC;
    void *context = flags & FI_CLAIM ? &claim_ : parts[0].iov_base;
    if (kind & FI_TAGGED) {
        const fi_msg_tagged msg{parts.data(),   nullptr,        count,   from,
                                input.below(4), input.below(4), context, 0};
        fi_trecvmsg(endpoint_.ep, &msg, flags);
    } else {
        const fi_msg msg{parts.data(), nullptr, count, from, context, 0};
        fi_recvmsg(endpoint_.ep, &msg, flags);
    }
    if (input.rarely())
        fi_cancel(&endpoint_.ep->fid, context);
}

void Subject::transmit(Input &input)
{
    constexpr std::array<uint64_t, 4> choices{0, FI_FENCE, FI_DELIVERY_COMPLETE, FI_REMOTE_CQ_DATA};
    const uint64_t flags = choices[input.below(choices.size())];
    const iovec local = new_buffer(input);
    const wire::Span window = peer.window();
    const fi_rma_iov remote{window.address, local.iov_len, window.key};
    const fi_msg msg{&local, nullptr, 1, address_, nullptr, 0};
    const fi_msg_rma rma{&local, nullptr, 1, address_, &remote, 1, nullptr, 0};
    ssize_t result = 0;
    switch (input.below(4)) {
    case 0:
        result = fi_sendmsg(endpoint_.ep, &msg, flags);
        break;
    case 1:
        result = fi_writemsg(endpoint_.ep, &rma, flags);
        break;
    case 2:
        result = fi_readmsg(endpoint_.ep, &rma, flags & FI_FENCE);
        break;
    default:
        result = fi_fetch_atomic(endpoint_.ep, local.iov_base, local.iov_len, nullptr,
                                 local.iov_base, nullptr, address_, window.address, window.key,
                                 FI_UINT8, FI_SUM, nullptr);
    }
    transmits_ += result == 0 ? 1 : 0;
}

} // namespace test
