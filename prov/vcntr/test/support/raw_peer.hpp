// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A peer that speaks the wire protocol on bare shmverbs, and so can send what no endpoint would.
#pragma once

#include "transfer.hpp"

#include "vcntr/protocol/wire.hpp"
#include "vcntr/transport/cm/handshake.hpp"

#include <cstring>
#include <set>

namespace test {

namespace wire = vcntr::wire;
using vcntr::Address;
using vcntr::Handshake;

// The bytes of its arguments, one after the other.
template <typename... Parts>
Bytes packet(const Parts &...parts)
{
    Bytes bytes;
    const auto append = [&]<typename Part>(const Part &part) {
        if constexpr (std::is_same_v<Part, Bytes>) {
            bytes.insert(bytes.end(), part.begin(), part.end());
        } else {
            bytes.resize(bytes.size() + sizeof part);
            std::memcpy(&bytes[bytes.size() - sizeof part], &part, sizeof part);
        }
    };
    (append(parts), ...);
    return bytes;
}

// It deals with one endpoint at a time. Open it after that endpoint's domain, which selects the
// profile. On a real device it skips the test.
class RawPeer {
public:
    RawPeer();
    ~RawPeer();
    RawPeer(const RawPeer &) = delete;
    RawPeer &operator=(const RawPeer &) = delete;

    // Turns to an endpoint, and returns this peer's address in its AV.
    fi_addr_t face(const Endpoint &endpoint);
    // Says goodbye under each name that it has used, so that the endpoint can close at once.
    void leave();

    // A sound one.
    Handshake handshake(Handshake::Type type) const;
    // Sends it the way that handshakes go. The sender that it names is always put on this peer's
    // own port, so that no answer can reach another process.
    void tell(Bytes bytes);
    // Returns once the endpoint has handled all handshakes so far, and answered a further one.
    // That comes from an address whose `rdma_bits` are 0.
    void await_handling();
    bool has_lane() const { return lane_ != nullptr; }
    // Sends it on a lane, which it opens if need be. Does nothing once the endpoint has given up.
    void send(const Bytes &bytes);
    // Reads the endpoint's memory, of which it returns nothing if the device refuses.
    std::optional<Bytes> read(const wire::Span &span);

    // Takes in what has come, and answers requests for lanes.
    void run();

    // Memory that the endpoint may read and write.
    wire::Span window() const;

    bool accepts_lanes = true;
    uint8_t flags = 0; // of its handshakes
    // What the endpoint has sent.
    std::vector<Handshake> handshakes;
    std::vector<Bytes> messages;

private:
    ibv_qp *create_qp(ibv_qp_type type);
    void connect(ibv_qp *qp, uint32_t qpn, uint32_t psn);
    void ask(const vcntr::Handshake &request, bool unless_given_up);
    void open_lane();
    const Handshake *answer_to(const Handshake &request) const;
    bool transmit(ibv_qp *qp, uint32_t qpn, Bytes bytes);
    bool post(ibv_qp *qp, uint32_t qpn, ibv_sge sge, const wire::Span *to_read);
    void post_receive(uint64_t slot);
    void take(const ibv_wc &wc);
    void accept(const Handshake &request);
    void poll();

    Bytes memory_;
    ibv_context *context_ = nullptr;
    ibv_pd *pd_ = nullptr;
    ibv_mr *buffers_ = nullptr;
    ibv_mr *window_ = nullptr;
    ibv_cq *cq_ = nullptr;
    ibv_srq *srq_ = nullptr; // null on SRD
    ibv_qp *datagrams_ = nullptr;
    Address own_;

    Address target_;
    ibv_ah_attr route_{};
    ibv_ah *ah_ = nullptr;
    std::vector<ibv_qp *> connected_;
    std::set<Address> names_;
    std::vector<Handshake> requests_; // not yet answered
    ibv_qp *lane_ = nullptr;
    uint32_t lane_end_ = 0;
    uint32_t epoch_ = 0;
    bool given_up_ = false;
    std::optional<ibv_wc_status> sent_;
};

} // namespace test
