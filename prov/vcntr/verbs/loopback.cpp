// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/verbs/loopback.hpp"

#include "vcntr/base/log.hpp"

#include <cstring>

#include <sys/random.h>

namespace vcntr {
namespace {

constexpr int kRemoteAccess = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
constexpr std::chrono::seconds kLongestLoop{1};

} // namespace

Owned<ibv_mr> Loopback::reach(int dmabuf, uint64_t offset, size_t length) const
{
    if (!device_.reads() || !device_.writes())
        throw Error(FI_EOPNOTSUPP, "%s lacks RDMA reads or writes", device_.name().c_str());
    return device_.register_dmabuf(dmabuf, offset, offset, length,
                                   IBV_ACCESS_LOCAL_WRITE | kRemoteAccess);
}

/// The CQ is new too, since it can keep the entries of a QP that is gone.
void Loopback::connect()
{
    constexpr ibv_qp_cap kOneRequest{1, 1, 1, 1, 0};
    const Service service = device_.service(FI_TC_UNSPEC);
    if (!scratch_)
        scratch_.emplace(device_, sizeof(uint64_t), 1);
    cq_ = device_.create_cq(2, nullptr);
    Owned<ibv_qp> qp;
    if (device_.is_srd()) {
        if (!ah_)
            ah_ = device_.create_ah(device_.port().address(), service);
        qp = device_.create_srd_qp(cq_.get(), kOneRequest, service);
        if (getrandom(&qkey_, sizeof(qkey_), 0) < 0)
            throw Error(errno, "cannot make a Q_Key: %s", fi_strerror(errno));
        qkey_ >>= 1; // the top bit is for the privileged
        device_.initialise(qp.get(), qkey_);
        device_.start(qp.get());
    } else {
        qp = device_.create_qp({nullptr, cq_.get(), cq_.get(), nullptr, kOneRequest, IBV_QPT_RC, 1},
                               kRemoteAccess);
        device_.connect(qp.get(), device_.port().address(), service, qp->qp_num, 0, 1);
    }
    qp_ = std::move(qp);
}

/// Returns an errno.
int Loopback::post(const Word &word, bool writes)
{
    ibv_sge sge = (*scratch_)[0].sge(sizeof(uint64_t));
    if (!device_.is_srd()) {
        ibv_send_wr request{}, *bad = nullptr;
        request.sg_list = &sge;
        request.num_sge = 1;
        request.opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
        request.wr.rdma = {word.address, word.rkey};
        return ibv_post_send(qp_.get(), &request, &bad);
    }
    ibv_qp_ex *poster = device_.verbs().qp_to_qp_ex(qp_.get());
    ibv_wr_start(poster);
    poster->wr_flags = IBV_SEND_SIGNALED;
    (writes ? ibv_wr_rdma_write : ibv_wr_rdma_read)(poster, word.rkey, word.address);
    ibv_wr_set_sge(poster, sge.lkey, sge.addr, sge.length);
    ibv_wr_set_ud_addr(poster, ah_.get(), qp_->qp_num, qkey_);
    return ibv_wr_complete(poster);
}

void Loopback::transfer(const Word &word, std::optional<uint64_t> value)
{
    const std::lock_guard guard(mutex_);
    if (!qp_)
        connect();
    if (value)
        std::memcpy((*scratch_)[0].data, &*value, sizeof(*value));
    ibv_wc wc{};
    int found = post(word, value.has_value()) == 0 ? 0 : -1;
    for (const util::Time end = util::Clock::now() + kLongestLoop;
         found == 0 && util::Clock::now() < end;)
        found = ibv_poll_cq(cq_.get(), 1, &wc);
    if (found == 1 && wc.status == IBV_WC_SUCCESS)
        return;
    qp_.reset();
    down_until_ = util::Clock::now() + kLongestLoop;
    throw Error(FI_EIO, "%s: a request to itself has failed: %s", device_.name().c_str(),
                found == 1 ? device_.describe(wc.status, wc.vendor_err).c_str()
                           : "it has not completed");
}

} // namespace vcntr
