// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The memory that waiting messages take: it comes back, and running out of it loses nothing.
#include "support/fixture.hpp"

#include <dlfcn.h>
#include <fstream>
#include <sys/resource.h>
#include <thread>
#include <unistd.h>

using namespace test;

namespace {

void need_the_usual_heap()
{
    if (under_asan())
        skip("a sanitizer has a heap of its own");
}

// A field of /proc/self/status, in bytes.
size_t memory_status(const std::string &name)
{
    std::ifstream status("/proc/self/status");
    size_t kib = 0;
    for (std::string word; status >> word;)
        if (word == name && status >> kib)
            return kib * KiB;
    fail({}, "there is no " + name);
}

constexpr uint32_t flood = 4000;

void send_numbered(const Channel &parent)
{
    Node node({.selective = true});
    const fi_addr_t to = node.insert(parent.get<Name>());
    std::array<uint32_t, inject_size / 4> words{};
    for (uint32_t number = 0; number < flood; number++) {
        words.front() = words.back() = number;
        POST(fi_inject(node.ep, words.data(), inject_size, to));
        if (number == 0)
            parent.await();
    }
    expect_count(node.counter(FI_SEND), flood);
    parent.await();
}

} // namespace

TEST(memory, that_of_a_flood_goes_back_to_the_system_at_both_ends)
{
    need_the_usual_heap();
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "32", 1);
    Node a({.selective = true}), b({.selective = true});
    connect(a, b);
    const size_t before = memory_status("RssAnon:");
    // Each size would take blocks of its own, and half of each flood is parked.
    for (const size_t size : {8192, 3000, 1000}) {
        const uint64_t messages = 64 * MiB / size;
        Transfer &message = transfer(a, b, Call::inject, size);
        for (uint64_t i = 0; i < messages; i++)
            message.post();
        CHECK_LE(before + 48 * MiB, memory_status("RssAnon:"));
        for (uint64_t i = 0; i < messages; i++)
            message.post_receive();
        a.expect({.send = messages});
        b.expect({.recv = messages});
        a.reset();
        b.reset();
        EVENTUALLY((sleep_ms(10), memory_status("RssAnon:") < before + 16 * MiB));
    }
}

// Otherwise a thread's first exception would allocate, and abort the job when memory is short.
TEST(memory, a_new_thread_has_the_libraries_thread_local_data_from_its_start)
{
    const Node a;
    for (const char *name : {"/libvcntr-fi.so", "/libshmverbs.so"}) {
        void *library = dlopen((build_directory() + name).c_str(), RTLD_LAZY | RTLD_NOLOAD);
        CHECK(library != nullptr);
        void *data = nullptr;
        std::thread([&] { dlinfo(library, RTLD_DI_TLS_DATA, &data); }).join();
        CHECK(data != nullptr);
    }
}

TEST(memory, message_that_cannot_be_stored_waits_until_it_can)
{
    need_the_usual_heap();
    const Child child(send_numbered);
    Node b({.selective = true});
    std::array<uint32_t, inject_size / 4> words{};
    const auto receive = [&](uint32_t number) {
        OK(fi_recv(b.ep, words.data(), inject_size, nullptr, FI_ADDR_UNSPEC, nullptr));
        expect_count(b.counter(FI_RECV), number + 1);
        CHECK(words.front() == number && words.back() == number);
    };
    child.put(b.name());
    receive(0);

    rlimit usual{};
    OK(getrlimit(RLIMIT_DATA, &usual));
    const rlimit low{memory_status("VmData:") + 6 * MiB, usual.rlim_max};
    // The log's own text must not be what runs out.
    reserve_log();
    OK(setrlimit(RLIMIT_DATA, &low));
    child.signal();
    for (const double end = now_ms() + patience_ms; !logged("out of memory") && now_ms() < end;)
        b.drive();
    OK(setrlimit(RLIMIT_DATA, &usual));
    CHECK(logged("out of memory"));

    for (uint32_t number = 1; number < flood; number++)
        receive(number);
    child.signal();
}
