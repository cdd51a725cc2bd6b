// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// An endpoint on a fake transport. The test sees each work request, decides how it ends, injects
// messages and moves the clock. No thread runs.
#pragma once

#ifndef __clang__
#pragma GCC optimize("O0")
#endif

#include "vcntr/endpoint/endpoint.hpp"

#include <criterion/criterion.h>

namespace unit {

using namespace vcntr;
using namespace std::chrono_literals;

class FakeConnection final : public Connection {
public:
    struct Posted {
        wire::Header header() const { return wire::parse<wire::Header>(bytes()); }
        Bytes bytes() const
        {
            return {reinterpret_cast<const std::byte *>(work->sges[0].addr), work->sges[0].length};
        }

        Work *work;
        Path path;
    };

    FakeConnection(Iface::Client &client, const Address &address, void *context)
        : Connection(address, context), client_(client)
    {
        met_ = true;
    }

    // What the test does as the transport
    /// Completes the oldest work request, and returns the header that it has if it is a send.
    wire::Header complete(Outcome outcome = {});
    /// Completes all of them, and those that follow. Returns the types of the sends.
    std::vector<wire::Type> complete_all();
    void learn_counters(bool by_key);
    void lose();
    void regain();
    void answer_disconnect(bool agrees);

    void learn_generation(uint32_t generation) override;
    uint32_t own_generation() const override { return 0; }
    void limit_rdma(uint32_t longest) { max_rdma_ = longest; }
    Lane &lane(LaneKind kind) override { return *pooled_lane({kind}); }
    Lane *pooled_lane(const Path &path) override;
    size_t open_lanes() const override { return lanes_.size(); }
    void flush() override { ++flushes; }
    bool idle() const override { return posted.empty(); }
    size_t unsignalled() const override { return 0; }
    void probe() override { ++probes; }
    void ping() override { checks += error_ == 0 ? 1 : 0; }
    void fail(int error, const char *why) override { end(error, why); }
    void end(int error, const char *why) override;
    void leave() override {}
    bool leaving() const override { return false; }
    void disconnect(MessageCounts counts) override;
    bool released() const override { return ended_ ? idle() : !met_; }

    std::deque<Posted> posted;
    bool has_pooled_lanes = true;
    bool wants_notifications = false;
    unsigned flushes = 0;
    unsigned probes = 0;
    unsigned checks = 0;
    std::optional<MessageCounts> asked_to_disconnect;

private:
    struct FakeLane final : Lane {
        FakeLane(FakeConnection &of, const Path &path) : Lane(path), owner(of) {}
        void post(Work &work) override
        {
            work.notify &= owner.wants_notifications;
            owner.posted.push_back({&work, path()});
        }
        void open() override {}
        void probe() override { ++owner.probes; }

        FakeConnection &owner;
    };

    Iface::Client &client_;
    std::list<FakeLane> lanes_;
};

struct Setup {
    size_t unexpected_limit = size_t{256} << 20;
    uint64_t orders = 0;
    bool translated = false; ///< the keys of its peers
};

/// It holds the worker's lock throughout, but in run_chores().
class Bench final : public AddressLookup {
public:
    explicit Bench(const Setup &setup = {});
    ~Bench();

    static Address address(uint32_t number, bool translated = false);
    /// Peers 0 and 1 are in the address vector, with those indices.
    Peer &peer(uint32_t number = 0) { return endpoint->peers().get(address(number, translated_)); }
    FakeConnection &connection(uint32_t number = 0)
    {
        return static_cast<FakeConnection &>(peer(number).connection());
    }
    bool knows(uint32_t number) { return endpoint->peers().find(address(number)); }
    void remove_from_av(uint32_t number);

    /// Posts an operation on `memory` that has a CQ entry, with that number for its context and its
    /// tag.
    ssize_t post(OpKind kind, uintptr_t id, size_t length = 8, uint64_t flags = 0,
                 uint64_t key = 1);
    void inject(const wire::Header &header, Bytes body = {}, uint32_t from = 0);
    /// Injects a tagged message of that many bytes.
    void inject_message(uint32_t sequence, uint64_t tag, size_t length = 8, uint8_t flags = 0,
                        uint32_t from = 0);
    /// The contexts of the CQ's entries, each negated if it has failed.
    std::vector<intptr_t> completions();

    void run_chores();
    /// Moves the clock on, and runs the timers at each tick.
    void advance(util::Duration time);

    Settings settings;
    Device device;
    DomainCore domain;
    std::optional<util::PausableGuard> guard;
    std::optional<CompletionQueue> cq;
    std::optional<Endpoint> endpoint;
    Iface *iface = nullptr;
    Iface::Client *client = nullptr;
    std::vector<std::byte> memory = std::vector<std::byte>(size_t{1} << 16);
    int last_error = 0;

private:
    std::optional<Address> find(fi_addr_t index) const override
    {
        return index < av_.size() ? av_[index] : std::nullopt;
    }
    fi_addr_t index_of(const Address &address) const override;

    bool translated_;
    std::vector<std::optional<Address>> av_{address(0, translated_), address(1, translated_)};
    util::Time now_ = util::Clock::now();
};

template <class T>
Bytes bytes_of(const T &value)
{
    return std::as_bytes(std::span(&value, 1));
}

template <class T>
bool is(const std::vector<T> &actual, const std::type_identity_t<std::vector<T>> &expected)
{
    return actual == expected;
}

} // namespace unit
