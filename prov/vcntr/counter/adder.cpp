// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/adder.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/counter/counter.hpp"

namespace vcntr {

void Adder::add(Account &account, uint64_t amount)
{
    if (account.closed || (amount & account.hw->max()) == 0)
        return;
    account.owed += amount;
    list(account, static_cast<int64_t>(amount) < 0);
}

void Adder::write(Account &account, const FarWords::Contents &contents)
{
    if (!account.closed && contents != account.wanted)
        list(account, contents.value < std::exchange(account.wanted, contents).value);
}

void Adder::list(Account &account, bool lowers)
{
    if (!std::exchange(account.listed, true))
        owed_.push(account);
    ++adds_;
    last_round_ = finished_ + (round_.empty() ? 1 : 2);
    if (lowers)
        last_lowering_ = last_round_;
    start();
    if (owes())
        worker_.thread().rouse();
}

bool Adder::start() noexcept
{
    if (!owes() || !round_.empty() || pauses_ > 0)
        return false;
    try {
        for (Account *account = owed_.first(); account; account = account->after)
            round_.push_back({account, account->owed != 0 ? account->hw : nullptr, account->far,
                              account->wanted});
        worker_.chores().add(
            [this] {
                for (Item &item : round_) {
                    item.written = !item.far || item.far->write(item.contents);
                    item.made = item.hw && item.hw->make_add();
                }
            },
            [this] { finish(); });
    } catch (const std::exception &) {
        report_exception(FI_LOG_CNTR);
        round_.clear();
        return false;
    }
    while (Account *account = owed_.first()) {
        owed_.remove(*account);
        account->listed = false;
        account->in_round = true;
        if (account->owed != 0)
            account->hw->begin_add(std::exchange(account->owed, 0));
    }
    return true;
}

/// It leaves the next round to whoever comes, so that no thread is kept making the adds of others.
void Adder::finish()
{
    const Pause pause(*this);
    const std::vector<Item> round = std::exchange(round_, {});
    ++finished_;
    for (const Item &item : round) {
        if (item.hw)
            item.hw->end_add(item.made);
        if (!item.account)
            continue;
        item.account->in_round = false;
        if (!item.written && item.account->retries)
            list(*item.account, false);
    }
    if (owes())
        worker_.thread().rouse();
    for (const Item &item : round)
        if (item.account)
            item.account->counter->word_moved();
}

void Adder::await_round(uint64_t round)
{
    constexpr std::chrono::microseconds kPause{20};
    for (bool others_turn = false;;) {
        if (others_turn)
            std::this_thread::sleep_for(kPause);
        const util::Guard guard(worker_.lock());
        // The round is not made if its counters have been closed.
        if (has_finished(std::min(round, last_round_)))
            return;
        others_turn = !start();
    }
}

void Adder::remove(Account &account)
{
    if (!account.hw && !account.far)
        return;
    for (Item &item : round_)
        if (item.account == &account)
            item.account = nullptr;
    if (!std::exchange(account.listed, false))
        return;
    owed_.remove(account);
    if (owes())
        return;
    // There will be no further round.
    last_round_ = finished_ + (round_.empty() ? 0 : 1);
    last_lowering_ = std::min(last_lowering_, last_round_);
}

} // namespace vcntr
