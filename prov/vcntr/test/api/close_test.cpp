// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What becomes of operations that are under way when their endpoint closes.
#include "support/fixture.hpp"

#include <list>
#include <optional>
#include <string_view>
#include <sys/mman.h>
#include <unistd.h>

using namespace test;

namespace {

// An endpoint that another thread closes while this one goes on.
struct Closing : Node {
    explicit Closing(Config config = {}) : Node((config.threading = FI_THREAD_SAFE, config)) {}

    void begin()
    {
        passive = true;
        closer.emplace([this] { return (shut(), 0); });
    }
    void expect_waiting(int ms) const
    {
        for (Period period(ms); period.step();)
            CHECK(!closer->done());
    }

    std::optional<Background> closer;
};

} // namespace

TEST_ALL_MODES(close, injects_of_many_senders_reach_a_receiver_that_makes_no_calls)
{
    constexpr uint64_t senders = 16, each = 1000;
    Domain theirs;
    Node b;
    b.passive = true;
    std::list<Endpoint> endpoints;
    while (endpoints.size() < senders) {
        Transfer &message = transfer(endpoints.emplace_back(theirs, Config{}), b, Call::inject);
        for (uint64_t i = 0; i < each; i++)
            message.post();
    }
    for (Endpoint &endpoint : endpoints)
        endpoint.shut();
    uint64_t word = 0;
    for (uint64_t i = 0; i < senders * each; i++)
        OK(fi_recv(b.ep, &word, sizeof word, nullptr, FI_ADDR_UNSPEC, nullptr));
    b.expect({.recv = senders * each});
}

TEST(close, injects_reach_a_receiver_that_is_stopped_for_seconds)
{
    constexpr uint64_t each = 400;
    Closing a;
    Node b;
    connect(a, b);
    b.device.pause();
    Transfer &message = transfer(a, b, Call::inject);
    Transfer &write = transfer(a, b, Call::inject_write, 4000);
    for (uint64_t i = 0; i < each; i++) {
        message.post();
        write.post();
    }
    a.begin();
    a.expect_waiting(4500);
    b.device.resume();
    OK(a.closer->result());
    for (uint64_t i = 0; i < each; i++)
        message.post_receive();
    b.expect({.recv = each, .remote_write = each});
}

TEST(close, parked_injects_wait_for_as_long_as_the_receiver_takes_any)
{
    constexpr uint64_t messages = 600, batch = 50;
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "0", 1);
    setenv("FI_VCNTR_TIMEOUT", "2500", 1);
    Closing a;
    Node b;
    Transfer &message = transfer(a, b, Call::inject, inject_size);
    for (uint64_t i = 0; i < messages; i++)
        message.post();
    a.begin();
    for (uint64_t i = 1; i <= messages; i++) {
        if (i > messages / 2 && i % batch == 0)
            a.expect_waiting(600);
        message.post_receive();
    }
    OK(a.closer->result());
    b.expect({.recv = messages});
    CHECK(message.arrived() && !logged("dropped"));
}

TEST(close, inject_behind_a_fence_waits_for_the_long_send_before_it)
{
    Closing a;
    Node b;
    Transfer &data = transfer(a, b, Call::send, MiB).post();
    Transfer &signal = transfer(a, b, Call::sendmsg, 8, FI_INJECT | FI_FENCE).post();
    a.begin();
    a.expect_waiting(1000);
    data.post_receive();
    signal.post_receive();
    OK(a.closer->result());
    b.expect({.recv = 2});
    CHECK(data.arrived() && signal.arrived());
}

TEST(close, says_how_many_injects_it_has_dropped)
{
    setenv("FI_VCNTR_TIMEOUT", "300", 1);
    // At a first contact the peer is given up before the close gives up.
    for (const bool connected : {true, false}) {
        Node a, b;
        if (connected)
            connect(a, b);
        b.device.pause();
        for (const Call call :
             {Call::inject, Call::send, Call::inject_write, Call::read, Call::inject})
            transfer(a, b, call, 200).post();
        clear_log();
        a.shut();
        CHECK(logged("the close has dropped up to 3 injects to fi_addr_vcntr://"));
        b.device.resume();
    }
}

TEST(close, says_so_on_standard_error_if_there_is_no_log)
{
    const int output = memfd_create("stderr", 0), usual = dup(STDERR_FILENO);
    CHECK(output >= 0 && usual >= 0);
    unsetenv("FI_LOG_LEVEL");
    setenv("FI_VCNTR_TIMEOUT", "300", 1);
    never_capture_log();
    Node a, b;
    b.device.pause();
    transfer(a, b, Call::inject).post();
    CHECK_EQ(dup2(output, STDERR_FILENO), STDERR_FILENO);
    a.shut();
    CHECK_EQ(dup2(usual, STDERR_FILENO), STDERR_FILENO);
    b.device.resume();
    std::array<char, 256> text{};
    CHECK(pread(output, text.data(), text.size() - 1, 0) > 0);
    CHECK(
        std::string_view(text.data()).starts_with("vcntr: the close has dropped up to 1 injects"));
}

TEST(close, an_exit_in_its_place_says_which_injects_it_has_dropped)
{
    if (!on_model())
        skip("it needs a device that can be paused");
    static const int output = memfd_create("stderr", 0);
    {
        const Child child([](const Channel &) {
            unsetenv("FI_LOG_LEVEL");
            never_capture_log();
            Node a, b;
            b.device.pause();
            transfer(a, b, Call::inject).post();
            CHECK_EQ(dup2(output, STDERR_FILENO), STDERR_FILENO);
            std::exit(EXIT_SUCCESS);
        });
    }
    std::array<char, 4096> text{};
    CHECK(pread(output, text.data(), text.size() - 1, 0) > 0);
    CHECK(std::strstr(text.data(), "vcntr: the exit has dropped up to 1 injects") != nullptr);
}

TEST(close, two_that_have_parked_injects_for_each_other_do_not_wait_for_each_other)
{
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "0", 1);
    Closing a, b;
    for (Transfer *message :
         {&transfer(a, b, Call::inject, inject_size), &transfer(b, a, Call::inject, inject_size)})
        for (int i = 0; i < 300; i++)
            message->post();
    a.begin();
    b.begin();
    OK(a.closer->result());
    OK(b.closer->result());
    CHECK(logged("the close has dropped"));
}

TEST_ALL_MODES(close, discards_other_operations_without_waiting_for_the_timeout)
{
    Closing a;
    Node b;
    connect(a, b);
    b.device.pause();
    for (const auto [call, size] : cases(plain_calls, some_sizes))
        transfer(a, b, call, size).post();
    a.begin();
    OK(a.closer->result()); // which has less patience than the default timeout
    CHECK(!logged("dropped"));
    b.device.resume();
}
