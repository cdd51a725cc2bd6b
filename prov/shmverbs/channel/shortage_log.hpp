// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <array>
#include <atomic>
#include <cstdio>
#include <exception>

namespace shmverbs {

/// Says on stderr that a channel could not be made, once until one has been made again.
class ShortageLog {
public:
    void failed(const char *action, const std::exception &error)
    {
        if (reported_.exchange(true))
            return;
        // fprintf() would put a buffer of 8 KiB on the caller's stack.
        std::array<char, 160> line{};
        std::snprintf(line.data(), line.size(), "shmverbs: cannot %s a peer: %.100s\n", action,
                      error.what());
        (void)std::fputs(line.data(), stderr);
    }
    void succeeded() { reported_ = false; }

private:
    std::atomic<bool> reported_ = false;
};

} // namespace shmverbs
