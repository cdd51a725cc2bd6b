// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Event queues.
#include "support/fixture.hpp"

using namespace test;

namespace {

constexpr auto entry_size = static_cast<ssize_t>(sizeof(fi_eq_entry));

void write_event(fid_eq *eq, uint64_t data)
{
    const fi_eq_entry entry{&eq->fid, nullptr, data};
    CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), entry_size);
}

// Returns the event's data, or the error.
int64_t read_event(fid_eq *eq, uint64_t flags = 0)
{
    uint32_t event = UINT32_MAX;
    fi_eq_entry entry{};
    const ssize_t result = fi_eq_read(eq, &event, &entry, sizeof entry, flags);
    CHECK(result < 0 || (result == entry_size && event == FI_NOTIFY && entry.fid == &eq->fid));
    return result < 0 ? result : static_cast<int64_t>(entry.data);
}

ssize_t sread(fid_eq *eq, int timeout)
{
    uint32_t event = 0;
    fi_eq_entry entry{};
    return fi_eq_sread(eq, &event, &entry, sizeof entry, timeout, 0);
}

} // namespace

TEST(eq, events_are_read_in_order_and_peeking_leaves_them)
{
    Domain owner;
    fid_eq *eq = owner.open_eq();
    CHECK_EQ(read_event(eq), -FI_EAGAIN);
    for (uint64_t i = 0; i < 100; i++)
        write_event(eq, i);
    for (uint64_t i = 0; i < 100; i++) {
        CHECK_EQ(read_event(eq, FI_PEEK), i);
        CHECK_EQ(read_event(eq), i);
    }
    CHECK_EQ(read_event(eq), -FI_EAGAIN);
    fi_eq_err_entry error{};
    CHECK_EQ(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);
}

TEST(eq, short_buffer_is_not_overrun)
{
    Domain owner;
    fid_eq *eq = owner.open_eq();
    write_event(eq, 7);
    uint32_t event = 0;
    fi_eq_entry entry{};
    const ssize_t result = fi_eq_read(eq, &event, &entry, 8, 0);
    CHECK(result == 8 || result == -FI_ETOOSMALL);
    CHECK_EQ(entry.data, 0);
}

TEST(eq, blocking_read_times_out_or_wakes_for_a_write)
{
    Domain owner({.threading = FI_THREAD_SAFE});
    for (const fi_wait_obj wait : waitable_objects) {
        fid_eq *eq = owner.open_eq(wait);
        const double start = now_ms();
        CHECK_EQ(sread(eq, 30), -FI_EAGAIN);
        CHECK(now_ms() - start >= 30);
        const Background reader([=] { return sread(eq, -1); });
        STAYS(!reader.done());
        write_event(eq, 1);
        CHECK_EQ(reader.result(), entry_size);
    }
}

TEST(eq, wait_fd_wakes_for_an_event_and_goes_quiet_again_after_trywait)
{
    Domain owner;
    fid_eq *eq = owner.open_eq(FI_WAIT_FD);
    const int fd = wait_fd(&eq->fid);
    for (uint64_t round = 0; round < 3; round++) {
        OK(owner.trywait(&eq->fid));
        CHECK(!readable(fd));
        write_event(eq, round);
        CHECK(readable(fd, patience_ms));
        CHECK_EQ(owner.trywait(&eq->fid), -FI_EAGAIN);
        CHECK_EQ(read_event(eq), round);
    }
}

TEST(eq, queue_bound_to_a_domain_or_endpoint_is_in_use_and_sees_no_traffic)
{
    Node a({.enable = false}), b;
    fid_eq *of_domain = a.open_eq();
    fid_eq *of_endpoint = a.open_eq();
    OK(fi_domain_bind(a.domain, &of_domain->fid, 0));
    OK(fi_ep_bind(a.ep, &of_endpoint->fid, 0));
    OK(fi_enable(a.ep));
    connect(a, b);
    for (fid_eq *eq : {of_domain, of_endpoint}) {
        CHECK_EQ(read_event(eq), -FI_EAGAIN);
        REFUSED(fi_close(&eq->fid), -FI_EBUSY, "open objects depend on it");
    }
}
