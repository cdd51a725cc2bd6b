// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How a context is named on this host.
#pragma once

#include "shmverbs/channel/socket.hpp"

namespace shmverbs {

struct LidRange {
    bool contains(uint64_t lid) const { return lid - first < count; }

    uint16_t first;
    uint16_t count;
};

inline constexpr LidRange kUnicastLids{1, 0xbfff};
/// EFA has no LIDs. An SRD context takes one that no RC context can have, and shows it only in its
/// GID.
inline constexpr LidRange kSrdLids{0xc000, 0x3fff};

/// Holds a LID, by listening on the abstract socket that is named after it.
class Listener {
public:
    /// Claims a free LID, chosen at random so that a closed context's is seldom reused soon.
    explicit Listener(LidRange lids);

    uint16_t lid() const { return lid_; }
    int fd() const { return socket_.get(); }

    /// The next connection, if there is one and it is this user's. Throws if out of descriptors.
    Socket accept();
    /// Refuses waiting and future connections, even if a forked child shares the socket.
    void shut_down();

private:
    Socket socket_;
    uint16_t lid_ = 0;
};

/// The subnet prefix, which two contexts share if and only if they can reach each other.
uint64_t subnet_prefix();

} // namespace shmverbs
