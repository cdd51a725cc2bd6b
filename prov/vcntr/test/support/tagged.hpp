// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Nodes that exchange tagged messages.
#pragma once

#include "transfer.hpp"

#include <rdma/fi_tagged.h>

namespace test {

inline Config tagged_config(uint64_t more_caps = FI_DIRECTED_RECV | FI_SOURCE)
{
    return {.caps = FI_MSG | FI_TAGGED | FI_MULTI_RECV | more_caps,
            .cq_format = FI_CQ_FORMAT_TAGGED};
}

// A buffer whose address is its operation's context.
struct Letter {
    explicit Letter(size_t size = 8, uint32_t seed = 0)
        : bytes(seed != 0 ? pattern(size, seed) : Bytes(size))
    {}

    bool holds(uint32_t seed) const { return has_pattern(bytes.data(), bytes.size(), seed); }

    Letter &send(Endpoint &from, Endpoint &to, uint64_t tag, uint64_t flags = 0, uint64_t data = 0)
    {
        const fi_msg_tagged message = describe(from.address_of(to), tag, 0, data);
        POST(fi_tsendmsg(from.ep, &message, flags));
        return *this;
    }

    ssize_t try_receive(const Endpoint &at, uint64_t tag, uint64_t ignore = 0, uint64_t flags = 0,
                        fi_addr_t from = FI_ADDR_UNSPEC)
    {
        const fi_msg_tagged message = describe(from, tag, ignore, 0);
        return fi_trecvmsg(at.receiver(), &message, flags);
    }

    Letter &receive(const Endpoint &at, uint64_t tag, uint64_t ignore = 0, uint64_t flags = 0,
                    fi_addr_t from = FI_ADDR_UNSPEC)
    {
        OK(try_receive(at, tag, ignore, flags, from));
        return *this;
    }

    Bytes bytes;

private:
    fi_msg_tagged describe(fi_addr_t address, uint64_t tag, uint64_t ignore, uint64_t data)
    {
        iov_ = {bytes.data(), bytes.size()};
        return {&iov_, nullptr, 1, address, tag, ignore, this, data};
    }

    iovec iov_{};
};

// Returns once all that `from` has sent so far has arrived, and takes its own send off the count.
inline void await_arrival(Endpoint &from, Endpoint &to)
{
    constexpr uint64_t own_tag = 0xa11a11a11a11a11a;
    CHECK(drain(to.rx_cq).empty());
    POST(fi_tinject(from.ep, nullptr, 0, from.address_of(to), own_tag));
    Letter look;
    EVENTUALLY((look.receive(to, own_tag, 0, FI_PEEK | FI_DISCARD), next_entry(to.rx_cq).err == 0));
    OK(fi_cntr_add(from.counter(FI_SEND), UINT64_MAX));
}

} // namespace test
