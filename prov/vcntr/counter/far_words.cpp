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

/// A stream must be released even if the port is down. What the host has enqueued on a GPU sees all
/// that had arrived by then, and so needs no flush.
void FarWords::store_value(uint64_t value)
try {
    if (gpu_.flush && value > written_.value)
        loopback_.flush(*gpu_.flush);
    store(value_, value);
} catch (const Error &) {
    if (!gpu_.store)
        throw;
    report_exception(FI_LOG_CNTR);
    gpu_.store(value);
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
