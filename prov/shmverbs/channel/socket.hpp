// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How contexts are named on this host, the sockets between them, and what those tell of a peer.
#pragma once

#include "util/fd.hpp"

#include <cstdint>

#include <sys/socket.h>
#include <sys/un.h>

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

/// The subnet prefix, which two contexts share if and only if they can reach each other.
uint64_t subnet_prefix();

/// An abstract address, which is shared by this user's processes.
struct SocketAddress {
    /// That at which the context with a LID listens.
    explicit SocketAddress(uint16_t lid) : SocketAddress("", lid) {}
    SocketAddress(const char *kind, uint64_t number);
    const sockaddr *get() const { return reinterpret_cast<const sockaddr *>(&address); }

    sockaddr_un address{AF_UNIX, {}};
    socklen_t size;
};

/// Takes the address for as long as the descriptor is open. That is empty if another has it.
util::Fd try_claim(const SocketAddress &address);
bool is_claimed(const SocketAddress &address);

/// A non-blocking stream socket.
///
/// A forked child has a copy of every descriptor, so close() alone may tell the other end nothing.
/// The destructor therefore shuts the socket down. If the process is killed first, the other end
/// has to ask the kernel about that process.
class Socket {
public:
    Socket() = default;
    explicit Socket(int fd) : fd_(fd), owner_(getpid()) {}
    Socket(Socket &&) noexcept = default;
    Socket &operator=(Socket &&other) noexcept
    {
        std::swap(fd_, other.fd_);
        std::swap(owner_, other.owner_);
        return *this;
    }
    ~Socket() { shut_down(); }

    /// Throws if out of descriptors.
    static Socket open();

    int get() const { return fd_.get(); }
    explicit operator bool() const { return static_cast<bool>(fd_); }

    /// Makes both ends hang up. In a forked child it does nothing, and returns false.
    bool shut_down() const;
    bool has_hung_up() const;

    /// The process that listened or connected at the other end.
    ucred peer() const;
    /// A descriptor that is readable once that process has ended. Empty if none can be opened.
    util::Fd open_peer_pidfd() const;
    /// True only if it is certain that the peer's process has ended.
    bool peer_has_ended() const;
    /// True only if each of its threads has been stopped, by a signal or a debugger, or has ended.
    bool peer_is_stopped() const;

private:
    util::Fd fd_;
    pid_t owner_ = 0;
};

} // namespace shmverbs
