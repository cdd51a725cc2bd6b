// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/totals.hpp"

#include <algorithm>

namespace vcntr::gpu {

bool Totals::is_pending(size_t index) const
{
    return __atomic_load_n(&words_[index], __ATOMIC_ACQUIRE) != promised_[index];
}

bool Totals::pending()
{
    const std::lock_guard lock(mutex_);
    for (size_t index = 0; index < words_.size(); ++index)
        if (is_pending(index))
            return true;
    return false;
}

std::optional<size_t> Totals::promise(CUstream stream, uint64_t amount)
{
    const Owner owner{stream, current_context(), std::this_thread::get_id()};
    const std::lock_guard lock(mutex_);
    size_t index = std::ranges::find(owners_, owner) - owners_.begin();
    if (index == owners_.size())
        for (index = 0; index < owners_.size() && is_pending(index);)
            ++index;
    if (index == owners_.size())
        return std::nullopt;
    owners_[index] = owner;
    __atomic_add_fetch(&promised_[index], amount, __ATOMIC_RELEASE);
    return index;
}

bool Totals::raise_after(CUstream stream, uint64_t amount, const std::function<void()> &first)
{
    const std::optional<size_t> index = promise(stream, amount);
    if (!index)
        return false;
    // With no lock: a call blocks while the stream is full, and another thread may have the add
    // that frees it. Only the owner's thread changes a promise that is pending.
    try {
        first();
        check(driver().cuStreamWriteValue64(stream, address_ + *index * sizeof(uint64_t),
                                            promised_[*index], 0),
              "have the stream write");
    } catch (...) {
        const std::lock_guard lock(mutex_);
        __atomic_sub_fetch(&promised_[*index], amount, __ATOMIC_RELEASE);
        throw;
    }
    return true;
}

} // namespace vcntr::gpu
