// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Many operations of every kind, among bad keys and broken connections.
// VCNTR_TEST_OPERATIONS says how many: `contrib/dev test soak` asks for 100 million.
#include "support/fixture.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#include <random>

using namespace test;

namespace {

constexpr size_t window = 256;

constexpr size_t long_size = 20000;

enum class Kind { write, read, atomic, send, tagged };
constexpr uint64_t kinds = 5;

// Its address is its context. Each kind moves `value` from `source` to `sink`.
struct Slot {
    Kind kind;
    bool bad_key;
    bool failed;
    uint64_t value;
    uint64_t source;
    uint64_t sink;
};

class Soak {
public:
    // Every thousandth operation has a bad key, and every fiftieth window a fault. Every fourth
    // window is of one kind, so that bursts form. Each has a long message too.
    void run_window()
    {
        const bool faulty = dice_() % 50 == 0;
        if (faulty)
            a_.device.inject(dice_() % 2 == 0 ? SHMVERBS_FAULT_LOSE_REQUEST
                                              : SHMVERBS_FAULT_LOSE_ACK,
                             1, 0, dice_() % (window / 2));
        const uint64_t only = dice_() % (4 * kinds);
        post_long_message();
        for (Slot &slot : slots_) {
            const auto kind = static_cast<Kind>(only < kinds ? only : dice_() % kinds);
            slot = {kind, kind < Kind::send && dice_() % 1000 == 0, false, dice_() | 1U, 0, 0};
            slot.source = slot.value;
            post(slot);
            accepted_++;
        }
        EVENTUALLY(fi_cntr_read(done_) + fi_cntr_readerr(done_) >= accepted_);
        EVENTUALLY(b_.count(FI_RECV) >= messages_);
        check_outcomes(faulty || !errors_spare_others());
        check_target();
        clear_log();
    }

    uint64_t accepted() const { return accepted_; }
    uint64_t failures() const { return failures_; }

private:
    void post(Slot &slot)
    {
        const uint64_t key = fi_mr_key(there_) ^ (slot.bad_key ? 0x5a5a5a5aU : 0);
        const uint64_t sink = remote_address(&slot.sink);
        switch (slot.kind) {
        case Kind::write:
            return POST(fi_write(a_.ep, &slot.source, 8, here_, to_, sink, key, &slot));
        case Kind::read:
            return POST(fi_read(a_.ep, &slot.sink, 8, here_, to_, remote_address(&slot.source), key,
                                &slot));
        case Kind::send:
            messages_++;
            OK(fi_recv(b_.ep, &slot.sink, 8, nullptr, FI_ADDR_UNSPEC, nullptr));
            return POST(fi_send(a_.ep, &slot.source, 8, here_, to_, &slot));
        case Kind::tagged:
            messages_++;
            OK(fi_trecv(b_.ep, &slot.sink, 8, nullptr, FI_ADDR_UNSPEC, slot.value, 0, nullptr));
            return POST(fi_tinject(a_.ep, &slot.source, 8, to_, slot.value));
        case Kind::atomic:
            // A sum shows if it is done twice.
            return POST(
                fi_atomic(a_.ep, &slot.source, 1, here_, to_, sink, key, FI_UINT64, FI_SUM, &slot));
        }
    }

    // No slot has its tag.
    void post_long_message()
    {
        std::ranges::fill(long_source_, static_cast<uint8_t>(++windows_));
        OK(fi_trecv(b_.ep, long_sink_.data(), long_size, nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr));
        POST(fi_tsend(a_.ep, long_source_.data(), long_size, nullptr, to_, 0, nullptr));
        messages_++;
        accepted_++;
    }

    // It can count what has failed on a broken connection, but nothing with a bad key.
    void check_target()
    {
        for (const Slot &slot : slots_)
            if (slot.kind < Kind::send && !slot.bad_key)
                (slot.failed
                     ? in_doubt_
                     : served_)[slot.kind == Kind::read ? FI_REMOTE_READ : FI_REMOTE_WRITE]++;
        for (const uint64_t event : {FI_REMOTE_WRITE, FI_REMOTE_READ}) {
            EVENTUALLY(b_.count(event) >= served_[event]);
            CHECK_LE(b_.count(event), served_[event] + in_doubt_[event]);
        }
    }

    void check_outcomes(bool in_doubt)
    {
        for (const Entry &entry : drain(a_.tx_cq)) {
            CHECK(entry.op_context != nullptr);
            Slot &slot = *static_cast<Slot *>(entry.op_context);
            CHECK(entry.err != 0 && !std::exchange(slot.failed, true));
            CHECK(slot.bad_key || (in_doubt && slot.kind <= Kind::read));
            failures_++;
        }
        CHECK_EQ(fi_cntr_readerr(done_), failures_);
        CHECK_EQ(fi_cntr_read(done_), accepted_ - failures_);
        CHECK_EQ(b_.count(FI_RECV), messages_);
        CHECK(long_sink_ == long_source_);
        for (const Slot &slot : slots_)
            CHECK(slot.bad_key ? slot.failed && slot.sink == 0
                               : slot.failed || slot.sink == slot.value);
        // What has failed on a broken connection can still be on its way.
        if (std::ranges::any_of(slots_, [](auto &slot) { return slot.failed && !slot.bad_key; }))
            for (Period period(1); period.step();) {
            }
    }

    static Config config()
    {
        return {.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .selective = true};
    }

    std::array<Slot, window> slots_{};
    Bytes long_source_ = Bytes(long_size);
    Bytes long_sink_ = Bytes(long_size);
    Node a_{config()};
    Node b_{config()};
    fi_addr_t to_ = a_.address_of(b_);
    fid_cntr *done_ = a_.add_counter(FI_SEND | FI_WRITE | FI_READ);
    void *here_ = fi_mr_desc(a_.open_mr(slots_.data(), sizeof slots_));
    fid_mr *there_ = b_.open_mr(slots_.data(), sizeof slots_);
    std::mt19937_64 dice_{1};
    uint64_t accepted_ = 0;
    uint64_t failures_ = 0;
    uint64_t messages_ = 0;
    uint64_t windows_ = 0;
    Counts served_;
    Counts in_doubt_;
};

} // namespace

TEST(soak, every_operation_has_one_outcome_and_the_right_data_and_memory_stays_flat)
{
    const char *setting = std::getenv("VCNTR_TEST_OPERATIONS");
    const uint64_t operations = setting != nullptr ? std::strtoull(setting, nullptr, 10) : 100000;
    check(operations >= 100000, "VCNTR_TEST_OPERATIONS is at least 100000");
    Soak soak;
    while (soak.accepted() < 50000)
        soak.run_window();
    const size_t warm = heap_in_use();
    while (soak.accepted() < operations)
        soak.run_window();
    CHECK(soak.failures() > operations / 2000);
    CHECK_LE(heap_in_use(), warm + 2 * MiB);
}
