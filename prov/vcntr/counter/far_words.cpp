// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/far_words.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

FarWords::FarWords(Loopback &loopback, CounterWord value, CounterWord errors, Gpu gpu)
    : loopback_(loopback), value_(std::move(value)), errors_(std::move(errors)),
      gpu_(std::move(gpu))
{
    store_value(0);
    if (errors_)
        store(errors_, 0);
}

void FarWords::store(const CounterWord &word, uint64_t contents)
{
    if (word.is_far())
        loopback_.write(word.far(), contents);
    else
        word.store(contents);
}

void FarWords::store_by_device(uint64_t value)
{
    if (gpu_.flush && value != 0 && value != FI_VCNTR_GPU_FAILED)
        loopback_.flush(*gpu_.flush);
    store(value_, value);
}

/// A stream must be released even if the port is down. What the host has enqueued on a GPU sees all
/// that had arrived by then, and so needs no flush. That store can get stuck behind the very stream
/// that waits, so the device goes on trying.
void FarWords::store_value(uint64_t value)
{
    if (!gpu_.store || (!gpu_.flush && !value_.is_far()))
        return store_by_device(value);
    bool stored = false;
    const auto try_device = [&] {
        try {
            if (stored || loopback_.is_down())
                return;
            store_by_device(value);
            stored = true;
        } catch (const Error &) {
            report_exception(FI_LOG_CNTR);
        }
    };
    try_device();
    if (!stored)
        gpu_.store(value, try_device);
}

bool FarWords::write(const Contents &contents) noexcept
try {
    if (contents.errors != written_.errors)
        store(errors_, contents.errors);
    if (contents.value != written_.value)
        store_value(contents.value);
    written_ = contents;
    return true;
} catch (const std::exception &) {
    constexpr std::chrono::milliseconds kBeforeNextTry{100};
    report_exception(FI_LOG_CNTR);
    std::this_thread::sleep_for(kBeforeNextTry);
    return false;
}

} // namespace vcntr
