// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/ep_core.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

namespace vcntr::api {

/// A table whose only call is fi_getname().
constexpr fi_ops_cm make_cm_table(decltype(fi_ops_cm::getname) get_name)
{
    return make_table<fi_ops_cm>([&](fi_ops_cm &op) {
        op.getname = get_name;
        lack(op.setname, op.getpeer, op.connect, op.listen, op.accept, op.reject, op.shutdown,
             op.join);
    });
}

fi_ops_collective *no_collectives();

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

/// An endpoint or a context, or an alias, which differs from that only in its default flags.
class Ep final : public Object<Ep, fid_ep, FI_CLASS_EP, FI_LOG_EP_CTRL> {
public:
    Ep(Domain &domain, const fi_info &info, uint64_t flags, void *context);
    /// A context, whose direction is FI_TRANSMIT or FI_RECV.
    Ep(std::unique_ptr<EpCore> core, uint64_t direction, uint64_t defaults, void *context);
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
