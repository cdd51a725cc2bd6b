// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A second thread, and a second process.
#pragma once

#include "check.hpp"

#include <atomic>
#include <functional>
#include <sys/types.h>
#include <thread>

namespace test {

// Runs a call in a thread, which has started when the constructor returns.
class Background {
public:
    explicit Background(std::function<int64_t()> call);
    ~Background() { thread_.join(); }
    Background(const Background &) = delete;
    Background &operator=(const Background &) = delete;

    bool done() const { return done_; }
    // Drives progress until the call has returned.
    int64_t result(Where where = {}) const;

private:
    std::atomic<bool> started_ = false;
    std::atomic<bool> done_ = false;
    int64_t result_ = 0;
    std::thread thread_;
};

// One end of a socket between two processes. Receiving makes no libfabric calls.
class Channel {
public:
    explicit Channel(int fd = -1) : fd_(fd) {}

    template <typename T>
    void put(const T &value) const
    {
        send_bytes(&value, sizeof value);
    }

    template <typename T>
    T get(Where where = {}) const
    {
        T value{};
        receive_bytes(&value, sizeof value, where);
        return value;
    }

    void signal() const { put('!'); }
    void await(Where where = {}) const { get<char>(where); }
    bool has_news() const;

protected:
    int fd_;

private:
    void send_bytes(const void *bytes, size_t size) const;
    void receive_bytes(void *bytes, size_t size, Where where) const;
};

// A forked process. Make it before the test first touches libfabric.
class Child : public Channel {
public:
    explicit Child(void (*body)(const Channel &parent));
    // Checks that the child ends without a failure, unless it was killed.
    ~Child();
    Child(const Child &) = delete;
    Child &operator=(const Child &) = delete;

    void kill();

private:
    pid_t pid_;
};

} // namespace test
