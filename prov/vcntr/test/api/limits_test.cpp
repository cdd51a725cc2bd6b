// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Devices with small limits of their own.
#include "support/fixture.hpp"

using namespace test;

namespace {

void limit_device(const char *limits)
{
    if (!on_model())
        skip("only shmverbs has limits to set");
    note_case(limits);
    setenv("SHMVERBS_LIMITS", limits, 1);
}

void run_bursts(Node &a, Node &b)
{
    constexpr uint64_t burst = 300;
    for (const auto [call, size] : cases(all_calls, some_sizes))
        transfer(a, b, call, size).run();
    a.reset();
    b.reset();
    for (const Call call : {Call::inject, Call::inject_write, Call::writedata, Call::read}) {
        Transfer &operation = transfer(a, b, call);
        for (uint64_t i = 0; i < burst; i++)
            operation.start();
    }
    a.expect({.send = burst, .write = 2 * burst, .read = burst});
    b.expect({.recv = burst, .remote_write = 2 * burst, .remote_read = burst});
    a.reset();
    b.reset();
}

} // namespace

TEST_ALL_MODES(limits, small_device_works_with_its_like_and_with_a_large_one)
{
    limit_device("");
    Node large;
    for (const char *limits :
         {"wr=8", "wr=24,sge=1,inline=0", "cqe=40,inline=20", "message=65536,reads=1"}) {
        limit_device(limits);
        Node a, b;
        run_bursts(a, b);
        run_bursts(a, large);
        run_bursts(large, a);
    }
}

TEST(limits, device_that_is_too_small_is_refused_with_the_cause)
{
    for (const auto &[limits, cause] :
         {std::pair{"wr=2", "queues hold fewer"}, {"message=4096", "at most 4096 bytes"}}) {
        limit_device(limits);
        Query query;
        OK(query.ask());
        fid_fabric *fabric = nullptr;
        fid_domain *domain = nullptr;
        OK(fi_fabric(query.info->fabric_attr, &fabric, nullptr));
        REFUSED(fi_domain(fabric, query.info, &domain, nullptr), -FI_EOPNOTSUPP, cause);
        OK(fi_close(&fabric->fid));
    }
}

TEST_ALL_MODES(limits, empty_region_can_be_registered_and_takes_no_byte)
{
    Node a, b;
    Transfer &write = transfer(a, b, Call::write, 1);
    write.key = fi_mr_key(b.open_mr(write.sink.data(), 0));
    expect_entry(a.tx_cq, &write.post(), FI_EACCES);
    CHECK(write.untouched());

    Transfer &message = transfer(a, b, Call::send, 0);
    message.descriptor = fi_mr_desc(a.open_mr(nullptr, 0));
    message.run();
}
