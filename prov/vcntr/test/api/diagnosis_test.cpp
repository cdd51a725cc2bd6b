// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the log and fi_cq_strerror() say when something goes wrong.
#include "support/fixture.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace test;

namespace {

// Of the endpoint's next entry, which has to be that error.
std::string error_text(const Endpoint &endpoint, const Transfer &failed, int error)
{
    const Entry entry = expect_entry(endpoint.tx_cq, &failed, error);
    return fi_cq_strerror(endpoint.tx_cq, entry.prov_errno, entry.err_data, nullptr, 0);
}

void expect_words(const std::string &text, std::initializer_list<std::string> phrases)
{
    note_case(text);
    for (const std::string &phrase : phrases)
        check(text.find(phrase) != std::string::npos, phrase.c_str());
}

std::string peer_text(Endpoint &here, const Endpoint &peer)
{
    std::array<char, 128> text{};
    size_t size = text.size();
    return "peer " + std::to_string(here.address_of(peer)) + " at " +
           fi_av_straddr(here.av, peer.name().bytes.data(), text.data(), &size);
}

void fork_and_wait()
{
    const pid_t child = fork();
    if (child == 0)
        _exit(0);
    CHECK_EQ(waitpid(child, nullptr, 0), child);
}

} // namespace

TEST(diagnosis, error_text_has_the_peer_and_what_the_device_has_said)
{
    Node a, other, b;
    a.address_of(other);
    const Transfer &bad = transfer(a, b, Call::write).with_bad_key().post();
    expect_words(error_text(a, bad, FI_EACCES), {fi_strerror(FI_EACCES), peer_text(a, b),
                                                 "remote access error", on_srd() ? "err 7)" : ""});
}

TEST(diagnosis, error_text_says_why_a_peer_is_lost)
{
    Node a, closed, never_met;
    connect(a, closed);
    const std::array names{peer_text(a, closed), peer_text(a, never_met)};
    Transfer &first = transfer(a, closed, Call::send), &second = transfer(a, never_met, Call::send);
    closed.shut();
    expect_words(error_text(a, first.post(), FI_ECONNRESET), {names[0], "it has closed"});
    if (!on_model())
        return;
    never_met.shut();
    expect_words(error_text(a, second.post(), FI_EHOSTUNREACH),
                 {names[1], on_srd() ? "no such endpoint" : "its process has ended"});
}

TEST(diagnosis, error_text_goes_to_the_programs_buffer_as_far_as_it_fits)
{
    Node a, b;
    CHECK_LE(256, a.info->domain_attr->max_err_data);
    for (const size_t room : {size_t{10}, a.info->domain_attr->max_err_data}) {
        std::string buffer(room + 1, '#');
        transfer(a, b, Call::write).with_bad_key().post();
        EVENTUALLY(fi_cq_read(a.tx_cq, nullptr, 0) == -FI_EAVAIL);
        Entry entry{};
        entry.err_data = buffer.data();
        entry.err_data_size = room;
        CHECK_EQ(fi_cq_readerr(a.tx_cq, &entry, 0), 1);
        CHECK(entry.err_data == buffer.data() && buffer.back() == '#');
        const std::string text =
            fi_cq_strerror(a.tx_cq, entry.prov_errno, entry.err_data, nullptr, 0);
        CHECK_EQ(entry.err_data_size, text.size() + 1);
        CHECK(room == 10 ? text.size() == 9 : text.find(peer_text(a, b)) != std::string::npos);
    }
}

TEST(diagnosis, efa_that_has_never_reached_a_host_points_to_the_security_groups)
{
    if (!on_srd())
        skip("the device is no EFA");
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a, known, walled_off;
    connect(a, known);
    for (Node *peer : {&known, &walled_off}) {
        peer->device.set_link(false);
        const std::string text =
            error_text(a, transfer(a, *peer, Call::send).post(), FI_EHOSTUNREACH);
        CHECK_EQ(text.find("security groups") != std::string::npos, peer == &walled_off);
    }
    CHECK(logged("that host has stopped answering"));
}

TEST(diagnosis, port_that_is_down_is_blamed_in_place_of_the_peer)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a, b;
    connect(a, b);
    a.device.set_link(false);
    EVENTUALLY(logged("port 1 has gone down"));
    expect_words(error_text(a, transfer(a, b, Call::send).post(), FI_ENETDOWN),
                 {"this host's port is down"});
    CHECK(!logged("has not answered"));
    a.device.set_link(true);
    connect(a, b);
    CHECK(logged("port 1 is up again"));
}

TEST(diagnosis, time_for_which_the_port_was_down_is_not_held_against_a_peer)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "2000", 1);
    Node a, b;
    b.device.pause();
    a.device.set_link(false);
    const Transfer &message = transfer(a, b, Call::send).start();
    sleep_ms(1200);
    a.device.set_link(true);
    sleep_ms(1200);
    b.device.resume();
    expect_entry(a.tx_cq, &message);
}

TEST(diagnosis, changes_of_the_port_are_logged)
{
    const Node a;
    for (const auto &[event, words] : {std::pair{IBV_EVENT_LID_CHANGE, "reports a LID change"},
                                       {IBV_EVENT_GID_CHANGE, "reports a GID change"},
                                       {IBV_EVENT_PKEY_CHANGE, "reports a P_Key change"}}) {
        a.device.raise(event);
        EVENTUALLY(logged(words));
    }
}

TEST(diagnosis, device_that_fails_takes_the_work_that_it_will_never_complete_with_it)
{
    Node a, b, stranger;
    connect(a, b);
    b.device.pause();
    for (const auto [call, size] : cases(plain_calls, some_sizes))
        transfer(a, b, call, size).post();
    settle();
    a.device.raise(IBV_EVENT_DEVICE_FATAL);
    const uint64_t each = some_sizes.size();
    a.expect({}, {.send = each, .write = each, .read = each});
    for (const Entry &entry : drain(a.tx_cq))
        CHECK_EQ(entry.err, FI_ENETDOWN);
    CHECK(logged("shmverbs0 has failed"));
    stranger.device.pause();
    expect_words(error_text(a, transfer(a, stranger, Call::send).post(), FI_ENETDOWN),
                 {"this host's device has failed"});
}

TEST(diagnosis, fork_gets_a_warning_only_while_it_is_not_safe)
{
    unsetenv("SHMVERBS_QUIRKS");
    const Domain safe;
    fork_and_wait();
    use_quirks("fork_unsafe");
    {
        const Domain closed;
    }
    fork_and_wait();
    CHECK(log_is_empty());
    const Domain unsafe;
    fork_and_wait();
    CHECK(logged("RDMAV_FORK_SAFE"));
}

TEST(diagnosis, userfaultfd_that_is_forbidden_gets_a_warning_and_transfers_work)
{
    std::array<sock_filter, 4> rules{
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
    const sock_fprog filter{rules.size(), rules.data()};
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    Node a, b;
    transfer(a, b, Call::write, MiB).run();
    CHECK(logged("the cache needs userfaultfd"));
}

TEST(diagnosis, a_routine_error_can_be_read_into_an_uninitialised_entry)
{
    Node a;
    int context = 0;
    std::array<fi_cq_err_entry, 2> entries;
    for (int junk = 0x5a; fi_cq_err_entry & entry : entries) {
        OK(fi_recv(a.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, &context));
        OK(fi_cancel(&a.ep->fid, &context));
        std::memset(&entry, junk++, sizeof entry);
        CHECK_EQ(fi_cq_readerr(a.rx_cq, &entry, 0), 1);
    }
    for (const fi_cq_err_entry &entry : entries) {
        CHECK(entry.err == FI_ECANCELED && entry.err_data_size == 0);
        CHECK(fi_cq_strerror(a.rx_cq, entry.prov_errno, entry.err_data, nullptr, 0) ==
              std::string_view(fi_strerror(FI_ECANCELED)));
    }
}

TEST_ALL_MODES(diagnosis, connection_that_an_outage_has_broken_fails_no_later_write)
{
    need_rc();
    Node a, b;
    connect(a, b);
    settle();
    clear_log();
    a.device.set_link(false);
    a.device.set_link(true);
    EVENTUALLY(logged("is up again"));
    a.device.inject(SHMVERBS_FAULT_LOSE_REQUEST);
    transfer(a, b, Call::write).run();
    CHECK_EQ(a.device.stats().faults, 1);
}
