// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/credit.hpp"

#include <utility>

namespace vcntr {

bool Account::lend(CreditPool &pool)
{
    // Whatever is untold, this leaves a sender that is not refused some credit.
    const auto runs_short = [&] { return waiting_ + kLoan > wire::kWindow + loan_; };
    const bool lends = runs_short() && pool.free >= kLoan;
    if (lends) {
        pool.free -= kLoan;
        loan_ += kLoan;
        released_ += kLoan;
    }
    const bool was_refused = std::exchange(refused_, runs_short() && pool.free < kLoan);
    return lends || (refused_ && !was_refused);
}

bool Account::repay(uint64_t cost, CreditPool &pool)
{
    const uint64_t repaid = std::min(loan_, cost);
    loan_ -= repaid;
    pool.free += repaid;
    pool.repaid += repaid;
    released_ += cost - repaid;
    return lend(pool) || released_ - told_ >= kRefund;
}

} // namespace vcntr
