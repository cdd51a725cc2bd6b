// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/ep.hpp"

namespace vcntr::api {

/// A scalable endpoint. It has a Station for each index of its contexts from the start, so that
/// peers can be told of them all.
class Sep final : public Object<Sep, fid_ep, FI_CLASS_SEP, FI_LOG_EP_CTRL> {
public:
    Sep(Domain &domain, const fi_info &info, void *context);

    int close();
    int bind(struct fid *other, uint64_t flags);
    int control(int command, void *argument);

private:
    struct Member {
        Shards::Lease shard;
        std::unique_ptr<Station> station;
    };

    Station &head() const { return *members_.front().station; }
    void set_tables();
    int open_transmit(int index, fi_tx_attr *attr, fid_ep **ep, void *context);
    int open_receive(int index, fi_rx_attr *attr, fid_ep **ep, void *context);
    template <class Attr>
    int open_context(uint64_t direction, int index, Attr *attr, const Attr &whole, fid_ep **ep,
                     void *context);
    int get_name(void *address, size_t *size) { return head().get_name(address, size); }
    int get_option(int level, int name, void *value, size_t *size);
    int set_option(int level, int name, const void *value, size_t size);

    Use<Domain> domain_;
    Use<Eq> eq_;
    uint64_t caps_ = 0;
    fi_tx_attr transmit_attr_;
    fi_rx_attr receive_attr_;
    size_t transmit_count_ = 1;
    size_t receive_count_ = 1;
    std::vector<Member> members_;
};

} // namespace vcntr::api
