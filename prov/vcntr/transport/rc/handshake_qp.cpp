// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/handshake_qp.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

uint32_t receive_parts(const DeviceContext &context)
{
    return std::min<uint32_t>(context.sizes.sges, 2);
}

} // namespace

HandshakeQp::HandshakeQp(DeviceContext &context, const IfaceMemory &memory, const QpParts &parts,
                         uint32_t qkey, Handler handler)
    : context_(context), handler_(std::move(handler)), qkey_(qkey),
      depth_(context.sizes.handshakes), handles_(depth_),
      restart_timer_(context.worker.timers(), [this](util::Time) { restart(); }),
      buffers_(memory.handshakes), spill_(memory.scratch),
      reservation_(context.queues.handshakes, *this, 2 * depth_)
{
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_UD;
    attr.send_cq = attr.recv_cq = reservation_.cq();
    attr.cap = {depth_, depth_, 1, receive_parts(context), 0};
    attr.sq_sig_all = 1;
    {
        const util::Pause pause(context.worker.lock());
        qp_ = context.assemble(context.device.create_qp(attr, qkey), parts);
        context.device.start(qp_.get());
    }
    start();
}

void HandshakeQp::start()
{
    ++starts_;
    sends_posted_ = sends_done_ = 0;
    for (uint32_t index = 0; index < depth_; ++index)
        post_receive(index);
    stopped_ = false;
}

/// Any failure stops the QP, as does a send on soft-RoCE while the link is down.
void HandshakeQp::restart()
{
    const auto reset = [&device = context_.device, qp = qp_, qkey = qkey_] {
        device.restart(qp.get(), qkey);
        return nullptr;
    };
    restart_.start(context_.worker.chores(), reset, [this](const Job::Result &result) {
        try {
            result.get();
            std::ranges::fill(handles_, nullptr);
            context_.queues.handshakes.poll(); // for the room of entries that stay
            start();
        } catch (const Error &) {
            restart_timer_.fire_at_tick();
            throw;
        }
    });
}

void HandshakeQp::post_receive(uint32_t index)
{
    std::array sges{buffers_[index].sge(kReceiveSize), spill_[0].sge(context_.sizes.scratch_size)};
    ibv_recv_wr wr{wr_id(index), nullptr, sges.data(), static_cast<int>(receive_parts(context_))};
    ibv_recv_wr *bad = nullptr;
    if (const int error = ibv_post_recv(qp_.get(), &wr, &bad))
        throw Error(error, "cannot post a receive for handshakes: %s", fi_strerror(error));
}

void HandshakeQp::send(const AddressHandle &handle, const Address &to, const Handshake &packet)
{
    if (stopped_ || sends_posted_ - sends_done_ == depth_)
        return;
    const uint32_t index = depth_ + sends_posted_ % depth_;
    std::memcpy(buffers_[index].data, &packet, sizeof(packet));

    ibv_sge sge = buffers_[index].sge(sizeof(packet));
    ibv_send_wr wr{};
    wr.wr_id = wr_id(index);
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.opcode = IBV_WR_SEND;
    wr.wr.ud = {handle.get(), to.qpn, to.qkey};
    ibv_send_wr *bad = nullptr;
    if (const int error = ibv_post_send(qp_.get(), &wr, &bad))
        throw Error(error, "cannot send a handshake: %s", fi_strerror(error));
    handles_[sends_posted_++ % depth_] = handle;
}

void HandshakeQp::completed(const ibv_wc &wc, uint32_t cookie)
{
    if (cookie >> kIndexBits != starts_ || stopped_)
        return;
    if (wc.status != IBV_WC_SUCCESS) {
        warn(FI_LOG_EP_CTRL, "a handshake has failed: %s",
             context_.device.describe(wc.status, wc.vendor_err).c_str());
        stopped_ = true;
        return restart_timer_.fire_now();
    }
    const uint32_t index = cookie % (1U << kIndexBits);
    if (index >= depth_) {
        ++sends_done_;
        handles_[index - depth_].reset();
        return;
    }
    // A copy, so that the receive is back whatever the handler does.
    std::array<std::byte, sizeof(Handshake)> packet{};
    std::memcpy(packet.data(), buffers_[index].data + sizeof(ibv_grh), packet.size());
    post_receive(index);
    handler_(std::span(packet).first(wc.byte_len == kReceiveSize ? packet.size() : 0));
}

} // namespace vcntr
