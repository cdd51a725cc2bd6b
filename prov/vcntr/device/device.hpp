// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/device/verbs.hpp"

#include <memory>
#include <string>
#include <vector>

namespace vcntr {

template <class T>
struct Destroy {
    void operator()(T *object) const { verb(object); }
    int (*verb)(T *) = nullptr;
};

/// A verbs object.
template <class T>
using Owned = std::unique_ptr<T, Destroy<T>>;

/// Where a port is on the fabric.
struct PortAddress {
    ibv_gid gid;
    uint16_t lid;
    ibv_mtu mtu;
};

/// An open device, with one active port and a protection domain. What fails here throws an Error.
class Device {
public:
    struct Name {
        const Verbs *verbs;
        std::string text;
    };

    /// The system's devices, then the embedded one if it is wanted.
    static std::vector<Name> list(bool with_embedded);

    explicit Device(const Name &name);

    const Verbs &verbs() const { return verbs_; }
    const std::string &name() const { return name_; }
    const ibv_device_attr &limits() const { return limits_; }
    uint32_t max_transfer() const { return port_.max_msg_sz; }
    PortAddress address() const { return {gid_, port_.lid, port_.active_mtu}; }

    /// Null if it has the completion counters that the provider needs.
    const char *why_no_counters() const { return why_no_counters_; }
    uint64_t counter_max() const { return counter_max_; }

    Owned<ibv_mr> register_memory(const void *address, size_t length, int access) const;
    Owned<ibv_comp_channel> create_channel() const;
    Owned<ibv_cq> create_cq(int entries, ibv_comp_channel *channel) const;
    Owned<ibv_srq> create_srq(uint32_t depth) const;
    Owned<ibv_ah> create_ah(const PortAddress &to) const;
    Owned<ibv_comp_cntr> create_counter() const;

    /// Makes a QP in the INIT state. `key` is its Q_Key for UD, or the peer's access for RC.
    Owned<ibv_qp> create_qp(ibv_qp_init_attr attr, unsigned key) const;
    void attach(ibv_qp *qp, ibv_comp_cntr *counter, uint32_t operations) const;
    /// Takes a UD QP to RTS.
    void start(ibv_qp *qp) const;
    /// Takes an RC QP to RTS. Both directions start at `psn`.
    void connect(ibv_qp *qp, const PortAddress &to, uint32_t qpn, uint32_t psn) const;
    /// Moves a QP to the error state, which flushes it.
    void stop(ibv_qp *qp) const;

private:
    void find_port();
    const char *find_counters();
    ibv_ah_attr route(const PortAddress &to) const;
    void modify(ibv_qp *qp, ibv_qp_state state, ibv_qp_attr attr, int mask) const;
    void check(int error, const char *action) const;
    template <class T>
    Owned<T> own(T *object, int (*destroy)(T *), const char *action) const;

    const Verbs &verbs_;
    std::string name_;
    Owned<ibv_context> context_;
    Owned<ibv_pd> pd_;
    ibv_device_attr limits_{};
    uint8_t port_number_ = 0;
    ibv_port_attr port_{};
    ibv_gid gid_{};
    uint64_t counter_max_ = 0;
    const char *why_no_counters_ = nullptr;
};

} // namespace vcntr
