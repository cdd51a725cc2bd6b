// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// One operation through any of libfabric's calls, with buffers that tell whether it happened.
#pragma once

#include "node.hpp"

#include <array>
#include <cstdint>
#include <vector>

namespace test {

// The vector and msg calls split their buffers into pieces. Only the msg calls take flags.
enum class Call {
    send,
    sendv,
    sendmsg,
    senddata,
    inject,
    injectdata,
    write,
    writev,
    writemsg,
    writedata,
    inject_write,
    inject_writedata,
    read,
    readv,
    readmsg,
};

inline constexpr std::array all_calls{Call::send,      Call::sendv,        Call::sendmsg,
                                      Call::senddata,  Call::inject,       Call::injectdata,
                                      Call::write,     Call::writev,       Call::writemsg,
                                      Call::writedata, Call::inject_write, Call::inject_writedata,
                                      Call::read,      Call::readv,        Call::readmsg};
inline constexpr std::array message_calls{Call::send,     Call::sendv,  Call::sendmsg,
                                          Call::senddata, Call::inject, Call::injectdata};
inline constexpr std::array rma_calls{Call::write,     Call::writev,       Call::writemsg,
                                      Call::writedata, Call::inject_write, Call::inject_writedata,
                                      Call::read,      Call::readv,        Call::readmsg};
inline constexpr std::array plain_calls{Call::send, Call::write, Call::read};
inline constexpr std::array msg_calls{Call::sendmsg, Call::writemsg, Call::readmsg};

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;
// Also the eager limit.
constexpr size_t inject_size = 8 * KiB;
// Both sides of each limit: inline, eager, and direct copy on SRD and on RC.
inline constexpr std::array<size_t, 13> all_sizes{0,    1,    8,     128,   129,       4000,   8191,
                                                  8192, 8193, 32767, 32768, 128 * KiB, MiB + 3};
// One size for each way to travel.
inline constexpr std::array<size_t, 4> some_sizes{8, 4000, 20000, 300000};

// The event that a call raises at the initiator, and at the target.
uint64_t event_of(Call call);
uint64_t target_event_of(Call call);
bool is_message(Call call);
bool is_inject(Call call);
bool takes_flags(Call call);

struct Case {
    Call call;
    size_t size;
};

// Each call at each of the sizes that it accepts.
template <typename Calls, typename Sizes>
std::vector<Case> cases(const Calls &calls, const Sizes &sizes)
{
    std::vector<Case> result;
    for (const Call call : calls)
        for (const size_t size : sizes)
            if (size <= inject_size || !is_inject(call))
                result.push_back({call, size});
    return result;
}

using Bytes = std::vector<uint8_t>;

// Bytes that depend on their offset and on the seed, and of which none is 0.
Bytes pattern(size_t size, uint32_t seed);
bool has_pattern(const uint8_t *bytes, size_t size, uint32_t seed);
uint64_t remote_address(const void *pointer);

// Its address is the context of the operation, and of the receive. The public fields may be changed
// before it is posted. The source of an inject is overwritten as soon as the call returns.
class Transfer : public fi_vcntr_context {
public:
    Transfer(Endpoint &from, Endpoint &to, Call call, size_t size, uint64_t flags);

    ssize_t try_post();
    // Retries on -FI_EAGAIN.
    Transfer &post(Where where = {});
    // Does nothing for RMA.
    Transfer &post_receive(Where where = {});
    Transfer &start(Where where = {}) { return post_receive(where).post(where); }
    // Starts it, waits for its counter at each end to advance, and checks the data.
    Transfer &run(Where where = {});
    // Posts it until -FI_EAGAIN persists, and returns how often it was accepted.
    size_t post_until_full();

    Transfer &with_bad_key();
    // These two fill in the context, and add their flag for the calls that take flags.
    Transfer &counted_by(fid_cntr *counter);
    Transfer &triggered_by(fid_cntr *counter, uint64_t threshold);
    // Has its region count on the counter too.
    Transfer &with_region_counter(fid_cntr *counter);
    // The data is in place, and nothing beyond it has changed.
    bool arrived() const;
    bool untouched() const;
    bool carries_data() const;
    uint64_t event_at(const Endpoint &end) const
    {
        return &end == &from ? event_of(call) : target_event_of(call);
    }
    // The context that the initiator's CQ reports.
    const void *context() const { return is_inject(call) ? nullptr : this; }
    // Closes the region and frees the buffers.
    void release();

    Endpoint &from;
    Endpoint &to;
    const Call call;
    const size_t size;
    uint64_t flags;
    // Unique. It seeds the pattern, and is the remote CQ data.
    const uint32_t id;

    fid_ep *ep;
    fi_addr_t address;
    size_t receive_size;
    size_t local_pieces = 3;
    size_t remote_pieces = 2;
    void *descriptor = nullptr;
    bool as_work = false; // a msg call with a trigger goes to the deferred work queue instead
    Bytes source;
    Bytes sink;
    fid_mr *region = nullptr;
    uint64_t remote_address = 0;
    uint64_t key = 0;

private:
    ssize_t make_call();
    int queue_work(const fi_msg &msg, const fi_msg_rma &rma);
};

// A transfer lives until the test has closed its endpoints. Make them in the test's main thread.
Transfer &transfer(Endpoint &from, Endpoint &to, Call call, size_t size = 8, uint64_t flags = 0);
// A transfer that raises the event at `here`.
Transfer &transfer_raising(uint64_t event, Endpoint &here, Endpoint &peer, size_t size = 8);
void free_transfers();

// Runs each kind of operation once in each direction, then resets both endpoints.
void connect(Endpoint &a, Endpoint &b, Where where = {});

} // namespace test
