// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// QPs, device counters, regions, descriptors and threads all go back.
#include "support/fixture.hpp"

#include <dirent.h>

using namespace test;

namespace {

size_t count_files(const char *path)
{
    DIR *directory = opendir(path);
    CHECK(directory != nullptr);
    size_t entries = 0;
    while (readdir(directory) != nullptr)
        entries++;
    closedir(directory);
    return entries;
}

// What the cache keeps is no leak, and cache_test.cpp shows its bounds.
void keep_no_registrations()
{
    setenv("FI_VCNTR_MR_CACHE_LIMIT", "0", 1);
}

void exercise(Endpoint &a, Endpoint &b)
{
    for (const auto [call, size] : cases(plain_calls, some_sizes)) {
        transfer(a, b, call, size).run().release();
        transfer(b, a, call, size).run().release();
    }
    const uint64_t errors = a.errors(FI_WRITE);
    Transfer &bad = transfer(a, b, Call::write, MiB).with_bad_key().post();
    EVENTUALLY(a.errors(FI_WRITE) > errors);
    bad.release();
    transfer(a, b, Call::write).run().release();
}

} // namespace

TEST_ALL_MODES(resource, closed_endpoints_leave_no_qp_counter_or_region)
{
    keep_no_registrations();
    const Config config{.progress = FI_PROGRESS_AUTO};
    Domain owner(config);
    const shmverbs_stats fresh = owner.device.stats();
    uint64_t pooled_regions = 0;
    for (int round = 0; round < 4; round++) {
        Endpoint a(owner, config), b(owner, config);
        exercise(a, b);
        transfer(a, b, Call::send, MiB).post_receive();
        transfer(b, a, Call::send).post();
        a.shut();
        b.shut();
        const shmverbs_stats after = owner.device.stats();
        CHECK_EQ(after.qps, fresh.qps);
        CHECK_EQ(after.counters, fresh.counters);
        // A domain may keep the buffers that its first endpoints needed.
        if (round == 0)
            pooled_regions = after.regions;
        CHECK_EQ(after.regions, pooled_regions);
    }
}

TEST_ALL_MODES(resource, transfers_and_errors_use_nothing_up)
{
    keep_no_registrations();
    Node a, b;
    exercise(a, b);
    settle();
    const std::array before{a.device.stats(), b.device.stats()};
    for (int round = 0; round < 10; round++)
        exercise(a, b);
    const auto is_back = [](const shmverbs_stats &now, const shmverbs_stats &then) {
        return now.qps <= then.qps && now.counters <= then.counters && now.regions <= then.regions;
    };
    EVENTUALLY(is_back(a.device.stats(), before[0]) && is_back(b.device.stats(), before[1]));
}

TEST(resource, closed_domains_leave_no_descriptor_or_thread)
{
    keep_no_registrations();
    const auto use_two_nodes = [] {
        const Config config{.cq_wait = FI_WAIT_FD, .cntr_wait = FI_WAIT_FD};
        Node a(config), b(config);
        a.open_eq(FI_WAIT_FD);
        exercise(a, b);
    };
    OK(Query().ask());
    const size_t descriptors = count_files("/proc/self/fd");
    const size_t threads = count_files("/proc/self/task");
    use_two_nodes();
    CHECK_EQ(count_files("/proc/self/fd"), descriptors);
    EVENTUALLY(count_files("/proc/self/task") <= threads);
}

TEST(resource, endpoint_that_fails_to_open_leaves_nothing_behind)
{
    Domain owner;
    owner.close(&owner.open_ep()->fid);
    const shmverbs_stats before = owner.device.stats();
    for (const shmverbs_fault_kind fault : {SHMVERBS_FAULT_CREATE_QP, SHMVERBS_FAULT_REG_MR}) {
        for (uint32_t skip = 0; skip < 4; skip++) {
            owner.device.inject(fault, 1, 0, skip);
            fid_ep *ep = nullptr;
            clear_log();
            const int result = fi_endpoint(owner.domain, owner.info, &ep, nullptr);
            const char *cause = fault == SHMVERBS_FAULT_REG_MR ? "cannot register memory"
                                                               : "cannot create a queue pair";
            CHECK(result == 0 || (result == -FI_ENOMEM && logged(cause)));
            if (result == 0)
                OK(fi_close(&ep->fid));
            const shmverbs_stats after = owner.device.stats();
            CHECK(after.qps == before.qps && after.counters == before.counters);
            CHECK_EQ(after.regions, before.regions);
        }
        owner.device.inject(fault, 0);
    }
}
