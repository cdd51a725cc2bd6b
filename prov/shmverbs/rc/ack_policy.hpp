// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

namespace shmverbs::rc {

/// Decides which polls look for acknowledgements. Each look costs the responder a cache miss at its
/// next acknowledgement, so requests that nobody is likely to wait for are looked at seldom.
class AckPolicy {
public:
    /// Requests have been posted.
    void posted(bool awaited)
    {
        if (awaited || countdown_ == 0)
            looked(awaited, true);
    }
    /// A poll has looked, and these describe the requests that are left.
    void looked(bool awaited, bool outstanding)
    {
        countdown_ = awaited ? 1 : outstanding ? kLazyInterval : 0;
    }
    /// Counts a poll, and returns whether it is to look.
    bool due() { return countdown_ != 0 && (countdown_ == 1 || --countdown_ == 1); }

private:
    static constexpr unsigned kLazyInterval = 512;

    unsigned countdown_ = 0; ///< 0 while nothing is outstanding
};

} // namespace shmverbs::rc
