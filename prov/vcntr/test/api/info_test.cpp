// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What fi_getinfo offers, and to whom.
#include "support/fixture.hpp"

using namespace test;

namespace {

constexpr int rma_mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

bool offers_shmverbs(const fi_info *info)
{
    for (; info != nullptr; info = info->next)
        if (std::strcmp(info->fabric_attr->prov_name, "vcntr") == 0 &&
            std::strcmp(info->domain_attr->name, "shmverbs0") == 0)
            return true;
    return false;
}

} // namespace

TEST(info, attributes_are_those_of_the_manual)
{
    Query query;
    OK(query.ask());
    const fi_info &info = *query.info;
    CHECK(offers_shmverbs(&info));
    CHECK_EQ(info.ep_attr->type, FI_EP_RDM);
    const uint64_t caps = FI_MSG | FI_RMA | FI_RMA_EVENT | any_access;
    CHECK_EQ(info.caps & caps, caps);
    CHECK_EQ(info.caps & (FI_TAGGED | FI_ATOMIC | FI_MULTI_RECV | FI_DIRECTED_RECV), 0);
    CHECK_EQ(info.mode, 0);
    CHECK(info.ep_attr->max_msg_size > 1024 * MiB);
    CHECK_EQ(info.tx_attr->msg_order, FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                                          FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);
    CHECK_EQ(info.tx_attr->inject_size, inject_size);
    CHECK_EQ(info.tx_attr->size, 1024);
    CHECK_EQ(info.tx_attr->iov_limit, 4);
    CHECK_EQ(info.tx_attr->rma_iov_limit, 4);
    CHECK_EQ(info.rx_attr->iov_limit, 4);
    CHECK_EQ(info.domain_attr->mr_iov_limit, 1);
    CHECK_EQ(info.domain_attr->cq_data_size, 4);
    CHECK_EQ(info.domain_attr->mr_mode, rma_mr_mode);
}

TEST(info, answer_without_hints_opens_an_endpoint)
{
    capture_log();
    fi_info *info = nullptr;
    OK(fi_getinfo(api_version, nullptr, nullptr, 0, nullptr, &info));
    fid_fabric *fabric = nullptr;
    fid_domain *domain = nullptr;
    fid_ep *ep = nullptr;
    OK(fi_fabric(info->fabric_attr, &fabric, nullptr));
    OK(fi_domain(fabric, info, &domain, nullptr));
    OK(fi_endpoint(domain, info, &ep, nullptr));
    fi_freeinfo(info);
    for (fid *object : {&ep->fid, &domain->fid, &fabric->fid})
        OK(fi_close(object));
}

TEST(info, capabilities_follow_the_hints)
{
    Query query({.caps = FI_MSG | FI_RMA});
    OK(query.ask());
    CHECK_EQ(query.info->caps & FI_RMA_EVENT, 0);

    query.hints->caps = FI_RMA | FI_WRITE;
    OK(query.ask());
    CHECK_EQ(query.info->caps & (FI_MSG | any_access), FI_WRITE);

    query.hints->caps = FI_MSG | FI_FENCE | FI_LOCAL_COMM | FI_REMOTE_COMM;
    query.hints->domain_attr->mr_mode = 0;
    OK(query.ask());
    CHECK_EQ(query.info->caps & (query.hints->caps | FI_RMA), query.hints->caps);
    CHECK_EQ(query.info->domain_attr->mr_mode, 0);
}

TEST(info, threading_progress_and_av_type_follow_the_hints)
{
    for (const fi_threading threading : {FI_THREAD_DOMAIN, FI_THREAD_SAFE}) {
        for (const fi_progress progress : {FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO}) {
            Query query({.progress = progress, .threading = threading, .av_type = FI_AV_MAP});
            OK(query.ask());
            CHECK_EQ(query.info->domain_attr->threading, threading);
            CHECK_EQ(query.info->domain_attr->data_progress, progress);
            CHECK_EQ(query.info->domain_attr->av_type, FI_AV_MAP);
        }
    }
}

TEST(info, an_av_type_that_is_not_asked_for_is_left_open)
{
    Query query({.av_type = FI_AV_UNSPEC});
    OK(query.ask());
    CHECK_EQ(query.info->domain_attr->av_type, FI_AV_UNSPEC);
}

TEST(info, modes_that_the_application_offers_are_not_required)
{
    Query query;
    query.hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA | FI_MSG_PREFIX;
    query.hints->domain_attr->mr_mode |= FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_RAW;
    OK(query.ask());
    CHECK_EQ(query.info->mode, 0);
    CHECK_EQ(query.info->domain_attr->mr_mode, rma_mr_mode);
}

TEST(info, hint_that_cannot_be_met_gives_enodata_and_is_named_in_the_log)
{
    setenv("FI_LOG_LEVEL", "info", 1);
    const std::vector<std::pair<const char *, void (*)(fi_info &)>> demands{
#define DEMAND(field, value)                                                                       \
    {                                                                                              \
#field, [](fi_info & hints) { hints.field = value; }                                       \
    }
        DEMAND(caps, FI_MSG | FI_HMEM),
        DEMAND(caps, FI_MSG | FI_MULTICAST),
        DEMAND(caps, FI_MSG | FI_SOURCE | FI_SOURCE_ERR),
        DEMAND(addr_format, FI_SOCKADDR_IN),
        DEMAND(ep_attr->type, FI_EP_MSG),
        DEMAND(ep_attr->type, FI_EP_DGRAM),
        DEMAND(ep_attr->protocol, FI_PROTO_SHM),
        DEMAND(ep_attr->max_msg_size, SIZE_MAX),
        DEMAND(ep_attr->tx_ctx_cnt, 65),
        DEMAND(ep_attr->rx_ctx_cnt, 65),
        DEMAND(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT),
        DEMAND(tx_attr->caps, FI_COLLECTIVE),
        DEMAND(tx_attr->msg_order, FI_ORDER_DATA),
        DEMAND(tx_attr->op_flags, FI_COMMIT_COMPLETE),
        DEMAND(tx_attr->inject_size, inject_size + 1),
        DEMAND(tx_attr->iov_limit, 5),
        DEMAND(tx_attr->rma_iov_limit, 5),
        DEMAND(tx_attr->size, SIZE_MAX),
        DEMAND(rx_attr->caps, FI_MSG | FI_RMA_PMEM),
        DEMAND(rx_attr->comp_order, FI_ORDER_STRICT),
        DEMAND(rx_attr->iov_limit, 5),
        DEMAND(rx_attr->size, SIZE_MAX),
        DEMAND(domain_attr->cq_data_size, 8),
        DEMAND(domain_attr->mr_key_size, 16),
        DEMAND(domain_attr->mr_iov_limit, 2),
        DEMAND(domain_attr->mr_cnt, SIZE_MAX),
        DEMAND(domain_attr->tx_ctx_cnt, SIZE_MAX),
        DEMAND(handle, reinterpret_cast<fid *>(&hints)),
        DEMAND(domain_attr->name, strdup("no_such_device")),
        DEMAND(fabric_attr->name, strdup("no_such_fabric")),
#undef DEMAND
    };
    for (const auto &[field, demand] : demands) {
        note_case(field);
        Query query;
        demand(*query.hints);
        clear_log();
        CHECK_EQ(query.ask(), -FI_ENODATA);
        CHECK(logged("ruled out") && logged(field));
    }
}

TEST(info, caps_of_a_context_may_name_the_directions_that_caps_implies)
{
    Query query({.caps = FI_MSG | FI_RMA});
    query.hints->tx_attr->caps = FI_MSG | FI_SEND | FI_RMA | FI_WRITE;
    query.hints->rx_attr->caps = FI_MSG | FI_RECV | FI_RMA | FI_REMOTE_WRITE;
    OK(query.ask());
}

TEST(info, caps_that_only_a_context_asks_for_are_given)
{
    Query query({.caps = FI_MSG});
    query.hints->tx_attr->caps = FI_SEND | FI_TAGGED;
    query.hints->rx_attr->caps = FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
    OK(query.ask());
    const uint64_t receiving = FI_MSG | FI_RECV | query.hints->rx_attr->caps;
    CHECK_EQ(query.info->caps & (receiving | FI_TAGGED | FI_RMA), receiving | FI_TAGGED);
    CHECK_EQ(query.info->rx_attr->caps & receiving, receiving);
    CHECK(query.info->tx_attr->caps & FI_TAGGED);
}

TEST(info, only_the_primary_capabilities_that_are_asked_for_are_given)
{
    constexpr uint64_t primary = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
    constexpr uint64_t keyed = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    for (const auto &[asked, directions] : {std::pair{FI_TAGGED, FI_SEND | FI_RECV},
                                            {FI_TAGGED | FI_DIRECTED_RECV, FI_SEND | FI_RECV},
                                            {FI_MSG, FI_SEND | FI_RECV},
                                            {FI_ATOMIC, keyed}}) {
        Query query({.caps = asked});
        OK(query.ask());
        CHECK_EQ(query.info->caps & (primary | any_access), asked | directions);
        CHECK_EQ(query.info->domain_attr->mr_mode, asked == FI_ATOMIC ? rma_mr_mode : 0);
    }
    Query unkeyed({.caps = 0});
    unkeyed.hints->domain_attr->mr_mode = 0;
    OK(unkeyed.ask());
    CHECK_EQ(unkeyed.info->caps & (primary | keyed), primary | keyed);
}

TEST(info, hints_of_newer_libfabrics_are_met_or_refused)
{
    if (FI_VERSION_LT(fi_version(), FI_VERSION(2, 0)))
        skip("this libfabric lacks them");
    setenv("FI_LOG_LEVEL", "info", 1);
    constexpr auto control_unified = static_cast<fi_progress>(3);
    const Node unified({.version = FI_VERSION(2, 0), .progress = control_unified});
    CHECK_EQ(unified.info->domain_attr->data_progress, control_unified);

    for (const auto &[field, offset] : {std::pair{"max_ep_auth_key", 8}, {"max_group_id", 16}}) {
        Query query({.version = FI_VERSION(2, 0)});
        reinterpret_cast<char *>(&query.hints->domain_attr->tclass)[offset] = 1;
        REFUSED(query.ask(), -FI_ENODATA, field);
    }
}

TEST(info, sizes_tag_format_and_an_open_domain_among_the_hints_come_back)
{
    const Domain owner;
    Query query({.caps = FI_TAGGED});
    query.hints->ep_attr->mem_tag_format = 0x30ff;
    query.hints->domain_attr->mr_key_size = 8;
    query.hints->domain_attr->max_err_data = 4096;
    query.hints->domain_attr->domain = owner.domain;
    query.hints->fabric_attr->fabric = owner.fabric;
    OK(query.ask());
    CHECK_EQ(query.info->ep_attr->mem_tag_format, 0x30ff);
    CHECK(query.info->domain_attr->mr_key_size == 8 &&
          query.info->domain_attr->max_err_data == 4096);
    CHECK(query.info->domain_attr->domain == owner.domain);
    CHECK(query.info->fabric_attr->fabric == owner.fabric);
}

TEST(info, node_and_service_are_ignored)
{
    Query query;
    OK(query.ask("localhost", "47592"));
    OK(query.ask(nullptr, "47592", FI_SOURCE));
}

TEST(info, old_and_newest_api_versions_are_served)
{
    for (const uint32_t version : {uint32_t{FI_VERSION(1, 5)}, fi_version()}) {
        Node a({.version = version}), b;
        connect(a, b);
    }
}

TEST(info, shmverbs_is_offered_only_when_vcntr_is_named)
{
    unsetenv("FI_PROVIDER");
    unsetenv("FI_VCNTR_DEVICE");
    Query query;
    // Only vcntr has a domain of this name, so that no other provider answers.
    query.hints->domain_attr->name = strdup("shmverbs0");
    query.ask();
    CHECK(!offers_shmverbs(query.info));

    setenv("FI_VCNTR_DEVICE", "shmverbs0", 1);
    OK(query.ask());
    CHECK(offers_shmverbs(query.info));

    unsetenv("FI_VCNTR_DEVICE");
    query.hints->fabric_attr->prov_name = strdup("vcntr");
    OK(query.ask());
    CHECK(offers_shmverbs(query.info));
}

TEST(info, fi_provider_alone_selects_shmverbs)
{
    unsetenv("FI_VCNTR_DEVICE");
    Query query;
    OK(query.ask());
    CHECK(offers_shmverbs(query.info));
}
