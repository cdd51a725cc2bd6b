// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// fi_cntr_wait and a counter's wait fd: the contract's sixth clause. Signals in blocking calls.
#include "support/fixture.hpp"

#include <csignal>
#include <sys/resource.h>
#include <unistd.h>

using namespace test;

namespace {

Config shared_by_threads()
{
    return {.threading = FI_THREAD_SAFE};
}

Background wait_for(fid_cntr *cntr, uint64_t threshold)
{
    return Background([=] { return fi_cntr_wait(cntr, threshold, -1); });
}

void note(fi_wait_obj wait, uint64_t event)
{
    note_case(std::string(event_name(event)) + ", wait object " + std::to_string(wait));
}

// Raises the event while a thread waits for it. Only the waiter drives the counter's domain.
void wake_by_event(Node &here, Node &peer, fid_cntr *cntr, uint64_t event, size_t size = 8)
{
    here.passive = true;
    Transfer &operation = transfer_raising(event, here, peer, size);
    fid_cntr *at_peer = peer.counter(operation.event_at(peer));
    const uint64_t peer_count = fi_cntr_read(at_peer);
    const Background waiter = wait_for(cntr, fi_cntr_read(cntr) + 1);
    STAYS(!waiter.done());
    operation.start();
    OK(waiter.result());
    expect_count(at_peer, peer_count + 1);
}

std::atomic<int> signals_handled = 0;

void handle_signals(int flags)
{
    struct sigaction action {};
    action.sa_handler = [](int) { signals_handled++; };
    action.sa_flags = flags;
    OK(sigaction(SIGUSR1, &action, nullptr));
}

// A thread in a blocking call.
class Blocked {
public:
    explicit Blocked(const std::function<int64_t()> &call)
        : thread_([this, call] {
              id_ = gettid();
              return call();
          })
    {
        EVENTUALLY(id_ != 0);
        // A signal that comes before the call does not end it, so the thread must have got there.
        for (int looks = 0; looks < 5; looks++)
            STAYS(!done());
    }

    void send(int signal) const { OK(tgkill(getpid(), id_, signal)); }
    bool done() const { return thread_.done(); }
    int64_t result() const { return thread_.result(); }

private:
    std::atomic<pid_t> id_ = 0;
    Background thread_;
};

int64_t read_blocking(fid_cq *cq, int timeout = -1)
{
    fi_cq_data_entry entry{};
    return fi_cq_sread(cq, &entry, 1, nullptr, timeout);
}

} // namespace

TEST(wait, reached_threshold_returns_at_once_even_with_errors)
{
    Domain owner;
    for (const fi_wait_obj wait : all_wait_objects) {
        fid_cntr *cntr = owner.open_cntr(wait);
        OK(fi_cntr_wait(cntr, 0, -1));
        OK(fi_cntr_add(cntr, 5));
        OK(fi_cntr_adderr(cntr, 1));
        OK(fi_cntr_wait(cntr, 4, -1));
        OK(fi_cntr_wait(cntr, 5, 0));
    }
}

TEST_ALL_MODES(wait, timeout_comes_no_earlier_than_asked_and_changes_nothing)
{
    Node a({.progress = FI_PROGRESS_AUTO}), b({.progress = FI_PROGRESS_AUTO});
    Transfer &write = transfer(a, b, Call::write);
    for (const fi_wait_obj wait : all_wait_objects) {
        fid_cntr *cntr = a.add_counter(FI_WRITE, wait);
        for (const int timeout : {0, 1, 30}) {
            write.post();
            const double start = now_ms();
            CHECK_EQ(fi_cntr_wait(cntr, 100, timeout), -FI_ETIMEDOUT);
            CHECK(now_ms() - start >= timeout);
        }
        expect_count(cntr, 3);
        CHECK_EQ(fi_cntr_readerr(cntr), 0);
    }
}

TEST_ALL_MODES(wait, every_event_wakes_a_waiter_on_every_wait_object)
{
    Node a(shared_by_threads()), b;
    for (const uint64_t event : all_events) {
        for (const fi_wait_obj wait : all_wait_objects) {
            note(wait, event);
            wake_by_event(a, b, a.add_counter(event, wait), event);
        }
        wake_by_event(a, b, a.counter(event), event, 300000);
        // The notice of its bytes can trail the device's count, but not a later message.
        transfer(b, a, Call::send).run();
        wake_by_event(a, b, a.add_counter(event, FI_WAIT_UNSPEC, count_bytes), event);
    }
}

TEST(wait, waiter_wakes_on_a_device_without_the_threshold_wait)
{
    Node a(shared_by_threads()), b;
    a.device.inject(SHMVERBS_FAULT_THRESHOLD_WAIT, UINT32_MAX);
    for (const uint64_t event : all_events)
        wake_by_event(a, b, a.counter(event), event);
}

TEST_ALL_MODES(wait, wait_none_counter_does_not_stop_the_wakeups_of_its_neighbour)
{
    Node b;
    for (const fi_wait_obj wait : waitable_objects) {
        Node a({.threading = FI_THREAD_SAFE, .cntr_wait = FI_WAIT_NONE});
        for (const uint64_t event : all_events) {
            note(wait, event);
            fid_cntr *waitable = a.add_counter(event, wait);
            fid_cntr *bound_later = a.add_counter(event, FI_WAIT_NONE);
            wake_by_event(a, b, waitable, event);
            if (wait == FI_WAIT_FD)
                CHECK(readable(wait_fd(&waitable->fid), patience_ms));
            expect_count(bound_later, 1);
            expect_count(a.counter(event), 1);
        }
    }
}

TEST_ALL_MODES(wait, adderr_and_seterr_wake_every_waiter_with_eavail)
{
    Node a(shared_by_threads());
    a.passive = true;
    for (const fi_wait_obj wait : all_wait_objects) {
        for (fid_cntr *cntr : {a.open_cntr(wait), a.add_counter(FI_WRITE | FI_RECV, wait)}) {
            // The second change lowers the error value.
            for (const auto change : {fi_cntr_adderr, fi_cntr_seterr}) {
                const Background first = wait_for(cntr, 1), second = wait_for(cntr, 1000);
                STAYS(!first.done() && !second.done());
                OK(change(cntr, change == fi_cntr_adderr ? 2 : 1));
                CHECK_EQ(first.result(), -FI_EAVAIL);
                CHECK_EQ(second.result(), -FI_EAVAIL);
                CHECK_EQ(fi_cntr_read(cntr), 0);
            }
        }
    }
}

TEST_ALL_MODES(wait, add_set_and_operations_wake_each_waiter_at_its_own_threshold)
{
    Node a(shared_by_threads()), b;
    a.passive = true;
    Transfer &write = transfer(b, a, Call::write);
    for (const fi_wait_obj wait : all_wait_objects) {
        fid_cntr *cntr = a.add_counter(FI_REMOTE_WRITE, wait);
        const Background far = wait_for(cntr, 1001), middle = wait_for(cntr, 1000);
        const Background near = wait_for(cntr, 2), twin = wait_for(cntr, 2);
        OK(fi_cntr_add(cntr, 1));
        STAYS(!near.done() && !twin.done());
        OK(fi_cntr_add(cntr, 1));
        OK(near.result());
        OK(twin.result());
        STAYS(!middle.done());
        OK(fi_cntr_set(cntr, 1000));
        OK(middle.result());
        STAYS(!far.done());
        write.post();
        OK(far.result());
    }
}

TEST_ALL_MODES(wait, failed_operation_wakes_a_waiter_with_eavail)
{
    Node a(shared_by_threads()), b;
    a.passive = true;
    for (const fi_wait_obj wait : all_wait_objects) {
        fid_cntr *cntr = a.add_counter(FI_WRITE, wait);
        const Background waiter = wait_for(cntr, 1);
        STAYS(!waiter.done());
        transfer(a, b, Call::inject_write).with_bad_key().post();
        CHECK_EQ(waiter.result(), -FI_EAVAIL);
        CHECK_EQ(fi_cntr_readerr(cntr), 1);
    }
}

TEST_ALL_MODES(wait, earlier_failure_ends_a_wait_until_the_application_learns_of_it)
{
    Node a, b;
    fid_cntr *cntr = a.counter(FI_WRITE);
    const auto fail_unnoticed = [&] {
        drain(a.tx_cq);
        transfer(a, b, Call::write).with_bad_key().post();
        EVENTUALLY(fi_cq_read(a.tx_cq, std::array<fi_cq_data_entry, 1>{}.data(), 1) == -FI_EAVAIL);
    };
    fail_unnoticed();
    OK(fi_cntr_wait(cntr, 0, -1));
    CHECK_EQ(fi_cntr_wait(cntr, 1, -1), -FI_EAVAIL);
    CHECK_EQ(fi_cntr_wait(cntr, 1, 1), -FI_ETIMEDOUT);

    fail_unnoticed();
    CHECK_EQ(fi_cntr_readerr(cntr), 2);
    CHECK_EQ(fi_cntr_wait(cntr, 1, 1), -FI_ETIMEDOUT);

    fail_unnoticed();
    CHECK_EQ(next_entry(a.tx_cq).err, FI_EACCES);
    CHECK_EQ(fi_cntr_wait(cntr, 1, 1), -FI_ETIMEDOUT);
}

TEST_ALL_MODES(wait, long_waits_cost_next_to_no_cpu)
{
    // Under emulation it takes longer to make up for starting the threads.
    const int wait_ms = on_model() ? 400 : 1200;
    for (const fi_progress progress : {FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO}) {
        Node a({.progress = progress, .threading = FI_THREAD_SAFE, .cq_wait = FI_WAIT_UNSPEC});
        Node b;
        connect(a, b);
        fid_cntr *with_fd = a.add_counter(FI_REMOTE_WRITE, FI_WAIT_FD);
        const int fd = wait_fd(&with_fd->fid);
        OK(a.trywait(&with_fd->fid));
        const double start = process_cpu_ms();
        {
            fi_cq_data_entry entry{};
            const Background on_cq(
                [&] { return fi_cq_sread(a.rx_cq, &entry, 1, nullptr, wait_ms); });
            const Background on_fd([&] { return fi_cntr_wait(with_fd, 1, wait_ms); });
            const Background in_poll([&] { return readable(fd, wait_ms); });
            CHECK_EQ(fi_cntr_wait(a.counter(FI_WRITE), 1, wait_ms), -FI_ETIMEDOUT);
        }
        CHECK_LE(process_cpu_ms() - start, wait_ms / 8);
    }
}

TEST_ALL_MODES(wait, a_sleeper_is_not_woken_to_look_where_the_device_has_a_threshold_wait)
{
    need_rc();
    Node a, b;
    connect(a, b);
    const auto wake_ups = [] {
        rusage usage{};
        getrusage(RUSAGE_SELF, &usage);
        return usage.ru_nvcsw;
    };
    settle();
    const int64_t before = wake_ups();
    CHECK_EQ(fi_cntr_wait(a.counter(FI_REMOTE_WRITE), 1, 2000), -FI_ETIMEDOUT);
    // Looks would come at least every 10 ms.
    CHECK_LE(wake_ups() - before, 150);
}

TEST_ALL_MODES(wait_fd, fd_wakes_on_every_event_and_goes_quiet_again_after_trywait)
{
    Node a({.cntr_wait = FI_WAIT_FD}), b;
    a.passive = true;
    for (const uint64_t event : all_events) {
        fid *cntr = &a.counter(event)->fid;
        const int fd = wait_fd(cntr);
        CHECK(!readable(fd));
        uint64_t raised = 0;
        for (const size_t size : {8, 8, 300000}) {
            note(FI_WAIT_FD, event);
            OK(a.trywait(cntr));
            transfer_raising(event, a, b, size).start();
            EVENTUALLY(readable(fd));
            CHECK_EQ(a.count(event), ++raised);
            OK(a.trywait(cntr));
            STAYS(!readable(fd));
        }
    }
}

TEST_ALL_MODES(wait_fd, trywait_quiets_the_fd_and_reports_a_change_not_yet_read)
{
    Node a({.cntr_wait = FI_WAIT_FD}), b;
    fid_cntr *cntr = a.counter(FI_WRITE);
    const int fd = wait_fd(&cntr->fid);
    const auto expect_one_wakeup = [&] {
        EVENTUALLY(readable(fd));
        CHECK_EQ(a.trywait(&cntr->fid), -FI_EAGAIN);
        STAYS(!readable(fd));
        OK(a.trywait(&cntr->fid));
    };
    transfer(a, b, Call::write).post();
    expect_one_wakeup();
    transfer(a, b, Call::write).with_bad_key().post();
    expect_one_wakeup();
    uint64_t value = 10;
    for (const auto change : {fi_cntr_add, fi_cntr_set, fi_cntr_adderr, fi_cntr_seterr}) {
        OK(change(cntr, value--));
        expect_one_wakeup();
    }
}

TEST(wait_fd, fd_stays_quiet_for_the_events_of_other_counters)
{
    Node a({.cntr_wait = FI_WAIT_FD}), b;
    std::array<fid *, 2> counters{&a.counter(FI_READ)->fid, &a.counter(FI_WRITE)->fid};
    OK(fi_trywait(a.fabric, counters.data(), 2));
    transfer(a, b, Call::write).post();
    EVENTUALLY(readable(wait_fd(counters[1])));
    STAYS(!readable(wait_fd(counters[0])));
    CHECK_EQ(fi_trywait(a.fabric, counters.data(), 2), -FI_EAGAIN);
    OK(fi_trywait(a.fabric, counters.data(), 2));
}

TEST(wait_fd, counter_reports_its_wait_object)
{
    Domain owner;
    fi_wait_obj kind = FI_WAIT_NONE;
    OK(fi_control(&owner.open_cntr(FI_WAIT_FD)->fid, FI_GETWAITOBJ, &kind));
    CHECK_EQ(kind, FI_WAIT_FD);
    int fd = -1;
    CHECK(fi_control(&owner.open_cntr(FI_WAIT_NONE)->fid, FI_GETWAIT, &fd) < 0);
    CHECK(logged("FI_WAIT_FD and FI_WAIT_UNSPEC have a descriptor"));
}

TEST(wait, unspecified_object_takes_a_trywait_and_has_a_descriptor_on_request)
{
    Node a({.cq_wait = FI_WAIT_UNSPEC}), b;
    fid_cntr *cntr = nullptr;
    OK(fi_cntr_open(a.domain, nullptr, &cntr, nullptr));
    a.adopt(&cntr->fid);
    for (fid *object : {&cntr->fid, &a.tx_cq->fid, &a.open_eq()->fid})
        OK(a.trywait(object));
    transfer(a, b, Call::write).run();
    CHECK_EQ(a.trywait(&a.tx_cq->fid), -FI_EAGAIN);

    OK(fi_cntr_add(cntr, 1));
    const int fd = wait_fd(&cntr->fid);
    CHECK(readable(fd));
    CHECK_EQ(a.trywait(&cntr->fid), -FI_EAGAIN);
    CHECK(a.trywait(&cntr->fid) == 0 && !readable(fd));
    OK(fi_cntr_add(cntr, 1));
    CHECK(readable(fd));
}

TEST_ALL_MODES(wait, reading_another_error_does_not_hide_an_earlier_failure)
{
    Node a, b;
    transfer(a, b, Call::write).with_bad_key().post();
    EVENTUALLY(fi_cq_read(a.tx_cq, nullptr, 0) == -FI_EAVAIL);
    Transfer &cancelled = transfer(b, a, Call::send).post_receive();
    OK(fi_cancel(&a.ep->fid, &cancelled));
    expect_entry(a.rx_cq, &cancelled, FI_ECANCELED);
    CHECK_EQ(fi_cntr_wait(a.counter(FI_WRITE), 1, patience_ms), -FI_EAVAIL);
}

TEST_ALL_MODES(wait, seterr_puts_an_earlier_failure_behind)
{
    Node a, b;
    transfer(a, b, Call::write).with_bad_key().post();
    EVENTUALLY(fi_cq_read(a.tx_cq, nullptr, 0) == -FI_EAVAIL);
    OK(fi_cntr_seterr(a.counter(FI_WRITE), 0));
    CHECK_EQ(fi_cntr_wait(a.counter(FI_WRITE), 1, 1), -FI_ETIMEDOUT);
}

TEST(wait, a_signal_ends_a_blocking_read_of_any_queue)
{
    Domain owner(shared_by_threads());
    for (const fi_wait_obj wait : waitable_objects) {
        fid_cq *cq = owner.open_cq(FI_CQ_FORMAT_DATA, wait);
        fid_eq *eq = owner.open_eq(wait);
        fi_cq_data_entry entry{};
        fi_addr_t source = 0;
        uint32_t event = 0;
        const std::array<std::function<int64_t()>, 4> reads{
            [&] { return read_blocking(cq); }, [&] { return read_blocking(cq, 3 * patience_ms); },
            [&] { return fi_cq_sreadfrom(cq, &entry, 1, &source, nullptr, -1); },
            [&] { return fi_eq_sread(eq, &event, &entry, sizeof entry, -1, 0); }};
        for (const int flags : {0, int{SA_RESTART}}) {
            note_case("wait object " + std::to_string(wait) + ", flags " + std::to_string(flags));
            handle_signals(flags);
            for (const auto &read : reads) {
                const Blocked reader(read);
                const int before = signals_handled;
                reader.send(SIGUSR1);
                CHECK_EQ(reader.result(), -FI_EAGAIN);
                CHECK_EQ(signals_handled, before + 1);
            }
        }
    }
}

TEST(wait, a_read_outlasts_signals_that_run_no_handler_and_leaves_the_mask_as_it_was)
{
    Domain owner(shared_by_threads());
    handle_signals(0);
    for (const fi_wait_obj wait : waitable_objects) {
        fid_cq *cq = owner.open_cq(FI_CQ_FORMAT_DATA, wait);
        const Blocked reader([&] {
            sigset_t mask;
            sigemptyset(&mask);
            sigaddset(&mask, SIGUSR1);
            OK(pthread_sigmask(SIG_SETMASK, &mask, nullptr));
            const int64_t result = read_blocking(cq);
            OK(pthread_sigmask(SIG_SETMASK, nullptr, &mask));
            CHECK(sigismember(&mask, SIGUSR1) == 1 && sigismember(&mask, SIGUSR2) == 0);
            return result;
        });
        reader.send(SIGUSR1);
        reader.send(SIGWINCH);
        STAYS(!reader.done());
        OK(fi_cq_signal(cq));
        CHECK_EQ(reader.result(), -FI_EAGAIN);
        CHECK_EQ(signals_handled, 0);
    }
}

TEST(wait, a_reader_with_no_descriptor_to_spare_wakes_and_hears_signals)
{
    if (under_asan())
        skip("UBSan takes an object for a bad one if it cannot open a pipe");
    Domain owner(shared_by_threads());
    handle_signals(SA_RESTART);
    fid_cq *cq = owner.open_cq(FI_CQ_FORMAT_DATA, FI_WAIT_UNSPEC);
    rlimit usual{};
    OK(getrlimit(RLIMIT_NOFILE, &usual));
    // The limit also bounds how many descriptors poll() takes, so it cannot be 0.
    const int first_free = dup(STDERR_FILENO);
    OK(close(first_free));
    const rlimit none{static_cast<rlim_t>(first_free), usual.rlim_max};
    OK(setrlimit(RLIMIT_NOFILE, &none));
    const Blocked woken([&] { return read_blocking(cq); });
    const Blocked signalled([&] { return read_blocking(cq); });
    OK(setrlimit(RLIMIT_NOFILE, &usual));
    signalled.send(SIGUSR1);
    CHECK_EQ(signalled.result(), -FI_EAGAIN);
    STAYS(!woken.done());
    OK(fi_cq_signal(cq));
    CHECK_EQ(woken.result(), -FI_EAGAIN);
}

TEST(wait, a_wait_for_a_counter_goes_on_after_a_signal)
{
    Domain owner(shared_by_threads());
    handle_signals(0);
    for (const fi_wait_obj wait : all_wait_objects) {
        fid_cntr *cntr = owner.open_cntr(wait);
        const Blocked waiter([&] { return fi_cntr_wait(cntr, 1, -1); });
        const int before = signals_handled;
        waiter.send(SIGUSR1);
        EVENTUALLY(signals_handled > before);
        STAYS(!waiter.done());
        OK(fi_cntr_add(cntr, 1));
        OK(waiter.result());
    }
}
