// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/biased_lock.hpp"
#include "vcntr/verbs/local_port.hpp"

#include <memory>
#include <string>
#include <vector>

namespace vcntr {

template <class T>
struct Destroy {
    void operator()(T *object) const { verb(object); }
    int (*verb)(T *) = nullptr;
};

/// A region can have a twin on the nearby device, which goes first since it borrows the keys.
template <>
struct Destroy<ibv_mr> {
    void operator()(ibv_mr *region) const
    {
        if (twin)
            twins_verb(twin);
        verb(region);
    }
    int (*verb)(ibv_mr *) = nullptr;
    int (*twins_verb)(ibv_mr *) = nullptr;
    ibv_mr *twin = nullptr;
};

/// A verbs object.
template <class T>
using Owned = std::unique_ptr<T, Destroy<T>>;

/// A device counter, which each QP that is attached to it keeps.
using CounterHandle = std::shared_ptr<ibv_comp_cntr>;

/// What counts one thing, on a domain's device and on its nearby device. Either can be null.
struct DeviceCounters {
    CounterHandle own;
    CounterHandle nearby;
};

/// Eight bytes of the application's.
struct WordAddress {
    uint64_t *address; ///< where the CPU reaches them
    int dmabuf;        ///< negative if they are in none
    uint64_t offset;
};

/// An open device, with one active port and a protection domain. What fails here throws an Error.
class Device {
public:
    struct Name {
        const Verbs *verbs;
        std::string text;
        const char *why_unusable = nullptr; ///< null if the provider has its transport
    };

    /// The system's devices, then the embedded one if it is wanted.
    static std::vector<Name> list(bool with_embedded);

    /// Only a device for `host_memory` can have a nearby one.
    Device(const Name &name, const Settings &settings, bool host_memory = false);

    /// Null, or shmverbs, for the peers on this host. Each region that is registered here can be
    /// used there with the same keys.
    const Device *nearby() const { return nearby_.get(); }
    /// Null unless this is a nearby device.
    const Device *nic() const { return nic_; }

    /// Debug builds then assert that nothing is made or changed under that lock.
    void keep_out_of(const util::BiasedLock &lock) const { lock_ = &lock; }

    const Verbs &verbs() const { return verbs_; }
    const std::string &name() const { return name_; }
    const ibv_device_attr &limits() const { return limits_; }
    const LocalPort &port() const { return port_; }
    ibv_context *context() const { return context_.get(); }
    /// The service for a program's `tclass`, unless the settings choose.
    Service service(uint32_t tclass) const;
    /// What a failed completion says, in words.
    std::string describe(int status, uint32_t vendor_err) const;
    /// Whether registered memory keeps its pages when the process forks.
    bool survives_forks() const;

    /// Whether it is an EFA, which has SRD QPs in place of RC.
    bool is_srd() const { return efa_.has_value(); }
    const char *transport_name() const { return efa_ ? "SRD" : "RC"; }
    bool is_ethernet() const { return efa_ || port_.is_ethernet(); }
    /// Whether every request gets a completion entry, whatever its flags say.
    bool signals_all() const { return is_srd(); }
    bool has_solicited_events() const { return !is_srd(); }
    /// Whether an entry of a QP that is gone stays in its CQ, and there ends a poll early or fails
    /// it.
    bool keeps_stale_entries() const { return is_srd(); }
    /// Only for an EFA.
    const efadv_device_attr &efa() const { return *efa_; }
    bool writes_inline() const;

    /// These two are optional on EFA.
    bool reads() const { return !efa_ || efa_->device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ; }
    bool writes() const { return !efa_ || efa_->device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE; }

    uint32_t max_send() const { return port_.max_message(); }
    uint32_t max_rdma() const { return efa_ ? efa_->max_rdma_size : port_.max_message(); }
    /// Whether it has memory windows of type 1, whose keys reach nothing beside them.
    bool has_windows() const;
    /// Whether all RC operations can use a region with IBV_ACCESS_ON_DEMAND.
    bool pages_on_demand() const;
    /// How much memory one cache or pool may pin, so that most is left to the application.
    size_t share_of_lockable() const;
    /// How many reads an RC QP serves at once.
    uint8_t reads_served() const;

    /// Null if it has the completion counters that the provider needs.
    const char *why_no_counters() const { return why_no_counters_; }
    uint64_t counter_max() const { return counter_max_; }
    uint32_t max_counters() const { return max_counters_; }

    Owned<ibv_mr> register_memory(const void *address, size_t length, int access) const;
    /// Requests name its first byte by `address`.
    Owned<ibv_mr> register_dmabuf(int dmabuf, uint64_t offset, uint64_t address, size_t length,
                                  int access) const;
    /// One of type 1, which this device's RC QPs reach.
    Owned<ibv_mw> create_window() const;
    /// Null if the device has no completion events.
    Owned<ibv_comp_channel> create_channel() const;
    Owned<ibv_cq> create_cq(int entries, ibv_comp_channel *channel) const;
    Owned<ibv_srq> create_srq(uint32_t depth) const;
    Owned<ibv_ah> create_ah(const PortAddress &to, Service service) const;
    /// The number by which an SRD receive names a sender with that handle.
    uint16_t number_of(ibv_ah *ah) const;
    Owned<ibv_comp_cntr> create_counter() const;
    /// One whose count is that word, which must hold 0.
    Owned<ibv_comp_cntr> create_counter(const WordAddress &word) const;

    /// Makes an RC or UD QP, and initialises it.
    Owned<ibv_qp> create_qp(ibv_qp_init_attr attr, unsigned key) const;
    /// The same for an RC QP whose receives can be in memory that the CPU cannot reach.
    Owned<ibv_qp> create_qp_for_any_memory(ibv_qp_init_attr attr, unsigned key) const;
    /// What the device gives a QP that asks for that.
    ibv_qp_cap try_qp(ibv_qp_init_attr attr) const;
    /// Makes an SRD QP in the RESET state.
    Owned<ibv_qp> create_srd_qp(ibv_cq *cq, ibv_qp_cap cap, Service service = {}) const;
    /// Takes a QP to INIT. `key` is the peer's access for RC, and otherwise its Q_Key.
    void initialise(ibv_qp *qp, unsigned key) const;
    void attach(ibv_qp *qp, ibv_comp_cntr *counter, uint32_t operations) const;
    /// Takes a UD or SRD QP to RTS.
    void start(ibv_qp *qp) const;
    /// Takes an RC QP to RTS. Both directions start at `psn`, and the peer serves `reads` at once.
    void connect(ibv_qp *qp, const PortAddress &to, Service service, uint32_t qpn, uint32_t psn,
                 int reads) const;
    bool is_ready(ibv_qp *qp) const;
    /// Takes a UD or SRD QP through RESET to RTS. It keeps its number, and forgets its requests.
    void restart(ibv_qp *qp, uint32_t qkey) const;
    /// Moves a QP to the error state, which flushes it.
    void stop(ibv_qp *qp) const;

private:
    Device(const Verbs &verbs, std::string name, Owned<ibv_context> context,
           const Settings &settings);
    void open_nearby(Settings settings);
    bool unlocked() const { return !lock_ || !lock_->held(); }
    /// Without the access that the device lacks.
    int possible(int access) const;
    ibv_pd *pd_for_rc() const { return (twins_pd_ ? twins_pd_ : pd_).get(); }
    Owned<ibv_qp> create_in_reset(ibv_qp_init_attr &attr) const;
    ibv_device_attr query() const;
    std::optional<efadv_device_attr> query_efa() const;
    const char *find_counters();
    void modify(ibv_qp *qp, ibv_qp_state state, ibv_qp_attr attr, int mask) const;
    void check(int error, const char *action) const;
    template <class T>
    Owned<T> own(T *object, int (*destroy)(T *), const char *action) const;

    const Verbs &verbs_;
    mutable const util::BiasedLock *lock_ = nullptr;
    std::string name_;
    Owned<ibv_context> context_;
    ibv_device_attr limits_;
    std::optional<efadv_device_attr> efa_;
    LocalPort port_;
    std::optional<int> service_level_;
    std::optional<int> traffic_class_;
    Owned<ibv_pd> pd_;
    Owned<ibv_pd> twins_pd_; ///< a nearby device has its RC QPs there, with the NIC's regions
    std::unique_ptr<Device> nearby_;
    const Device *nic_ = nullptr;
    uint64_t counter_max_ = 0;
    uint32_t max_counters_ = 0;
    const char *why_no_counters_ = nullptr;
};

} // namespace vcntr
