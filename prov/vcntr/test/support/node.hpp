// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Domains and endpoints, opened ready for use and closed with a check.
#pragma once

#include "check.hpp"
#include "device.hpp"

#include "rdma/fi_ext_vcntr.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <array>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace test {

constexpr uint32_t api_version = FI_VERSION(1, 17);
constexpr uint64_t any_access =
    FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
inline constexpr std::array<uint64_t, 6> all_events{FI_SEND, FI_RECV,         FI_WRITE,
                                                    FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ};
inline constexpr std::array all_wait_objects{FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD,
                                             FI_WAIT_FD};
inline constexpr std::array waitable_objects{FI_WAIT_UNSPEC, FI_WAIT_YIELD, FI_WAIT_FD};
// FI_CNTR_EVENTS_BYTES, which libfabric 1.17's header lacks.
constexpr auto count_bytes = static_cast<fi_cntr_events>(1);

struct Config {
    Mode mode = current_mode();
    uint32_t version = api_version;
    uint64_t caps = FI_MSG | FI_RMA | FI_RMA_EVENT;
    fi_progress progress = FI_PROGRESS_MANUAL;
    fi_threading threading = FI_THREAD_DOMAIN;
    uint64_t tx_flags = 0;
    uint64_t rx_flags = 0;
    size_t tx_size = 0;
    fi_av_type av_type = FI_AV_TABLE;
    int rx_ctx_bits = 0;
    fi_cq_format cq_format = FI_CQ_FORMAT_DATA;
    fi_wait_obj cq_wait = FI_WAIT_NONE;
    size_t cq_size = 0;
    bool selective = false;
    bool counters = true; // one on each event that the capabilities allow
    fi_wait_obj cntr_wait = FI_WAIT_UNSPEC;
    void *ep_context = nullptr;
    uint64_t ep_flags = 0;  // for fi_endpoint2()
    fid_stx *stx = nullptr; // it is bound last
    bool enable = true;
    // For fi_getinfo()
    const char *node = nullptr;
    const char *service = nullptr;
    uint64_t info_flags = 0;
    std::function<void(fi_info &hints)> adjust{};
};

// Hints made from a Config, and what fi_getinfo() last answered to them.
class Query {
public:
    explicit Query(const Config &config = {});
    ~Query();
    Query(const Query &) = delete;
    Query &operator=(const Query &) = delete;

    int ask(const char *node = nullptr, const char *service = nullptr, uint64_t flags = 0);

    fi_info *hints;
    fi_info *info = nullptr;

private:
    uint32_t version_;
};

// A fabric and a domain. It closes what was opened through it, and checks that this works.
class Domain : public Query {
public:
    explicit Domain(const Config &config = {});
    ~Domain();

    fid_av *open_av(fi_av_type type = FI_AV_TABLE, int rx_ctx_bits = 0);
    fid_cq *open_cq(fi_cq_format format = FI_CQ_FORMAT_DATA, fi_wait_obj wait = FI_WAIT_NONE,
                    size_t size = 0);
    fid_cntr *open_cntr(fi_wait_obj wait = FI_WAIT_UNSPEC,
                        fi_cntr_events events = FI_CNTR_EVENTS_COMP);
    // Through the extension. It fills in the size.
    std::vector<fid_cntr *> open_placed(fi_vcntr_cntr_attr place, size_t count = 1);
    fid_eq *open_eq(fi_wait_obj wait = FI_WAIT_UNSPEC);
    fid_ep *open_ep(void *context = nullptr, uint64_t flags = 0);
    fid_ep *open_alias(fid_ep *ep, uint64_t flags);
    // Unless the test names a key, it asks for one that is new.
    fid_mr *open_mr(const void *buffer, size_t size, uint64_t access = any_access,
                    std::optional<uint64_t> key = {});
    void adopt(fid *object) { objects_.push_back(object); }
    void close(fid *object, Where where = {});

    int trywait(fid *object) const { return fi_trywait(fabric, &object, 1); }
    const fi_vcntr_ops &ops() const;
    fi_vcntr_cntr_info who_counts(fid_cntr *cntr) const;

    fid_fabric *fabric = nullptr;
    fid_domain *domain = nullptr;
    Device device;
    Device nearby; // for the peers on this host, if it has that

private:
    std::vector<fid *> objects_;
    uint64_t next_key_ = uint64_t{1} << 40;
};

// A value for each event.
struct Counts {
    uint64_t send = 0;
    uint64_t recv = 0;
    uint64_t write = 0;
    uint64_t read = 0;
    uint64_t remote_write = 0;
    uint64_t remote_read = 0;

    uint64_t &operator[](uint64_t event);
};

Counts only(uint64_t event, uint64_t value);
const char *event_name(uint64_t event);

struct Name {
    std::array<char, 64> bytes{};
    size_t size = 64;
};

// Peers that name a receive context have this in their Config.
constexpr int context_bits = 4;

// An endpoint with its own AV, CQs and counters.
class Endpoint {
public:
    Endpoint(Domain &owner, const Config &config);
    // The two contexts with that index of a scalable endpoint, which is bound to that AV.
    Endpoint(Domain &owner, const Config &config, fid_ep *sep, fid_av *av, int index);
    ~Endpoint();
    Endpoint(const Endpoint &) = delete;
    Endpoint &operator=(const Endpoint &) = delete;

    Name name() const;
    fi_addr_t insert(const Name &name) const;
    // Inserts the peer on first use.
    fi_addr_t address_of(const Endpoint &peer);

    fid_cntr *counter(uint64_t event) const;
    uint64_t count(uint64_t event) const { return fi_cntr_read(counter(event)); }
    uint64_t errors(uint64_t event) const { return fi_cntr_readerr(counter(event)); }
    // Opens a further counter and binds it.
    fid_cntr *add_counter(uint64_t events, fi_wait_obj wait = FI_WAIT_UNSPEC,
                          fi_cntr_events unit = FI_CNTR_EVENTS_COMP);

    // Waits for the counters to reach these values, and checks that none has gone further.
    void expect(Counts successes, Counts failures = {}, Where where = {}) const;
    // Zeroes the counters and empties the CQs.
    void reset() const;
    void drive() const;
    void shut();
    fid_ep *receiver() const { return rx_context != nullptr ? rx_context : ep; }

    Domain &owner;
    fid_ep *ep = nullptr;
    fid_ep *rx_context = nullptr;
    int index = 0;
    fid_av *av;
    fid_cq *tx_cq;
    fid_cq *rx_cq;
    // Keeps progress() from making calls on it.
    bool passive = false;

private:
    void set_up(const Config &config);

    std::array<fid_cntr *, all_events.size()> counters_{};
    std::vector<std::pair<Name, fi_addr_t>> peers_;
};

// An endpoint in a domain of its own.
struct Node : Domain, Endpoint {
    explicit Node(const Config &config = {}) : Domain(config), Endpoint(*this, config) {}
};

// An entry of a CQ in FI_CQ_FORMAT_DATA or TAGGED. Its err is 0 for a success.
struct Entry : fi_cq_err_entry {
    fi_addr_t source; // where libfabric 2 has an error's src_addr
};

Entry next_entry(fid_cq *cq, Where where = {});
// What the CQ holds now.
std::vector<Entry> drain(fid_cq *cq);
// Waits for the next entry, and checks its context and its error.
Entry expect_entry(fid_cq *cq, const void *context, int error = 0, Where where = {});
// Waits for the counter to reach the value, and checks that it has gone no further.
void expect_count(fid_cntr *cntr, uint64_t value, Where where = {});
void expect_errors(fid_cntr *cntr, uint64_t value, Where where = {});
// Checks that the counter has counted that many, and that the device did if and only if it can.
void expect_device_count(const Domain &owner, fid_cntr *cntr, uint64_t value, Where where = {});

int wait_fd(fid *object);
bool readable(int fd, int timeout_ms = 0);

} // namespace test
