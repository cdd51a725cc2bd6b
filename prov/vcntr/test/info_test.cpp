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
    CHECK_EQ(info.tx_attr->msg_order, FI_ORDER_SAS);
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

TEST(info, modes_that_the_application_offers_are_not_required)
{
    Query query;
    query.hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA | FI_MSG_PREFIX;
    query.hints->domain_attr->mr_mode |= FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_RAW;
    OK(query.ask());
    CHECK_EQ(query.info->mode, 0);
    CHECK_EQ(query.info->domain_attr->mr_mode, rma_mr_mode);
}

TEST(info, hints_that_cannot_be_met_give_enodata)
{
    const std::vector<void (*)(fi_info &)> demands{
        [](fi_info &hints) { hints.ep_attr->type = FI_EP_MSG; },
        [](fi_info &hints) { hints.ep_attr->type = FI_EP_DGRAM; },
        [](fi_info &hints) { hints.ep_attr->max_msg_size = SIZE_MAX; },
        [](fi_info &hints) { hints.caps |= FI_TAGGED; },
        [](fi_info &hints) { hints.caps |= FI_ATOMIC; },
        [](fi_info &hints) { hints.caps |= FI_MULTI_RECV; },
        [](fi_info &hints) { hints.caps |= FI_DIRECTED_RECV; },
        [](fi_info &hints) { hints.caps |= FI_HMEM; },
        [](fi_info &hints) { hints.addr_format = FI_SOCKADDR_IN; },
        [](fi_info &hints) { hints.tx_attr->msg_order = FI_ORDER_WAW; },
        [](fi_info &hints) { hints.tx_attr->inject_size = inject_size + 1; },
        [](fi_info &hints) { hints.tx_attr->iov_limit = 5; },
        [](fi_info &hints) { hints.tx_attr->rma_iov_limit = 5; },
        [](fi_info &hints) { hints.tx_attr->size = SIZE_MAX; },
        [](fi_info &hints) { hints.rx_attr->iov_limit = 5; },
        [](fi_info &hints) { hints.domain_attr->cq_data_size = 8; },
        [](fi_info &hints) { hints.domain_attr->mr_iov_limit = 2; },
        [](fi_info &hints) { hints.domain_attr->mr_mode = FI_MR_ALLOCATED; },
        [](fi_info &hints) { hints.domain_attr->name = strdup("no_such_device"); },
        [](fi_info &hints) { hints.fabric_attr->name = strdup("no_such_fabric"); },
    };
    for (size_t i = 0; i < demands.size(); i++) {
        note_case("demand " + std::to_string(i));
        Query query;
        demands[i](*query.hints);
        CHECK_EQ(query.ask(), -FI_ENODATA);
    }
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
