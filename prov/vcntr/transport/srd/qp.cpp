// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/srd/qp.hpp"

#include "vcntr/base/log.hpp"

#include <numeric>

#include <arpa/inet.h>

namespace vcntr {
namespace {

/// How long a QP that has stopped gets to flush its requests.
constexpr std::chrono::milliseconds kFlushTime{250};

/// The QP is known to outlive these.
bool is_harmless(ibv_wc_status status)
{
    return status == IBV_WC_SUCCESS || status == IBV_WC_REM_INV_RD_REQ_ERR ||
           status == IBV_WC_RNR_RETRY_EXC_ERR;
}

} // namespace

SrdQp::SrdQp(DeviceContext &context, Timer &timer, Name name, const ReceivePool::Memory &memory,
             Receiver receiver, QpParts parts, DirectRecvQueue *direct)
    : context_(context), timer_(timer), name_(name), receiver_(std::move(receiver)),
      parts_(std::move(parts)), direct_(direct), slots_(context.sizes.send_depth),
      free_(slots_.size()), free_count_(slots_.size()),
      kept_free_(std::max<size_t>(context.sizes.handshakes, slots_.size() / 2)),
      buffers_(context, memory, [this](uint32_t index) { post_receive(index); }),
      undelivered_(timer, buffers_.capacity()),
      reservation_(context.queues.data, *this, context.sizes.send_depth + buffers_.capacity())
{
    std::iota(free_.begin(), free_.end(), 0);
    unposted_.reserve(buffers_.capacity());
    const Job::Slow make = maker();
    Job::Result result;
    {
        const util::Pause pause(context.worker.lock());
        result.made = make();
    }
    for (uint32_t index = buffers_.size(); index-- > 0 && !direct_;)
        unposted_.push_back(index);
    start(result.get<ibv_qp>());
}

/// It takes the present QP, and destroys that first, since the device may have no other.
Job::Slow SrdQp::maker()
{
    const bool needs_number = name_.keeps_number && !named_ && poster_;
    // One that only sends must refuse what is meant for an earlier QP of its number.
    return
        [&context = context_, cq = reservation_.cq(), parts = parts_,
         qkey = named_ ? context_.make_qkey() : name_.qkey,
         receives = named_ ? 1 : buffers_.capacity(),
         qpn = needs_number ? std::optional(qpn_) : std::nullopt, old = std::move(qp_)]() mutable {
            const Device &device = context.device;
            const Sizes &sizes = context.sizes;
            old.reset();
            // A device that gives out the lowest free number comes to it in the end.
            std::vector<Owned<ibv_qp>> made;
            do
                made.push_back(device.create_srd_qp(cq, capacity(sizes, sizes.send_depth, receives),
                                                    parts.service));
            while (made.back()->qp_num < qpn);
            if (qpn && made.back()->qp_num != qpn)
                throw Error(FI_EADDRINUSE, "the number of QP %u has gone to another", *qpn);
            device.initialise(made.back().get(), qkey);
            SharedQp qp = context.assemble(std::move(made.back()), parts);
            device.start(qp.get());
            return qp;
        };
}

Job::Slow SrdQp::resetter()
{
    if (!named_)
        named_ = std::move(qp_);
    return [&device = context_.device, qp = named_, qkey = name_.qkey,
            old = std::move(qp_)]() mutable {
        old.reset();
        device.restart(qp.get(), qkey);
        return nullptr;
    };
}

void SrdQp::start(SharedQp qp)
{
    qp_ = std::move(qp);
    sender_qpn_ = qp_->qp_num;
    qpn_ = receiving_qp()->qp_num;
    poster_ = context_.device.verbs().qp_to_qp_ex(qp_.get());
    failing_ = refused_ = false;
    resume();
}

void SrdQp::resume()
{
    state_ = State::working;
    post_receives();
    if (direct_)
        direct_->pump();
    resume_senders();
    // Only now, so that errors which keep coming do not keep it from all work.
    if (suspect_)
        check_state();
}

void SrdQp::post_receives()
{
    for (size_t left = unposted_.size(); left > 0; --left) {
        const uint32_t index = unposted_.back();
        unposted_.pop_back();
        post_receive(index);
    }
}

bool SrdQp::post(Sender &sender, Work &first, const Destination &to, uint32_t tag, size_t count)
{
    if (stopped() || free_count_ < count)
        return false;
    const auto for_each = [&, free = free_.data() + free_count_](auto visit) {
        Work *work = &first;
        for (size_t index = 1; index <= count; ++index, work = work->next)
            visit(*work, *(free - index));
    };
    ibv_wr_start(poster_);
    for_each([&](const Work &work, uint32_t slot) { describe(work, to, slot); });
    if (ibv_wr_complete(poster_) != 0) {
        may_have_stopped();
        return false;
    }
    refused_ = false;
    for_each([&](Work &work, uint32_t slot) { slots_[slot] = {&sender, &work, tag}; });
    free_count_ -= count;
    return true;
}

void SrdQp::describe(const Work &work, const Destination &to, uint32_t slot)
{
    const uint32_t rkey = work.sge_count > 0 ? work.rkey : to.empty_key;
    const uint64_t address = work.sge_count > 0 ? work.remote_address : to.empty_address;
    poster_->wr_id = wr_id(slot);
    poster_->wr_flags = IBV_SEND_SIGNALED;
    const bool sends = work.opcode == Work::Opcode::send;
    const bool writes = work.opcode == Work::Opcode::write;
    if (sends && !work.has_immediate)
        ibv_wr_send(poster_);
    else if (sends)
        ibv_wr_send_imm(poster_, htonl(work.immediate));
    else if (writes && !work.has_immediate)
        ibv_wr_rdma_write(poster_, rkey, address);
    else if (writes)
        ibv_wr_rdma_write_imm(poster_, rkey, address, htonl(work.immediate));
    else
        ibv_wr_rdma_read(poster_, rkey, address);

    // Even RDMA with no data needs a buffer with a valid key.
    const ibv_sge sge = work.sge_count > 0 ? work.sges[0] : buffers_[0].sge(0);
    if (work.sge_count > 0 ? work.is_inline : sends)
        ibv_wr_set_inline_data(poster_, reinterpret_cast<void *>(sge.addr), sge.length);
    else if (work.sge_count > 1)
        ibv_wr_set_sge_list(poster_, work.sge_count, work.sges.data());
    else
        ibv_wr_set_sge(poster_, sge.lkey, sge.addr, sge.length);
    ibv_wr_set_ud_addr(poster_, to.ah, to.qpn, to.qkey);
}

void SrdQp::post_receive(uint32_t index)
{
    if (!working() && (state_ != State::receiving || suspect_))
        return unposted_.push_back(index);
    if (!buffers_.should_post(index))
        return;
    ibv_sge sge = buffers_[index].sge(buffers_.buffer_size());
    ibv_recv_wr wr{wr_id(slots_.size() + index), nullptr, &sge, 1};
    ibv_recv_wr *bad = nullptr;
    const int error = ibv_post_recv(receiving_qp(), &wr, &bad);
    if (error == 0) {
        ++receives_posted_;
        return;
    }
    if (!may_have_stopped())
        throw Error(error, "cannot post a receive: %s", fi_strerror(error));
    unposted_.push_back(index);
}

bool SrdQp::post_receive(ibv_recv_wr &wr)
{
    // Even an empty receive needs a buffer with a valid key.
    ibv_sge empty = buffers_[0].sge(0);
    ibv_recv_wr copy{wr.wr_id, nullptr, wr.num_sge > 0 ? wr.sg_list : &empty, 1};
    ibv_recv_wr *bad = nullptr;
    if (!working())
        return false;
    if (ibv_post_recv(qp_.get(), &copy, &bad) == 0)
        return true;
    may_have_stopped();
    return false;
}

void SrdQp::completed(const ibv_wc &wc, uint32_t cookie)
{
    if (cookie >> kIndexBits != starts_)
        return;
    if (!is_harmless(wc.status))
        check_state();

    const uint32_t index = cookie % (1U << kIndexBits);
    if (index < slots_.size()) {
        if (slots_[index].sender)
            finish(index, wc);
        if (!starved_.empty())
            resume_senders();
    } else {
        received(wc, index - slots_.size());
    }
    if (state_ == State::flushing && flushed())
        timer_.fire_now();
}

void SrdQp::received(const ibv_wc &wc, uint32_t buffer)
{
    --receives_posted_;
    // A failed receive is the sender's to repeat.
    if (wc.status == IBV_WC_LOC_LEN_ERR)
        warn(FI_LOG_EP_DATA, "dropping a packet that is longer than any message");
    if (wc.status == IBV_WC_SUCCESS && !receiver_(wc, buffers_[buffer].data))
        undelivered_.add({nullptr, wc, buffer});
    else
        post_receive(buffer);
}

void SrdQp::finish(uint32_t slot, const ibv_wc &wc)
{
    const Slot posted = std::exchange(slots_[slot], {});
    free_[free_count_++] = slot;
    posted.sender->completed(*posted.work, wc, posted.tag);
}

void SrdQp::drop_requests(const Sender *of)
{
    for (uint32_t slot = 0; slot < slots_.size(); ++slot)
        if (slots_[slot].sender && (!of || slots_[slot].sender == of))
            finish(slot, kFlushed);
}

void SrdQp::cut_off(const Sender &of)
{
    // An EFA answers for a stopped process, and its model cannot.
    const auto flush = context_.device.verbs().flush_request;
    for (uint32_t slot = 0; flush && qp_ && slot < slots_.size(); ++slot)
        if (slots_[slot].sender == &of)
            flush(qp_.get(), wr_id(slot));
}

void SrdQp::resume_senders()
{
    while (!starved_.empty() && has_room()) {
        Sender *sender = starved_.front();
        starved_.pop_front();
        sender->got_room();
    }
}

/// After the device has refused a request. If it does so again after a check, the QP is not to
/// blame.
bool SrdQp::may_have_stopped()
{
    refused_ = !refused_;
    if (refused_)
        check_state();
    return refused_;
}

void SrdQp::check_state()
{
    suspect_ = true;
    if (!working())
        return;
    state_ = State::checking;
    timer_.fire_now();
}

void SrdQp::check()
{
    const auto stop_unless_ready = [&device = context_.device, qp = qp_,
                                    named = named_]() -> SharedQp {
        if (device.is_ready(qp.get()) && (!named || device.is_ready(named.get())))
            return qp;
        device.stop(qp.get());
        if (named)
            device.stop(named.get());
        return nullptr;
    };
    job_.start(context_.worker.chores(), stop_unless_ready, [this](const Job::Result &result) {
        if (result.made)
            return resume();
        timer_.fire_now();
        inform(FI_LOG_EP_DATA, "an error has stopped QP %u, which will be replaced", qpn());
        state_ = State::flushing;
        stopped_since_ = util::Clock::now();
    });
    suspect_ = false;
}

void SrdQp::tick(util::Time now)
{
    undelivered_.retry(
        now, [&](const auto &one) { return receiver_(one.wc, buffers_[one.buffer].data); },
        [&](uint32_t buffer) { post_receive(buffer); });
    if (working() || job_.running())
        return;
    if (state_ == State::checking)
        return check();
    if (failure_)
        std::rethrow_exception(std::exchange(failure_, nullptr));
    if (state_ == State::receiving)
        return job_.start(context_.worker.chores(), maker(), std::bind_front(&SrdQp::take, this));
    if (!flushed() && now < stopped_since_ + kFlushTime)
        return timer_.fire_by(stopped_since_ + kFlushTime);
    state_ = State::restarting;
    context_.queues.data.poll();
    // After a reset, libefa mistakes receives for each other unless all earlier ones had completed.
    const bool resets = name_.keeps_number && receives_posted_ == 0 && receiving_qp();
    if (!resets)
        named_.reset();
    job_.start(context_.worker.chores(), resets ? resetter() : maker(),
               std::bind_front(&SrdQp::restart, this));
}

void SrdQp::restart(const Job::Result &result)
{
    ++starts_;
    drop_requests();
    receives_posted_ = 0;
    suspect_ = false;
    unposted_.clear();
    buffers_.forget_retired();
    for (uint32_t index = buffers_.size(); index-- > 0 && !direct_;)
        if (!undelivered_.holds(index))
            unposted_.push_back(index);
    if (direct_)
        direct_->reclaim();
    if (!named_ || result.failure)
        return take(result);
    state_ = State::receiving;
    timer_.fire_now();
    post_receives();
}

void SrdQp::take(const Job::Result &result)
{
    if (!result.failure)
        return start(result.get<ibv_qp>());
    failure_ = result.failure;
    failing_ = true;
    timer_.fire_now();
}

} // namespace vcntr
