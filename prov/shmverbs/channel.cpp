// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel.hpp"

#include "shmverbs/limits.hpp"

#include <array>
#include <cstdio>
#include <cstring>
#include <random>
#include <string_view>

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

namespace shmverbs {
namespace {

using util::checked;

/// Part of every name, so that builds with different segments never meet.
constexpr int kSegmentVersion = 3;

/// A segment starts a little way into its file, at one of these steps. A poll reads the same part
/// of each, and at one offset those would all compete for one set of the cache.
constexpr size_t kLeadStep = Segment::kApart;
constexpr size_t kLeadLimit = 4096;

struct Name {
    explicit Name(uint16_t lid)
    {
        const int length = std::snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                                         "shmverbs%d/%u/%u", kSegmentVersion, geteuid(), lid);
        size = offsetof(sockaddr_un, sun_path) + 1 + length;
    }
    const sockaddr *get() const { return reinterpret_cast<const sockaddr *>(&address); }

    sockaddr_un address{AF_UNIX, {}};
    socklen_t size;
};

/// The first message on a socket: the requester's LID, and the segment's descriptor.
struct Greeting {
    Greeting()
    {
        message.msg_iov = &data;
        message.msg_iovlen = 1;
        message.msg_control = control.data();
        message.msg_controllen = control.size();
    }

    uint16_t lid = 0;
    iovec data{&lid, sizeof(lid)};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{};
};

util::Fd open_socket()
{
    return util::Fd(
        checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
}

ucred peer_of(const util::Fd &socket)
{
    ucred peer{};
    socklen_t size = sizeof(peer);
    checked(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "getsockopt");
    return peer;
}

} // namespace

Listener::Listener(Numbers lids) : socket_(open_socket())
{
    std::random_device random;
    const unsigned start = random() % lids.count;
    for (unsigned tried = 0; tried < lids.count; ++tried) {
        lid_ = lids.first + (start + tried) % lids.count;
        const Name name(lid_);
        if (bind(fd(), name.get(), name.size) == 0) {
            checked(listen(fd(), SOMAXCONN), "listen");
            return;
        }
        require(errno == EADDRINUSE, errno);
    }
    require(false, EADDRINUSE);
}

util::Fd Listener::accept()
{
    util::Fd caller(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    require(caller || errno == EAGAIN || errno == ECONNABORTED, errno);
    return caller && peer_of(caller).uid == geteuid() ? std::move(caller) : util::Fd();
}

uint64_t subnet_prefix()
{
    // Abstract sockets reach as far as one network namespace of one running kernel.
    std::array<char, 64> boot{};
    if (const util::Fd file(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
        read(file.get(), boot.data(), boot.size() - 1) <= 0)
        gethostname(boot.data(), boot.size() - 1);
    struct stat network {};
    stat("/proc/thread-self/ns/net", &network);

    const std::string identity =
        std::string(boot.data()) + std::to_string(network.st_ino) + '/' + std::to_string(geteuid());
    uint64_t hash = 0xcbf29ce484222325; // FNV-1a: std::hash may differ between builds
    for (const unsigned char letter : identity)
        hash = (hash ^ letter) * 0x100000001b3;
    return hash;
}

Channel::Channel(util::Fd socket, const util::Fd &memory, size_t lead, Role role, uint16_t peer_lid)
    : socket_(std::move(socket)), peer_lid_(peer_lid), peer_pid_(peer_of(socket_).pid)
{
    const size_t size = lead + sizeof(Segment);
    void *mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
    require(mapping != MAP_FAILED, errno);
    segment_.reset(reinterpret_cast<Segment *>(static_cast<std::byte *>(mapping) + lead));
    madvise(mapping, size, MADV_DONTFORK);

    self_asleep_ = &segment_->requester_asleep;
    peer_asleep_ = &segment_->responder_asleep;
    if (role == Role::responder)
        std::swap(self_asleep_, peer_asleep_);
    fall_asleep();
}

void Channel::Unmap::operator()(Segment *segment) const
{
    const size_t lead = reinterpret_cast<uintptr_t>(segment) % kLeadLimit;
    munmap(reinterpret_cast<std::byte *>(segment) - lead, lead + sizeof(Segment));
}

std::optional<Channel> Channel::connect(uint16_t from, uint16_t to)
{
    util::Fd socket = open_socket();
    const Name name(to);
    if (::connect(socket.get(), name.get(), name.size) != 0 || peer_of(socket).uid != geteuid())
        return std::nullopt;

    const util::Fd memory(checked(memfd_create("shmverbs", MFD_CLOEXEC), "memfd_create"));
    const size_t lead = (from + to) * kLeadStep % kLeadLimit;
    checked(ftruncate(memory.get(), static_cast<off_t>(lead + sizeof(Segment))), "ftruncate");
    Channel channel(std::move(socket), memory, lead, Role::requester, to);
    channel.segment().probe_address = reinterpret_cast<uintptr_t>(&channel.segment().probe_address);

    Greeting greeting;
    greeting.lid = from;
    cmsghdr *rights = CMSG_FIRSTHDR(&greeting.message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    const int descriptor = memory.get();
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(descriptor));
    if (sendmsg(channel.fd(), &greeting.message, MSG_NOSIGNAL) != sizeof(greeting.lid))
        return std::nullopt;
    return channel;
}

std::optional<Channel> Channel::adopt(util::Fd socket)
{
    Greeting greeting;
    const ssize_t size = recvmsg(socket.get(), &greeting.message, MSG_CMSG_CLOEXEC);
    const cmsghdr *rights = size > 0 ? CMSG_FIRSTHDR(&greeting.message) : nullptr;
    require(rights || !(greeting.message.msg_flags & MSG_CTRUNC), EMFILE);
    if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int)))
        return std::nullopt;
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
    const util::Fd memory(descriptor);

    struct stat file {};
    if (size != sizeof(greeting.lid) || fstat(descriptor, &file) != 0)
        return std::nullopt;
    const size_t lead = file.st_size - sizeof(Segment);
    if (lead >= kLeadLimit || lead % kLeadStep != 0)
        return std::nullopt;
    return Channel(std::move(socket), memory, lead, Role::responder, greeting.lid);
}

[[gnu::noinline]] void Channel::ring(uint64_t &rung)
{
    if (!peer_asleep_->exchange(false))
        return;
    const char bell = 0;
    send(fd(), &bell, sizeof(bell), MSG_NOSIGNAL);
    ++rung;
}

bool Channel::copy(bool to_peer, std::span<const iovec> local, uint64_t address,
                   size_t length) const
{
    const iovec remote{reinterpret_cast<void *>(address), length};
    const auto call = to_peer ? process_vm_writev : process_vm_readv;
    const ssize_t copied = call(peer_pid_, local.data(), local.size(), &remote, 1, 0);
    if (copied >= 0)
        errno = EFAULT; // if it has stopped short
    return copied == static_cast<ssize_t>(length);
}

bool Channel::can_copy() const
{
    uint64_t word = 0;
    const iovec local{&word, sizeof(word)};
    return copy(false, {&local, 1}, segment_->probe_address, sizeof(word)) &&
           word == segment_->probe_address;
}

void Channel::await_copy(const std::atomic<Offer::State> &state) const
{
    pollfd hang_up{fd(), 0, 0};
    while (state.load() == Offer::copying && poll(&hang_up, 1, 0) != 1)
        sched_yield();
}

void Channel::withdraw(Offer &offer) const
{
    Offer::State state = Offer::open;
    offer.state.compare_exchange_strong(state, Offer::closed);
    await_copy(offer.state);
}

bool take_doorbells(int socket)
{
    std::array<char, 64> bells{};
    const ssize_t count = recv(socket, bells.data(), bells.size(), 0);
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

} // namespace shmverbs
