// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/credit.hpp"

#include <utility>

namespace vcntr {

bool Account::lend(CreditPool &pool)
{
    // Whatever is untold, this leaves a sender that is not refused some credit.
    const auto runs_short = [&] { return waiting_ + kExtra > wire::kWindow + extra_; };
    const bool lends = runs_short() && pool.free >= kExtra;
    if (lends) {
        pool.free -= kExtra;
        extra_ += kExtra;
        released_ += kExtra;
    }
    const bool was_refused = std::exchange(refused_, runs_short() && pool.free < kExtra);
    return lends || (refused_ && !was_refused);
}

bool Account::repay(uint64_t cost, CreditPool &pool)
{
    const uint64_t repaid = std::min(extra_, cost);
    extra_ -= repaid;
    pool.free += repaid;
    pool.repaid += repaid;
    released_ += cost - repaid;
    return lend(pool) || released_ - told_ >= kRefund;
}

} // namespace vcntr
