// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What one input runs on: a new endpoint, the application that uses it, and a raw peer.
#pragma once

#include "harness.hpp"

#include <list>

namespace test {

// It bounds the time that an input takes.
constexpr int max_steps = 48;

class Subject {
public:
    explicit Subject(Input &input);
    // Checks that the endpoint still answers, and what it has reported and written.
    ~Subject();
    Subject(const Subject &) = delete;
    Subject &operator=(const Subject &) = delete;

    // One call of the application's.
    void act(Input &input);
    // Lets both ends finish what they have begun.
    void run();

    // A region of the endpoint's: with a counter, without one, or only to be read.
    wire::Span region(Input &input) const;

    RawPeer &peer;

private:
    void receive(Input &input);
    void transmit(Input &input);
    iovec new_buffer(Input &input);

    Endpoint endpoint_;
    fi_addr_t address_;
    // Each is an allocation of its own, so AddressSanitizer guards its ends.
    std::list<Bytes> buffers_;
    fi_context claim_{};
    size_t transmits_ = 0;
};

} // namespace test
