// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/srd/iface.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/srd/lane.hpp"

namespace vcntr {
namespace {

uint64_t sender_key(uint16_t handle_number, uint32_t qpn)
{
    return uint64_t{handle_number} << 32 | qpn;
}

} // namespace

SrdIface::SrdIface(DeviceContext &network, const IfaceMemory &memory, Client &client,
                   const IfaceGroups &groups, uint8_t flags)
    : CmIface(network, client, groups, flags), letters_(network.sizes.handshakes), memory_(memory),
      plain_(network, address_.qkey, memory.messages, kMaxSend,
             std::bind_front(&SrdIface::received, this), [](ibv_qp *) {})
{
    address_.qpn = plain_.qpn();
}

std::unique_ptr<SrdQp> SrdIface::make_qp(SrdQp::Preparer preparer, DirectRecvQueue *inbox)
{
    return std::make_unique<SrdQp>(
        network(), address_.qkey, memory_.unread, IfaceMemory::kTokenSize,
        std::bind_front(&SrdIface::received, this), std::move(preparer), inbox);
}

std::vector<uint32_t> SrdIface::qp_numbers()
{
    std::vector<uint32_t> numbers{plain_.qpn()};
    for (const SrdQp *qp : {counted_.get(), inbox_qp_.get()})
        if (qp)
            numbers.push_back(qp->qpn());
    for (const auto &[group, qp] : metered_)
        numbers.push_back(qp->qpn());
    return numbers;
}

void SrdIface::start()
{
    counted_.reset();
    if (counts_own_work())
        counted_ = make_qp([this](ibv_qp *qp) {
            count_sends(qp);
            count_rma(qp);
            count_remote_rma(qp);
        });
    if (!(address_.flags & Address::kDirectReceive))
        return;
    inbox_.emplace(network(), DirectRecvQueue::Hooks{
                                  [this](ibv_recv_wr &wr) { return inbox_qp_->post_receive(wr); },
                                  [this](Work &receive, const ibv_wc &wc) {
                                      deliver(sender_of(wc), wc, receive);
                                  },
                                  [this] { inbox_qp_->check_state(); }});
    inbox_qp_ = make_qp([this](ibv_qp *qp) { count_receives(qp); }, inbox());
}

void SrdIface::meter_added(const CounterGroup &group, bool at_target)
{
    auto made = make_qp([this, &group, at_target](ibv_qp *qp) {
        if (at_target)
            return count_remote_rma(qp, &group);
        count_sends(qp, &group);
        count_rma(qp, &group);
    });
    metered_[&group] = std::move(made);
}

void SrdIface::meter_removed(const CounterGroup &group)
{
    network().data.poll(); // for the CQ data of its last writes
    metered_.erase(&group);
}

std::unique_ptr<CmLane> SrdIface::make_lane(CmConnection &link, const Path &path, uint32_t slot)
{
    SrdQp &qp = path.from ? *metered_.at(path.from) : counts(path.kind) ? *counted_ : plain_;
    return std::make_unique<SrdLane>(*this, link, path, slot, qp);
}

std::optional<uint32_t> SrdIface::accept(CmConnection &link, const Handshake &request)
{
    const CounterGroup *group = target_of(request);
    const SrdQp &qp = group                             ? *metered_.at(group)
                      : request.to == Path::kDirectRecv ? *inbox_qp_
                      : counts_remote(request.lane)     ? *counted_
                                                        : plain_;
    if (!qp.working())
        return std::nullopt;
    senders_[sender_key(network().device.number_of(link.route().get()), request.qpn)] = &link;
    return qp.qpn();
}

void SrdIface::complete(Handshake &accept) const
{
    accept.empty_key = memory_.empty_region->rkey;
    accept.empty_address = reinterpret_cast<uintptr_t>(&memory_.empty_target);
}

void SrdIface::transmit(CmConnection &link, const Handshake &packet)
{
    // The device tries for ever to reach a peer that has no receive, so a repeat adds nothing.
    const auto is_same = [&](const Letter &letter) {
        return letter.to == &link &&
               std::memcmp(reinterpret_cast<const void *>(letter.sges[0].addr), &packet,
                           sizeof(packet)) == 0;
    };
    const auto letter = std::ranges::find(letters_, nullptr, &Letter::to);
    const bool has_any = std::ranges::count(letters_, &link, &Letter::to) > 0;
    link.handshake_unsent = !has_any;
    // Peers that take nothing must not use up the letters. Once a quarter is in use, each gets one.
    const size_t unused = std::ranges::count(letters_, nullptr, &Letter::to);
    const bool scarce = unused < letters_.size() - letters_.size() / 4;
    if (unused == 0 || (has_any && scarce && packet.type != Handshake::Type::goodbye) ||
        std::ranges::any_of(letters_, is_same))
        return;

    const Buffer buffer = memory_.handshakes[letter - letters_.begin()];
    std::memcpy(buffer.data, &packet, sizeof(packet));
    letter->opcode = IBV_WR_SEND;
    letter->sge_count = 1;
    letter->sges[0] = buffer.sge(sizeof(packet));
    const Address &to = link.address();
    if (plain_.post(*this, *letter, {link.route().get(), to.qpn, to.qkey})) {
        letter->to = &link;
        link.handshake_unsent = false;
        last_letter_ = &*letter;
    }
}

bool SrdIface::poll_transmitted()
{
    network().data.poll();
    return !last_letter_ || !last_letter_->to;
}

/// One that has failed is as good as lost, but tells what the peer's device has said.
void SrdIface::completed(Work &work, ibv_wc_status status, uint32_t /*tag*/)
{
    CmConnection &link = *std::exchange(static_cast<Letter &>(work).to, nullptr);
    link.last_handshake = status;
}

/// The handshakes that go unanswered are the probes. One that neither completes nor fails waits for
/// a receive.
Sign SrdIface::sound(CmConnection &link, bool /*probe*/)
{
    if (link.handshake_unsent && plain_.working())
        return Sign::answers;
    if (link.last_handshake == IBV_WC_REM_INV_RD_REQ_ERR)
        return Sign::refuses;
    return link.last_handshake == IBV_WC_SUCCESS && link.met() ? Sign::answers : Sign::nothing;
}

bool SrdIface::received(const ibv_wc &wc, const std::byte *buffer)
{
    if (wc.opcode != IBV_WC_RECV || !Address::begins({buffer, wc.byte_len}))
        return deliver(sender_of(wc), wc, buffer);
    handle({buffer, wc.byte_len});
    return true;
}

CmConnection *SrdIface::sender_of(const ibv_wc &wc) const
{
    const auto sender = senders_.find(sender_key(wc.slid, wc.src_qp));
    return sender != senders_.end() ? sender->second : nullptr;
}

void SrdIface::tick(util::Time now)
{
    try {
        plain_.tick(now);
        for (SrdQp *qp : {counted_.get(), inbox_qp_.get()})
            if (qp)
                qp->tick(now);
        for (const auto &[group, qp] : metered_)
            qp->tick(now);
    } catch (const Error &) {
        report_exception(FI_LOG_EP_CTRL);
        for_each_link(
            [](CmConnection &link) { link.end(FI_EIO, "this endpoint's QP has stopped"); });
    }
    CmIface::tick(now);
}

} // namespace vcntr
