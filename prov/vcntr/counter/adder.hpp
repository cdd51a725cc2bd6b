// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/list.hpp"
#include "vcntr/core/worker.hpp"
#include "vcntr/counter/far_words.hpp"
#include "vcntr/counter/hw_counter.hpp"

#include <vector>

namespace vcntr {

class Counter;

/// Makes a domain's adds to the words that its device counts in, and its writes to FarWords.
///
/// On a real device an add is a system call that can sleep, so it is made with no lock held, and
/// the word follows the counter's value. Adds are made in *rounds*, one round at a time, because
/// EFA refuses an add that overlaps another. What comes up meanwhile is summed for the next.
class Adder {
public:
    /// A counter's part in it.
    struct Account : util::List<Account>::Links {
        Counter *counter;
        std::shared_ptr<HwCounter> hw; ///< null if the counter is not in memory
        std::shared_ptr<FarWords> far; ///< it can be null too
        uint64_t owed = 0;
        FarWords::Contents wanted{};
        bool listed = false;
        bool in_round = false;
        bool retries = true; ///< a write that has failed
        bool closed = false; ///< its word is not moved any more
    };

    /// No round starts while there is one of these. It needs no lock.
    class Pause {
    public:
        explicit Pause(Adder &adder) : adder_(adder) { ++adder_.pauses_; }
        Pause(const Pause &) = delete;
        Pause &operator=(const Pause &) = delete;
        ~Pause() { --adder_.pauses_; }

    private:
        Adder &adder_;
    };

    explicit Adder(Worker &worker) : worker_(worker) {}

    /// The amount can be negative, as a two's complement.
    void add(Account &account, uint64_t amount);
    /// Has its far words get those contents.
    void write(Account &account, const FarWords::Contents &contents);
    /// Starts the next round, if there is one and it can. Returns whether it has.
    bool start() noexcept;
    void remove(Account &account);

    bool owes() const { return owed_.first(); }
    /// The round that has all adds so far.
    uint64_t last_round() const { return last_round_; }
    /// The last that takes a word down. Until it is finished, a wait for that word could end early.
    uint64_t last_lowering() const { return last_lowering_; }
    bool has_finished(uint64_t round) const { return finished_ >= round; }
    /// Waits until that round has finished. It takes the lock itself.
    void await_round(uint64_t round);
    /// Changes with each add.
    uint64_t adds() const { return adds_; }

private:
    struct Item {
        Account *account;              ///< null once it is gone
        std::shared_ptr<HwCounter> hw; ///< null if there is nothing to add
        std::shared_ptr<FarWords> far;
        FarWords::Contents contents;
        bool made = false;
        bool written = true;
    };

    void list(Account &account, bool lowers);
    void finish();

    Worker &worker_;
    util::List<Account> owed_;
    std::vector<Item> round_; ///< the one under way
    uint64_t finished_ = 0;
    uint64_t last_round_ = 0;
    uint64_t last_lowering_ = 0;
    uint64_t adds_ = 0;
    std::atomic<unsigned> pauses_ = 0;
};

} // namespace vcntr
