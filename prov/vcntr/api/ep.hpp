// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/av.hpp"
#include "vcntr/api/cntr.hpp"
#include "vcntr/api/cq.hpp"
#include "vcntr/endpoint/endpoint.hpp"
#include "vcntr/naming/name_server.hpp"
#include "vcntr/transport/select/select.hpp"

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

namespace vcntr::api {

/// What an endpoint shares with its aliases: the Endpoint, and the objects bound to it.
struct EpCore {
    EpCore(Domain &owner, const fi_info &info, uint64_t flags);
    ~EpCore();

    void bind(Av &vector, uint64_t flags);
    void bind(Cq &queue, uint64_t flags);
    void bind(Cntr &counter, uint64_t flags);
    void bind(Eq &queue, uint64_t flags);
    void bind(fi_addr_t address, Cntr &counter, uint64_t flags);
    void enable();

    Use<Domain> domain;
    Worker &worker;
    uint64_t caps;
    size_t max_size;
    bool has_hmem;       ///< a descriptor can be of GPU memory
    uint64_t usable = 0; ///< the directions among the caps, once it is enabled
    /// FI_COMPLETION where completion is not selective.
    uint64_t forced_transmit_flags = 0;
    uint64_t forced_receive_flags = 0;
    int p2p = FI_HMEM_P2P_ENABLED; ///< whatever it says, a GPU's data takes no other way

    Use<Av> av;
    Use<Cq> transmit_cq;
    Use<Cq> receive_cq;
    Use<Eq> eq;
    std::vector<Use<Cntr>> counters;
    Transports::Memory memory;
    UnderLock<Endpoint> endpoint;
    std::optional<NameServer> name_server; ///< if its src_addr has a port
    std::mutex enabling; ///< fi_enable and the bind of a counter pause the worker's lock

private:
    void require_bindable(const Domain &other, const char *what) const;
};

/// What a message is matched by.
struct Match {
    uint64_t tag = 0;
    uint64_t ignore = 0;
};

/// A call with one buffer, which nearly all are. Its target is a Match or one fi_rma_iov.
template <class Target>
struct SingleCall {
    iovec local;
    void *descriptor;
    fi_addr_t peer;
    void *context;
    uint64_t data;
    uint64_t flags;
    Target target;
};

/// An endpoint or an alias. The two differ in nothing but their default flags.
class Ep final : public Object<Ep, fid_ep, FI_CLASS_EP, FI_LOG_EP_CTRL> {
public:
    Ep(Domain &domain, const fi_info &info, uint64_t flags, void *context);
    /// An alias of `original`, with these flags for one direction.
    Ep(Ep &original, uint64_t flags);

    int bind(struct fid *other, uint64_t flags);
    int control(int command, void *argument);
    EpCore &core() const { return core_; }

    // Flags of the provider's own, in a Request on its way to post_special()
    static constexpr uint64_t kInjected = uint64_t{1} << 62; ///< it has no context of its own
    static constexpr uint64_t kDeferred = uint64_t{1} << 63; ///< its context is an fi_deferred_work

    uint64_t receive_defaults() const { return receive_defaults_; }
    /// As a default, FI_MORE would promise what no last operation keeps.
    uint64_t transmit_flags() const
    {
        return (transmit_defaults_ & ~FI_MORE) | core_.forced_transmit_flags;
    }
    /// An inject has no context of its own, so its error entry carries the endpoint's.
    uint64_t inject_flags() const
    {
        return (transmit_defaults_ & ~(FI_COMPLETION | FI_MORE)) | FI_INJECT | kInjected;
    }

    // These are in post.cpp, and return 0 or a negative code.
    int check_direction(OpKind kind) const;
    /// Checks a request and posts it. Every send, receive, write and read comes here.
    ssize_t post(fi_addr_t address, Request &request);
    /// The same, compiled as one function for that kind of call.
    template <OpKind Kind, class Target>
    [[gnu::noinline, gnu::flatten]] ssize_t post(const SingleCall<Target> &call);
    /// The part of that after the checks, which atomics come to as well.
    ssize_t post_checked(fi_addr_t address, Request &request) noexcept;
    /// Every transmit call returns through this. fi_endpoint(3) has one that fails start the
    /// operations that FI_MORE has delayed.
    ssize_t conclude(ssize_t result) { return result == 0 ? 0 : start_delayed(result); }
    /// Queues deferred work whose operation is a transfer on this endpoint.
    ssize_t queue(fi_deferred_work &work);

private:
    // Rare paths take a copy, so that the usual one can keep its request in registers.
    [[gnu::noinline, gnu::cold]] ssize_t post_again(Request request, fi_addr_t address);
    [[gnu::noinline]] ssize_t post_special(Request request);
    [[gnu::noinline, gnu::cold]] ssize_t start_delayed(ssize_t result) noexcept;
    ssize_t post_locked(fi_addr_t address, Request &request);
    [[gnu::noinline, gnu::cold]] int refuse_direction(uint64_t direction) const;
    void set_tables();
    uint64_t &defaults_for(uint64_t flags);
    void set_defaults(uint64_t flags);
    size_t size_of_option(int level, int name) const;
    int get_name(void *address, size_t *size);
    int get_option(int level, int name, void *value, size_t *size);
    int set_option(int level, int name, const void *value, size_t size);
    ssize_t cancel(void *context);

    std::unique_ptr<EpCore> own_core_; ///< null in an alias
    Use<Ep> original_;                 ///< null except in an alias
    EpCore &core_;
    uint64_t transmit_defaults_;
    uint64_t receive_defaults_;
};

} // namespace vcntr::api
