// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Completion queues: formats, error entries, growth and blocking reads.
#include "support/fixture.hpp"

using namespace test;

namespace {

ssize_t sread(fid_cq *cq, int timeout)
{
    fi_cq_data_entry entry{};
    return fi_cq_sread(cq, &entry, 1, nullptr, timeout);
}

// Receives two messages, and reads them with one call that must leave the third slot alone.
template <typename Format>
Format read_in_format(fi_cq_format format)
{
    Node a, b({.cq_format = format});
    const Transfer &first = transfer(a, b, Call::send).run();
    const Transfer &second = transfer(a, b, Call::senddata, 100).run();
    std::array<Format, 3> entries{};
    std::memset(entries.data(), 0xff, sizeof entries);
    CHECK_EQ(fi_cq_read(b.rx_cq, entries.data(), 3), 2);
    CHECK(entries[0].op_context == &first && entries[1].op_context == &second);
    CHECK_EQ(remote_address(entries[2].op_context), UINT64_MAX);
    if constexpr (sizeof(Format) >= sizeof(fi_cq_msg_entry))
        CHECK(entries[1].len == 100 && (entries[1].flags & FI_RECV) != 0);
    if constexpr (sizeof(Format) >= sizeof(fi_cq_data_entry))
        CHECK_EQ(entries[1].data, second.id);
    return entries[1];
}

} // namespace

TEST(cq, each_format_has_its_own_size_and_fields)
{
    read_in_format<fi_cq_entry>(FI_CQ_FORMAT_CONTEXT);
    read_in_format<fi_cq_msg_entry>(FI_CQ_FORMAT_MSG);
    read_in_format<fi_cq_data_entry>(FI_CQ_FORMAT_DATA);
    CHECK_EQ(read_in_format<fi_cq_tagged_entry>(FI_CQ_FORMAT_TAGGED).tag, 0);
}

TEST(cq, unspecified_format_starts_with_the_context)
{
    Node a, b({.cq_format = FI_CQ_FORMAT_UNSPEC});
    const Transfer &message = transfer(a, b, Call::send).run();
    fi_cq_tagged_entry entry{};
    CHECK_EQ(fi_cq_read(b.rx_cq, &entry, 1), 1);
    CHECK(entry.op_context == &message);
}

TEST(cq, empty_queue_gives_eagain)
{
    Domain owner;
    fid_cq *cq = owner.open_cq();
    fi_cq_data_entry entry{};
    Entry error{};
    CHECK_EQ(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
    CHECK_EQ(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN);
    CHECK(log_is_empty());
}

TEST(cq, readfrom_has_no_source_address_without_fi_source)
{
    Node a, b;
    transfer(a, b, Call::send).run();
    fi_cq_data_entry entry{};
    fi_addr_t source = 0;
    CHECK_EQ(fi_cq_readfrom(b.rx_cq, &entry, 1, &source), 1);
    CHECK_EQ(source, FI_ADDR_NOTAVAIL);
}

TEST(cq, small_queue_grows_and_keeps_its_order)
{
    Node a({.cq_size = 2}), b({.cq_size = 2});
    std::vector<const Transfer *> messages;
    for (int i = 0; i < 3000; i++) {
        messages.push_back(&transfer(a, b, Call::send).start());
        // Reading some early makes the queue grow while it is wrapped.
        if (i < 3)
            expect_entry(b.rx_cq, messages.back());
    }
    b.expect({.recv = messages.size()});
    for (size_t i = 3; i < messages.size(); i++)
        expect_entry(b.rx_cq, messages[i]);
    for (size_t i = 0; i < messages.size(); i++)
        CHECK_EQ(next_entry(a.tx_cq).err, 0);
}

TEST(cq, one_queue_serves_both_sides_of_several_endpoints)
{
    Domain owner;
    fid_cq *cq = owner.open_cq();
    fid_av *av = owner.open_av();
    std::array<fid_ep *, 2> endpoints{owner.open_ep(), owner.open_ep()};
    for (fid_ep *ep : endpoints) {
        OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_ep_bind(ep, &av->fid, 0));
        OK(fi_enable(ep));
    }
    Name name;
    OK(fi_getname(&endpoints[1]->fid, name.bytes.data(), &name.size));
    CHECK_EQ(fi_av_insert(av, name.bytes.data(), 1, nullptr, 0, nullptr), 1);
    OK(fi_recv(endpoints[1], nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    POST(fi_send(endpoints[0], nullptr, 0, nullptr, 0, nullptr));
    const uint64_t first = next_entry(cq).flags;
    CHECK_EQ(first | next_entry(cq).flags, FI_MSG | FI_SEND | FI_RECV);
}

TEST(cq, error_gives_eavail_until_it_is_read_and_can_be_printed)
{
    Node a({.cq_wait = FI_WAIT_UNSPEC}), b;
    const Transfer &bad = transfer(a, b, Call::write).with_bad_key().post();
    CHECK_EQ(sread(a.tx_cq, patience_ms), -FI_EAVAIL);
    CHECK_EQ(sread(a.tx_cq, 0), -FI_EAVAIL);

    // The entry grew after the API version that the test asks for.
    struct {
        Entry entry{};
        uint64_t guard = 1;
    } error;
    CHECK_EQ(fi_cq_readerr(a.tx_cq, &error.entry, 0), 1);
    CHECK(error.entry.op_context == &bad && error.guard == 1);
    CHECK_EQ(sread(a.tx_cq, 0), -FI_EAGAIN);

    std::array<char, 200> text{};
    const Entry &entry = error.entry;
    CHECK(std::strlen(fi_cq_strerror(a.tx_cq, entry.prov_errno, entry.err_data, nullptr, 0)) > 0);
    fi_cq_strerror(a.tx_cq, entry.prov_errno, entry.err_data, text.data(), 4);
    CHECK_EQ(std::strlen(text.data()), 3);
}

TEST(cq, blocking_read_times_out_no_earlier_than_asked)
{
    Domain owner;
    for (const fi_wait_obj wait : waitable_objects) {
        const double start = now_ms();
        CHECK_EQ(sread(owner.open_cq(FI_CQ_FORMAT_DATA, wait), 30), -FI_EAGAIN);
        CHECK(now_ms() - start >= 30);
    }
}

TEST_ALL_MODES(cq, blocking_read_wakes_for_each_kind_of_entry)
{
    for (const fi_wait_obj wait : waitable_objects) {
        Node a({.threading = FI_THREAD_SAFE, .cq_wait = wait}), b;
        a.passive = true;
        const auto wake = [](fid_cq *cq, Transfer &operation) {
            const Background reader([=] { return sread(cq, -1); });
            STAYS(!reader.done());
            operation.start();
            return reader.result();
        };
        for (const Call call : plain_calls)
            CHECK_EQ(wake(a.tx_cq, transfer(a, b, call)), 1);
        CHECK_EQ(wake(a.rx_cq, transfer(b, a, Call::send, MiB)), 1);
        CHECK_EQ(wake(a.rx_cq, transfer(b, a, Call::writedata)), 1);
        CHECK_EQ(wake(a.tx_cq, transfer(a, b, Call::inject_write).with_bad_key()), -FI_EAVAIL);
    }
}

TEST(cq, signal_ends_a_blocking_read)
{
    Domain owner({.threading = FI_THREAD_SAFE});
    for (const fi_wait_obj wait : waitable_objects) {
        fid_cq *cq = owner.open_cq(FI_CQ_FORMAT_DATA, wait);
        const Background reader([=] { return sread(cq, -1); });
        STAYS(!reader.done());
        OK(fi_cq_signal(cq));
        const int64_t result = reader.result();
        CHECK(result == -FI_EAGAIN || result == -FI_ECANCELED);
    }
}

TEST(cq, blocking_read_without_a_wait_object_is_refused)
{
    Domain owner;
    const ssize_t result = sread(owner.open_cq(), -1);
    CHECK(result < 0 && result != -FI_EAGAIN);
    CHECK(logged("FI_WAIT_NONE has no blocking read"));
}

TEST_ALL_MODES(cq, wait_fd_wakes_for_an_entry_and_goes_quiet_again_after_trywait)
{
    Node a({.cq_wait = FI_WAIT_FD}), b;
    a.passive = true;
    const auto expect_one_wakeup = [&](fid_cq *cq, Transfer &operation) {
        const int fd = wait_fd(&cq->fid);
        OK(a.trywait(&cq->fid));
        STAYS(!readable(fd));
        operation.start();
        EVENTUALLY(readable(fd));
        CHECK_EQ(a.trywait(&cq->fid), -FI_EAGAIN);
        CHECK_EQ(drain(cq).size(), 1);
        OK(a.trywait(&cq->fid));
        CHECK(!readable(fd));
    };
    expect_one_wakeup(a.tx_cq, transfer(a, b, Call::write));
    expect_one_wakeup(a.tx_cq, transfer(a, b, Call::write).with_bad_key());
    expect_one_wakeup(a.tx_cq, transfer(a, b, Call::send, MiB));
    expect_one_wakeup(a.rx_cq, transfer(b, a, Call::send));
    expect_one_wakeup(a.rx_cq, transfer(b, a, Call::writedata));
}
