// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Bad arguments and wrong call order: the manual's code, a log line, and no harm done.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

using namespace test;

namespace {

constexpr uint64_t unknown_flag = uint64_t{1} << 39U;

// Stores a value that the enumeration lacks, as a C caller can.
template <typename Enum>
void set_invalid(Enum &field)
{
    const int value = 99;
    std::memcpy(&field, &value, sizeof field);
}

} // namespace

TEST(misuse, posting_before_enable_is_refused)
{
    Node a({.enable = false}), b;
    for (const Call call : all_calls)
        REFUSED(transfer(a, b, call).try_post(), -FI_EOPBADSTATE, "is not enabled");
    REFUSED(fi_recv(a.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_EOPBADSTATE,
            "is not enabled");
    OK(fi_enable(a.ep));
    a.expect({});
    connect(a, b);
}

TEST(misuse, enabling_needs_an_av_and_a_cq_for_each_side)
{
    Domain owner;
    fid_ep *without_av = owner.open_ep();
    OK(fi_ep_bind(without_av, &owner.open_cq()->fid, FI_TRANSMIT | FI_RECV));
    REFUSED(fi_enable(without_av), -FI_ENOAV, "has no address vector");
    for (const uint64_t side : {FI_TRANSMIT, FI_RECV}) {
        fid_ep *ep = owner.open_ep();
        OK(fi_ep_bind(ep, &owner.open_av()->fid, 0));
        REFUSED(fi_enable(ep), -FI_ENOCQ, "no CQ for FI_TRANSMIT");
        OK(fi_ep_bind(ep, &owner.open_cq()->fid, side));
        REFUSED(fi_enable(ep), -FI_ENOCQ,
                side == FI_RECV ? "no CQ for FI_TRANSMIT" : "no CQ for FI_RECV");
        OK(fi_ep_bind(ep, &owner.open_cq()->fid, side ^ (FI_TRANSMIT | FI_RECV)));
        OK(fi_enable(ep));
    }
}

TEST(misuse, object_in_use_cannot_be_closed)
{
    Node a, b;
    a.open_alias(a.ep, FI_TRANSMIT);
    for (fid *object : {&a.fabric->fid, &a.domain->fid, &a.av->fid, &a.tx_cq->fid, &a.rx_cq->fid,
                        &a.counter(FI_WRITE)->fid, &a.counter(FI_RECV)->fid, &a.ep->fid})
        REFUSED(fi_close(object), -FI_EBUSY, "open objects depend on it");
    connect(a, b);
}

TEST(misuse, domain_cannot_be_closed_before_any_of_its_objects)
{
    Domain owner;
    const std::array<char, 8> buffer{};
    const auto expect_busy = [&](fid *object) {
        REFUSED(fi_close(&owner.domain->fid), -FI_EBUSY, "open objects depend on it");
        owner.close(object);
    };
    expect_busy(&owner.open_av()->fid);
    expect_busy(&owner.open_cq()->fid);
    expect_busy(&owner.open_cntr()->fid);
    expect_busy(&owner.open_ep()->fid);
    expect_busy(&owner.open_mr(buffer.data(), buffer.size())->fid);
}

TEST(misuse, bad_counter_bindings_are_refused_whole)
{
    Node a, b;
    REFUSED(fi_ep_bind(a.ep, &a.counter(FI_WRITE)->fid, FI_WRITE), -FI_EINVAL, "already counts");
    REFUSED(fi_ep_bind(a.ep, &a.counter(FI_WRITE)->fid, FI_SEND | FI_WRITE | FI_READ), -FI_EINVAL,
            "already counts");
    REFUSED(fi_ep_bind(a.ep, &a.counter(FI_WRITE)->fid, FI_READ | unknown_flag), -FI_EBADFLAGS,
            "are not supported for");
    REFUSED(fi_ep_bind(a.ep, &b.counter(FI_WRITE)->fid, FI_WRITE), -FI_EDOMAIN,
            "belongs to another domain");
    REFUSED(fi_ep_bind(a.ep, nullptr, FI_WRITE), -FI_EINVAL, "bind to an endpoint");
    for (const Call call : plain_calls)
        transfer(a, b, call).run();
    a.expect({.send = 1, .write = 1, .read = 1});
    CHECK_EQ(b.count(FI_WRITE), 0);
}

TEST(misuse, remote_events_need_fi_rma_event)
{
    Node a({.caps = FI_MSG | FI_RMA});
    fid_cntr *cntr = a.open_cntr();
    for (const uint64_t event : {FI_REMOTE_WRITE, FI_REMOTE_READ}) {
        clear_log();
        CHECK(fi_ep_bind(a.ep, &cntr->fid, event) < 0);
        CHECK(logged("FI_RMA_EVENT"));
    }
    a.close(&cntr->fid);
}

TEST(misuse, second_or_foreign_av_or_cq_is_refused)
{
    Node a({.enable = false}), b;
    REFUSED(fi_ep_bind(a.ep, &a.open_av()->fid, 0), -FI_EINVAL, "already has an address vector");
    REFUSED(fi_ep_bind(a.ep, &a.open_cq()->fid, FI_TRANSMIT), -FI_EINVAL, "already has a CQ");
    REFUSED(fi_ep_bind(a.ep, &a.open_cq()->fid, FI_RECV), -FI_EINVAL, "already has a CQ");
    fid_ep *bare = a.open_ep();
    REFUSED(fi_ep_bind(bare, &b.av->fid, 0), -FI_EDOMAIN, "belongs to another domain");
    REFUSED(fi_ep_bind(bare, &b.tx_cq->fid, FI_TRANSMIT), -FI_EDOMAIN, "belongs to another domain");
    REFUSED(fi_ep_bind(bare, &a.domain->fid, 0), -FI_EINVAL, "bind to an endpoint");
    REFUSED(fi_ep_bind(bare, &a.tx_cq->fid, FI_TRANSMIT | unknown_flag), -FI_EBADFLAGS,
            "are not supported for");
}

TEST(misuse, unknown_and_unsupported_operation_flags_are_refused)
{
    Node a, b;
    for (const Call call : msg_calls)
        for (const uint64_t flag : {unknown_flag, uint64_t{FI_MULTICAST}})
            REFUSED(transfer(a, b, call, 8, flag).try_post(), -FI_EBADFLAGS,
                    "are not supported for");
    const fi_msg msg{nullptr, nullptr, 0, FI_ADDR_UNSPEC, nullptr, 0};
    for (const uint64_t flag : {unknown_flag, uint64_t{FI_PEEK}})
        REFUSED(fi_recvmsg(a.ep, &msg, flag), -FI_EBADFLAGS, "are not supported for");
}

TEST(misuse, default_flags_need_exactly_one_side_and_known_flags)
{
    Node a;
    fid_ep *alias = nullptr;
    for (uint64_t flags : {uint64_t{0}, uint64_t{FI_TRANSMIT | FI_RECV}}) {
        REFUSED(fi_control(&a.ep->fid, FI_GETOPSFLAG, &flags), -FI_EINVAL,
                "FI_TRANSMIT or FI_RECV, and not both");
        REFUSED(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags), -FI_EINVAL,
                "FI_TRANSMIT or FI_RECV, and not both");
        REFUSED(fi_ep_alias(a.ep, &alias, flags), -FI_EINVAL,
                "FI_TRANSMIT or FI_RECV, and not both");
    }
    uint64_t flags = FI_TRANSMIT | unknown_flag;
    REFUSED(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS, "are not supported for");
    REFUSED(fi_ep_alias(a.ep, &alias, flags), -FI_EBADFLAGS, "are not supported for");
    REFUSED(fi_control(&a.ep->fid, FI_GETOPSFLAG, nullptr), -FI_EINVAL, "the argument is NULL");
}

TEST(misuse, oversized_transfers_are_refused)
{
    Node a, b;
    for (const Call call : all_calls)
        if (is_inject(call) || call == Call::sendmsg || call == Call::writemsg)
            REFUSED(transfer(a, b, call, inject_size + 1, FI_INJECT).try_post(), -FI_EMSGSIZE,
                    "longer than inject_size");
    std::array<char, 8> buffer{};
    const fi_addr_t peer = a.address_of(b);
    REFUSED(fi_send(a.ep, buffer.data(), SIZE_MAX, nullptr, peer, nullptr), -FI_EMSGSIZE,
            "longer than max_msg_size");
    REFUSED(fi_read(a.ep, buffer.data(), SIZE_MAX, nullptr, peer, 0, 0, nullptr), -FI_EMSGSIZE,
            "longer than max_msg_size");
    const std::array<iovec, 2> wrapping{{{buffer.data(), SIZE_MAX}, {buffer.data(), 2}}};
    REFUSED(fi_sendv(a.ep, wrapping.data(), nullptr, 2, peer, nullptr), -FI_EMSGSIZE,
            "longer than max_msg_size");
}

TEST(misuse, address_that_was_never_inserted_is_refused)
{
    Node a, b;
    for (const Call call : all_calls) {
        for (const fi_addr_t address : {fi_addr_t{1}, fi_addr_t{1} << 32U, FI_ADDR_UNSPEC}) {
            Transfer &operation = transfer(a, b, call);
            operation.address = address;
            REFUSED(operation.try_post(), -FI_EINVAL, "is not in the address vector");
        }
    }
}

TEST(misuse, bad_iov_counts_are_refused)
{
    Node a, b;
    for (const Call call :
         {Call::sendv, Call::sendmsg, Call::writev, Call::writemsg, Call::readv, Call::readmsg}) {
        Transfer &operation = transfer(a, b, call);
        operation.local_pieces = 5;
        REFUSED(operation.try_post(), -FI_EINVAL, "has 5 entries");
    }
    for (const Call call : {Call::writemsg, Call::readmsg}) {
        for (const size_t pieces : {0, 5}) {
            Transfer &operation = transfer(a, b, call);
            operation.remote_pieces = pieces;
            REFUSED(operation.try_post(), -FI_EINVAL, "it must have from 1 to 4");
        }
    }
    const std::array<iovec, 5> iov{};
    REFUSED(fi_recvv(a.ep, iov.data(), nullptr, 5, FI_ADDR_UNSPEC, nullptr), -FI_EINVAL,
            "has 5 entries");
}

TEST(misuse, null_arguments_to_transfers_are_refused)
{
    Node a, b;
    const fi_addr_t peer = a.address_of(b);
    REFUSED(fi_send(a.ep, nullptr, 8, nullptr, peer, nullptr), -FI_EINVAL,
            "a buffer of 8 bytes is NULL");
    REFUSED(fi_inject(a.ep, nullptr, 8, peer), -FI_EINVAL, "a buffer of 8 bytes is NULL");
    REFUSED(fi_recv(a.ep, nullptr, 8, nullptr, peer, nullptr), -FI_EINVAL,
            "a buffer of 8 bytes is NULL");
    REFUSED(fi_write(a.ep, nullptr, 8, nullptr, peer, 0, 0, nullptr), -FI_EINVAL,
            "a buffer of 8 bytes is NULL");
    REFUSED(fi_inject_write(a.ep, nullptr, 8, peer, 0, 0), -FI_EINVAL,
            "a buffer of 8 bytes is NULL");
    REFUSED(fi_read(a.ep, nullptr, 8, nullptr, peer, 0, 0, nullptr), -FI_EINVAL,
            "a buffer of 8 bytes is NULL");
    REFUSED(fi_sendv(a.ep, nullptr, nullptr, 1, peer, nullptr), -FI_EINVAL, "the iov at (nil)");
    REFUSED(fi_recvv(a.ep, nullptr, nullptr, 1, peer, nullptr), -FI_EINVAL, "the iov at (nil)");
    REFUSED(fi_writev(a.ep, nullptr, nullptr, 1, peer, 0, 0, nullptr), -FI_EINVAL,
            "the iov at (nil)");
    REFUSED(fi_readv(a.ep, nullptr, nullptr, 1, peer, 0, 0, nullptr), -FI_EINVAL,
            "the iov at (nil)");
    REFUSED(fi_sendmsg(a.ep, nullptr, 0), -FI_EINVAL, "msg is NULL");
    REFUSED(fi_recvmsg(a.ep, nullptr, 0), -FI_EINVAL, "msg is NULL");
    REFUSED(fi_writemsg(a.ep, nullptr, 0), -FI_EINVAL, "msg is NULL");
    REFUSED(fi_readmsg(a.ep, nullptr, 0), -FI_EINVAL, "msg is NULL");
    const fi_msg_rma no_remote_iov{nullptr, nullptr, 0, peer, nullptr, 1, nullptr, 0};
    REFUSED(fi_writemsg(a.ep, &no_remote_iov, 0), -FI_EINVAL, "the rma_iov at (nil)");
}

TEST(misuse, null_arguments_to_other_calls_are_refused)
{
    Node a({.cntr_wait = FI_WAIT_FD});
    fid_domain *domain = nullptr;
    fid_ep *ep = nullptr;
    fid_mr *mr = nullptr;
    fi_cntr_attr cntr_attr{};
    fi_cq_attr cq_attr{};
    fi_av_attr av_attr{};
    fi_eq_attr eq_attr{};
    REFUSED(fi_domain(a.fabric, nullptr, &domain, nullptr), -FI_EINVAL, "info is NULL");
    REFUSED(fi_domain(a.fabric, a.info, nullptr, nullptr), -FI_EINVAL,
            "the place for the new object is NULL");
    REFUSED(fi_endpoint(a.domain, nullptr, &ep, nullptr), -FI_EINVAL, "info is NULL");
    REFUSED(fi_endpoint(a.domain, a.info, nullptr, nullptr), -FI_EINVAL,
            "the place for the new object is NULL");
    REFUSED(fi_cntr_open(a.domain, &cntr_attr, nullptr, nullptr), -FI_EINVAL,
            "the place for the new object is NULL");
    REFUSED(fi_cq_open(a.domain, &cq_attr, nullptr, nullptr), -FI_EINVAL,
            "the place for the new object is NULL");
    REFUSED(fi_av_open(a.domain, &av_attr, nullptr, nullptr), -FI_EINVAL,
            "the place for the new object is NULL");
    REFUSED(fi_eq_open(a.fabric, &eq_attr, nullptr, nullptr), -FI_EINVAL,
            "the place for the new object is NULL");
    REFUSED(fi_mr_regattr(a.domain, nullptr, 0, &mr), -FI_EINVAL, "attr is NULL");
    REFUSED(fi_mr_reg(a.domain, &a, 8, any_access, 0, 0, 0, nullptr, nullptr), -FI_EINVAL,
            "the place for the new object is NULL");
    REFUSED(fi_av_insert(a.av, nullptr, 1, nullptr, 0, nullptr), -FI_EINVAL,
            "cannot insert 1 addresses");
    REFUSED(fi_av_remove(a.av, nullptr, 1, 0), -FI_EINVAL, "fi_addr is NULL");
    REFUSED(fi_getname(&a.ep->fid, nullptr, nullptr), -FI_EINVAL, "addrlen is NULL");
    REFUSED(fi_cq_read(a.tx_cq, nullptr, 1), -FI_EINVAL, "the buffer for CQ entries is NULL");
    REFUSED(fi_cq_readerr(a.tx_cq, nullptr, 0), -FI_EINVAL, "the error entry is NULL");
    REFUSED(fi_control(&a.counter(FI_WRITE)->fid, FI_GETWAIT, nullptr), -FI_EINVAL,
            "the argument is NULL");
    REFUSED(fi_trywait(a.fabric, nullptr, 1), -FI_EINVAL, "has no list of objects");
    REFUSED(a.trywait(&a.av->fid), -FI_EINVAL, "takes only vcntr's counters");
}

TEST(misuse, operation_outside_the_endpoints_capabilities_is_refused)
{
    Node b;
    for (const uint64_t caps : {FI_MSG, FI_RMA, FI_RMA | FI_READ, FI_RMA | FI_WRITE}) {
        Node a({.caps = caps});
        for (const Call call : all_calls) {
            Transfer &operation = transfer(a, b, call);
            if ((a.info->caps & event_of(call)) != 0)
                operation.run();
            else
                REFUSED(
                    operation.try_post(), -FI_EOPNOTSUPP,
                    ("without the capability " + std::string(event_name(event_of(call)))).c_str());
        }
    }
    const Node sender({.caps = FI_MSG | FI_SEND});
    REFUSED(fi_recv(sender.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_EOPNOTSUPP,
            "without the capability FI_RECV");
}

TEST(misuse, calls_that_are_not_implemented_give_enosys)
{
    Node a;
    uint64_t word = 0;
    fid_pep *pep = nullptr;
    fid_ep *srx = nullptr;
    fid_wait *wait_set = nullptr;
    fid_poll *poll_set = nullptr;
    fi_wait_attr wait_attr{};
    fi_poll_attr poll_attr{};
    REFUSED(fi_connect(a.ep, &word, nullptr, 0), -FI_ENOSYS, "does not have this call");
    REFUSED(fi_passive_ep(a.fabric, a.info, &pep, nullptr), -FI_ENOSYS, "does not have this call");
    REFUSED(fi_srx_context(a.domain, nullptr, &srx, nullptr), -FI_ENOSYS,
            "does not have this call");
    REFUSED(fi_wait_open(a.fabric, &wait_attr, &wait_set), -FI_ENOSYS, "does not have this call");
    REFUSED(fi_poll_open(a.domain, &poll_attr, &poll_set), -FI_ENOSYS, "does not have this call");
    REFUSED(fi_control(&a.ep->fid, 9999, &word), -FI_ENOSYS, "no control command 9999");
    void *ops = nullptr;
    REFUSED(fi_open_ops(&a.domain->fid, "no_such_ops", 0, &ops, nullptr), -FI_ENOSYS,
            "no_such_ops");
}

TEST(misuse, unknown_options_give_enoprotoopt)
{
    Node a;
    size_t value = 0;
    size_t size = sizeof value;
    CHECK_EQ(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, 9999, &value, &size), -FI_ENOPROTOOPT);
    CHECK_EQ(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, 9999, &value, size), -FI_ENOPROTOOPT);
    CHECK_EQ(fi_getopt(&a.ep->fid, 9999, 0, &value, &size), -FI_ENOPROTOOPT);
}

TEST(misuse, deprecated_wait_objects_give_enosys)
{
    Domain owner;
    for (const fi_wait_obj wait : {FI_WAIT_SET, FI_WAIT_MUTEX_COND}) {
        fi_cntr_attr cntr_attr{};
        fi_cq_attr cq_attr{};
        fi_eq_attr eq_attr{};
        cntr_attr.wait_obj = cq_attr.wait_obj = eq_attr.wait_obj = wait;
        fid_cntr *cntr = nullptr;
        fid_cq *cq = nullptr;
        fid_eq *eq = nullptr;
        REFUSED(fi_cntr_open(owner.domain, &cntr_attr, &cntr, nullptr), -FI_ENOSYS,
                "is not supported: use FI_WAIT_NONE");
        REFUSED(fi_cq_open(owner.domain, &cq_attr, &cq, nullptr), -FI_ENOSYS,
                "is not supported: use FI_WAIT_NONE");
        REFUSED(fi_eq_open(owner.fabric, &eq_attr, &eq, nullptr), -FI_ENOSYS,
                "is not supported: use FI_WAIT_NONE");
    }
}

TEST(misuse, unknown_wait_object_is_refused)
{
    Domain owner;
    fi_cntr_attr cntr_attr{};
    fi_cq_attr cq_attr{};
    fi_eq_attr eq_attr{};
    set_invalid(cntr_attr.wait_obj);
    set_invalid(cq_attr.wait_obj);
    set_invalid(eq_attr.wait_obj);
    fid_cntr *cntr = nullptr;
    fid_cq *cq = nullptr;
    fid_eq *eq = nullptr;
    const auto is_refusal = [](int result) {
        const bool refused =
            (result == -FI_EINVAL || result == -FI_ENOSYS) && logged("there is no wait object");
        clear_log();
        return refused;
    };
    CHECK(is_refusal(fi_cntr_open(owner.domain, &cntr_attr, &cntr, nullptr)));
    CHECK(is_refusal(fi_cq_open(owner.domain, &cq_attr, &cq, nullptr)));
    CHECK(is_refusal(fi_eq_open(owner.fabric, &eq_attr, &eq, nullptr)));
}

TEST(misuse, unknown_flags_in_attributes_are_refused)
{
    Domain owner;
    fi_av_attr av_attr{};
    fi_cq_attr cq_attr{};
    fi_eq_attr eq_attr{};
    fi_cntr_attr cntr_attr{};
    av_attr.flags = cq_attr.flags = eq_attr.flags = cntr_attr.flags = unknown_flag;
    fid_av *av = nullptr;
    fid_cq *cq = nullptr;
    fid_eq *eq = nullptr;
    fid_cntr *cntr = nullptr;
    REFUSED(fi_av_open(owner.domain, &av_attr, &av, nullptr), -FI_EBADFLAGS,
            "are not supported for");
    REFUSED(fi_cq_open(owner.domain, &cq_attr, &cq, nullptr), -FI_EBADFLAGS,
            "are not supported for");
    REFUSED(fi_eq_open(owner.fabric, &eq_attr, &eq, nullptr), -FI_EBADFLAGS,
            "are not supported for");
    REFUSED(fi_cntr_open(owner.domain, &cntr_attr, &cntr, nullptr), -FI_EBADFLAGS,
            "are not supported for");
}

TEST(misuse, bad_attributes_are_refused)
{
    Domain owner;
    fid_cntr *cntr = nullptr;
    fi_cntr_attr cntr_attr{};
    set_invalid(cntr_attr.events);
    REFUSED(fi_cntr_open(owner.domain, &cntr_attr, &cntr, nullptr), -FI_EINVAL,
            "there is no kind of counter event 99");

    fid_cq *cq = nullptr;
    fi_cq_attr cq_attr{};
    set_invalid(cq_attr.format);
    REFUSED(fi_cq_open(owner.domain, &cq_attr, &cq, nullptr), -FI_EINVAL,
            "there is no CQ format 99");

    fid_av *av = nullptr;
    fi_av_attr av_attr{};
    set_invalid(av_attr.type);
    REFUSED(fi_av_open(owner.domain, &av_attr, &av, nullptr), -FI_EINVAL,
            "there is no address vector type 99");

    fid_ep *ep = nullptr;
    owner.info->ep_attr->type = FI_EP_MSG;
    REFUSED(fi_endpoint(owner.domain, owner.info, &ep, nullptr), -FI_EINVAL, "ep_attr->type is 1");
}

TEST(misuse, bad_registrations_are_refused)
{
    Domain owner;
    std::array<char, 16> buffer{};
    const std::array<iovec, 2> iov{{{buffer.data(), 8}, {&buffer[8], 8}}};
    fid_mr *mr = nullptr;
    REFUSED(fi_mr_regv(owner.domain, iov.data(), 2, any_access, 0, 0, 0, &mr, nullptr), -FI_EINVAL,
            "mr_iov_limit");
    REFUSED(fi_mr_reg(owner.domain, nullptr, 8, any_access, 0, 0, 0, &mr, nullptr), -FI_EINVAL,
            "the buffer is NULL");
    REFUSED(fi_mr_reg(owner.domain, buffer.data(), 8, any_access, 0, 0, unknown_flag, &mr, nullptr),
            -FI_EBADFLAGS, "are not supported for");
}
