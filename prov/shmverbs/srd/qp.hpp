// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// SRD queue pairs: their states, what may be posted to them, and their completions.
#pragma once

#include "compat/efadv.h"
#include "shmverbs/core/operations.hpp"
#include "shmverbs/core/receive_queue.hpp"
#include "shmverbs/srd/addresses.hpp"
#include "shmverbs/srd/reporter.hpp"

#include <mutex>
#include <vector>

namespace shmverbs::srd {

class Qp;

/// A send, write or read, as it was posted.
struct Request {
    Sges sges() const { return {list.data(), sge_count}; }

    Qp *qp = nullptr;
    uint64_t wr_id = 0;
    Opcode opcode = Opcode::send;
    uint8_t flags = 0; ///< kImmediate
    Loss loss = Loss::none;
    bool is_inline = false;
    uint32_t immediate = 0;

    Route route;
    uint32_t qpn = 0;
    uint32_t qkey = 0;
    uint32_t rkey = 0;
    uint64_t address = 0;

    uint64_t length = 0;
    uint32_t sge_count = 0;
    std::array<ibv_sge, kSrdLimits.send_sge> list{};
    std::array<std::byte, kSrdLimits.inline_data> data{};
};

/// The result of a request that has ended.
struct Outcome {
    Outcome(const Request &request, ibv_wc_status result, bool has_answered = true)
        : qp(request.qp), wr_id(request.wr_id), opcode(request.opcode), status(result),
          peer_has_answered(has_answered)
    {}

    Qp *qp;
    uint64_t wr_id;
    Opcode opcode;
    ibv_wc_status status;
    bool peer_has_answered; ///< ever
};

/// As with libefa, `qp_base.state` is the state that the application last set or queried. The QP
/// may have failed since, which state() tells, and it then accepts requests only to flush them.
class Qp : public ibv_qp_ex {
public:
    static constexpr uint8_t kRetryForever = 7;

    static Qp &of(ibv_qp *qp) { return *static_cast<Qp *>(reinterpret_cast<ibv_qp_ex *>(qp)); }

    /// Updates the queue depths in `init` to those that the QP gets.
    Qp(const Settings &settings, Reporter &reporter, ibv_qp_init_attr_ex &init, uint16_t efa_flags);
    Qp(const Qp &) = delete;
    Qp &operator=(const Qp &) = delete;
    ~Qp();

    /// The caller flushes or abandons the sends that are under way.
    void modify(const ibv_qp_attr &change, unsigned mask);
    void query(ibv_qp_attr &out, unsigned mask, ibv_qp_init_attr &init);

    ibv_qp_state state() const { return failed_ ? IBV_QPS_ERR : attr_.qp_state; }
    const ibv_qp_attr &attr() const { return attr_; }
    bool accepts(uint32_t qkey) const
    {
        return (state() == IBV_QPS_RTR || state() == IBV_QPS_RTS) && qkey == attr_.qkey;
    }
    /// Enters the error state, and flushes the receives.
    void fail();

    /// These build requests in `batch`, and throw the errno that libefa would return.
    Request &begin_request(uint64_t id, unsigned flags, Opcode opcode);
    Request &last_request();
    void set_sges(Sges sges);
    void set_inline(std::span<const ibv_data_buf> buffers);
    void set_destination(ibv_ah *ah, uint32_t qpn, uint32_t qkey);

    void post_receive(const ibv_recv_wr &wr);
    bool has_receive() const { return !rq_.empty(); }
    const Receive &take_receive() { return rq_.pop(); }

    void complete_send(const Outcome &outcome);
    /// Fills in `wc.qp_num`.
    void complete_receive(ibv_wc wc);
    void count_remote(Opcode opcode);

    /// While an entry is in a CQ, the upper half of its `qp_num` holds the QP's generation. That
    /// identifies entries from before a reset, or from a destroyed QP that had the same number.
    static uint16_t number_in(const ibv_wc &wc) { return wc.qp_num; }
    /// For a polled entry: frees its queue slot, and removes the generation from `qp_num`. Returns
    /// false if the entry is of another generation.
    bool reap(ibv_wc &wc);

    QpCounters counters;
    uint16_t generation = 0;
    util::Fd claim; ///< to its number, where a host's contexts share those
    bool extended;  ///< the QP has the ibv_wr_* calls

    std::mutex posting; ///< held from ibv_wr_start() on, and taken before the port's lock
    std::vector<Request> batch;
    int batch_error = 0;
    uint32_t sends = 0; ///< posted, and not yet polled

private:
    void report(uint32_t operation, ibv_cq *cq, ibv_wc wc);
    void reset();

    const Settings &settings_;
    Reporter &reporter_;
    ibv_qp_attr attr_{};
    bool failed_ = false;
    bool signals_all_;
    bool writes_inline_;
    ReceiveQueue rq_;
    uint32_t receives_ = 0; ///< posted, and not yet polled
};

} // namespace shmverbs::srd
