// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/av.hpp"
#include "vcntr/api/cntr.hpp"
#include "vcntr/api/cq.hpp"
#include "vcntr/protocol/endpoint.hpp"

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

namespace vcntr::api {

/// What an endpoint shares with its aliases: the protocol, and the objects bound to it.
struct EpCore {
    EpCore(Domain &owner, const fi_info &info, uint64_t flags);
    EpCore(const EpCore &) = delete;
    EpCore &operator=(const EpCore &) = delete;
    ~EpCore();

    void bind(Av &vector, uint64_t flags);
    void bind(Cq &queue, uint64_t flags);
    void bind(Cntr &counter, uint64_t flags);
    void bind(Eq &queue, uint64_t flags);
    void bind(fi_addr_t address, Cntr &counter, uint64_t flags);
    void enable();

    /// Null unless that is in the address vector. These need the lock.
    Peer *peer(fi_addr_t address)
    {
        Peer *known = known_peer(address);
        return known ? known : look_up(address);
    }
    /// Also null until its first use.
    Peer *known_peer(fi_addr_t address) const
    {
        return address < peers.size() ? peers[address] : nullptr;
    }

    Use<Domain> domain;
    Worker &worker;
    uint64_t caps;
    size_t max_size;
    bool has_hmem;       ///< a descriptor can be of GPU memory
    uint64_t usable = 0; ///< the directions among the caps, once it is enabled
    /// FI_COMPLETION where completion is not selective.
    uint64_t forced_transmit_flags = 0;
    uint64_t forced_receive_flags = 0;
    PeerCache peers;
    int p2p = FI_HMEM_P2P_ENABLED; ///< whatever it says, a GPU's data takes no other way

    Use<Av> av;
    Use<Cq> transmit_cq;
    Use<Cq> receive_cq;
    Use<Eq> eq;
    std::vector<Use<Cntr>> counters;
    IfaceMemory memory;
    UnderLock<Endpoint> protocol;

private:
    Peer *look_up(fi_addr_t address);
    void require_bindable(const Domain &other, const char *what) const;
};

/// An endpoint or an alias. The two differ in nothing but their default flags.
class Ep final : public Object<Ep, fid_ep, FI_CLASS_EP, FI_LOG_EP_CTRL> {
public:
    Ep(Domain &domain, const fi_info &info, uint64_t flags, void *context);
    /// An alias of `original`, with these flags for one direction.
    Ep(Ep &original, uint64_t flags);

    int bind(struct fid *other, uint64_t flags);
    int control(int command, void *argument);
    EpCore &core() { return core_; }

    /// Queues deferred work whose operation is a transfer on this endpoint.
    int queue(fi_deferred_work &work);

private:
    // Flags of the provider's own, on the way to post_special().
    static constexpr uint64_t kInjected = uint64_t{1} << 62; ///< it has no context of its own
    static constexpr uint64_t kDeferred = uint64_t{1} << 63; ///< its context is an fi_deferred_work

    // special.cpp
    ssize_t post_special(Call call);

    // ep.cpp
    void set_tables();
    uint64_t &defaults_for(uint64_t flags);
    void set_defaults(uint64_t flags);
    size_t size_of_option(int level, int name) const;
    int get_name(void *address, size_t *size);
    int get_option(int level, int name, void *value, size_t *size);
    int set_option(int level, int name, const void *value, size_t size);
    ssize_t cancel(void *context);

    // message.cpp
    static fi_ops_msg *message_table();
    static fi_ops_tagged *tagged_table();

    // An untagged call is the tagged one with no Tag among its parameters.
    template <class... Tag>
    ssize_t recv(void *buf, size_t len, void *desc, fi_addr_t from, Tag... tag, void *context);
    template <class... Tag>
    ssize_t recvv(const iovec *iov, void **desc, size_t count, fi_addr_t from, Tag... tag,
                  void *context);
    template <class Message>
    ssize_t recvmsg(const Message *message, uint64_t flags);
    template <class... Tag>
    ssize_t send(const void *buf, size_t len, void *desc, fi_addr_t to, Tag... tag, void *context);
    template <class... Tag>
    ssize_t sendv(const iovec *iov, void **desc, size_t count, fi_addr_t to, Tag... tag,
                  void *context);
    template <class Message>
    ssize_t sendmsg(const Message *message, uint64_t flags);
    template <class... Tag>
    ssize_t senddata(const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to,
                     Tag... tag, void *context);
    template <class... Tag>
    ssize_t inject(const void *buf, size_t len, fi_addr_t to, Tag... tag);
    template <class... Tag>
    ssize_t injectdata(const void *buf, size_t len, uint64_t data, fi_addr_t to, Tag... tag);

    // In these, and the like for RMA and atomics, `own` are flags that the provider adds.
    template <class Message>
    ssize_t send_message(const Message *message, uint64_t flags, uint64_t own);
    template <class Message>
    ssize_t receive_message(const Message *message, uint64_t flags, uint64_t own);
    ssize_t post_send(fi_addr_t to, Request &&request);
    ssize_t post_receive(fi_addr_t from, Request &&request, uint64_t ignore);

    // rma.cpp
    static fi_ops_rma *rma_table();

    template <uint64_t Direction, class Pointer>
    ssize_t rma_buffer(Pointer buf, size_t len, void *desc, fi_addr_t peer, uint64_t addr,
                       uint64_t key, void *context);
    template <uint64_t Direction>
    ssize_t rma_vector(const iovec *iov, void **desc, size_t count, fi_addr_t peer, uint64_t addr,
                       uint64_t key, void *context);
    template <uint64_t Direction>
    ssize_t rma_message(const fi_msg_rma *message, uint64_t flags);
    template <uint64_t Direction>
    ssize_t post_rma(const fi_msg_rma *message, uint64_t flags, uint64_t own);
    ssize_t writedata(const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to,
                      uint64_t addr, uint64_t key, void *context);
    ssize_t inject_write(const void *buf, size_t len, fi_addr_t to, uint64_t addr, uint64_t key);
    ssize_t inject_writedata(const void *buf, size_t len, uint64_t data, fi_addr_t to,
                             uint64_t addr, uint64_t key);

    template <uint64_t Direction>
    ssize_t post_rma(fi_addr_t address, Request &&request);

    // atomic.cpp
    struct AtomicCalls;
    static fi_ops_atomic *atomic_table();
    ssize_t defer_atomic(fi_deferred_work &work);

    // What they share, in transfer.hpp
    uint64_t transmit_flags() const { return transmit_defaults_ | core_.forced_transmit_flags; }
    /// An inject has no context of its own, so its error entry carries the endpoint's.
    uint64_t inject_flags() const
    {
        return (transmit_defaults_ & ~FI_COMPLETION) | FI_INJECT | kInjected;
    }
    template <uint64_t Direction>
    int check(Request &request) const;
    template <class Post>
    ssize_t with_peer(fi_addr_t address, Post post);
    int refuse_direction(uint64_t direction) const;

    std::unique_ptr<EpCore> own_core_; ///< null in an alias
    Use<Ep> original_;                 ///< null except in an alias
    EpCore &core_;
    uint64_t transmit_defaults_;
    uint64_t receive_defaults_;
};

} // namespace vcntr::api
