// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel.hpp"

#include <array>
#include <cstring>
#include <memory>
#include <random>
#include <string_view>

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace shmverbs {
namespace {

using util::checked;

/// A segment starts a little way into its file, at one of these steps. A poll reads the same part
/// of each, and at one offset those would all compete for one set of the cache.
constexpr size_t kLeadStep = Segment::kApart;

/// The first message each way on a socket, which comes with shared memory: the requester's LID and
/// the segment, or nothing of meaning and the board.
class Letter {
public:
    Letter()
    {
        message_.msg_iov = &data_;
        message_.msg_iovlen = 1;
        message_.msg_control = control_.data();
        message_.msg_controllen = control_.size();
    }

    bool send(int socket, const util::Fd &enclosed)
    {
        cmsghdr *rights = CMSG_FIRSTHDR(&message_);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        const int descriptor = enclosed.get();
        std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(descriptor));
        return sendmsg(socket, &message_, MSG_NOSIGNAL) == sizeof(lid);
    }

    /// Returns what recvmsg() does. The bytes go to `lid`, unless it is given a place for them.
    ssize_t receive(int socket, int flags, std::span<char> place = {})
    {
        if (!place.empty())
            data_ = {place.data(), place.size()};
        const ssize_t count = recvmsg(socket, &message_, flags | MSG_CMSG_CLOEXEC);
        const cmsghdr *rights = count > 0 ? CMSG_FIRSTHDR(&message_) : nullptr;
        if (rights && rights->cmsg_type == SCM_RIGHTS &&
            rights->cmsg_len == CMSG_LEN(sizeof(int))) {
            int descriptor = -1;
            std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
            memory = util::Fd(descriptor);
        }
        return count;
    }
    bool lacked_descriptor() const { return !memory && (message_.msg_flags & MSG_CTRUNC); }
    /// 0 if none has come.
    size_t memory_size() const
    {
        struct stat file {};
        return memory && fstat(memory.get(), &file) == 0 ? file.st_size : 0;
    }

    uint16_t lid = 0;
    util::Fd memory;

private:
    iovec data_{&lid, sizeof(lid)};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
    msghdr message_{};
};

} // namespace

Listener::Listener(Numbers lids) : socket_(Socket::open())
{
    // It takes 5 KiB, which is too much for the stack.
    const unsigned start = (*std::make_unique<std::random_device>())() % lids.count;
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

Listener::~Listener()
{
    // A forked child would keep the callers in the backlog waiting.
    if (socket_.shut_down())
        while (Socket(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC)))
            continue;
}

Socket Listener::accept()
{
    const int accepted = accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    require(accepted >= 0 || errno == EAGAIN || errno == ECONNABORTED, errno);
    Socket caller(accepted);
    return caller && caller.peer().uid == geteuid() ? std::move(caller) : Socket();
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

Channel::Channel(Socket socket, Mapping<Segment> segment, Role role, uint16_t peer_lid)
    : segment_(std::move(segment)), peer_wishes_(&segment_->of_responder),
      own_wishes_(&segment_->of_requester), socket_(std::move(socket)), peer_lid_(peer_lid),
      peer_pid_(socket_.peer().pid)
{
    if (role == Role::responder)
        std::swap(own_wishes_, peer_wishes_);
    fall_asleep();
}

std::optional<Channel> Channel::open(Socket socket, uint16_t from, uint16_t to)
{
    const size_t lead = (from + to) * kLeadStep % kLeadLimit;
    const util::Fd memory = create_memory(lead + sizeof(Segment));
    Channel channel(std::move(socket), map<Segment>(memory, lead), Role::requester, to);
    channel.segment().probe_address = reinterpret_cast<uintptr_t>(&channel.segment().probe_address);

    Letter greeting;
    greeting.lid = channel.requester_lid_ = from;
    if (!greeting.send(channel.fd(), memory))
        return std::nullopt;
    return channel;
}

std::optional<Channel> Channel::adopt(Socket &socket, const util::Fd &board)
{
    Letter greeting;
    const ssize_t size = greeting.receive(socket.get(), MSG_PEEK);
    require(!greeting.lacked_descriptor(), EMFILE);
    const size_t lead = greeting.memory_size() - sizeof(Segment);
    if (size != sizeof(greeting.lid) || lead >= kLeadLimit || lead % kLeadStep != 0)
        return std::nullopt;
    Mapping<Segment> segment = map<Segment>(greeting.memory, lead);
    recv(socket.get(), &greeting.lid, sizeof(greeting.lid), 0);
    // Without it, the requester's ring is just never parked.
    Letter().send(socket.get(), board);
    return Channel(std::move(socket), std::move(segment), Role::responder, greeting.lid);
}

void Channel::use_board(Mapping<Board> board)
{
    board_ = std::move(board);
    segment_->can_call = true;
}

[[gnu::noinline]] void Channel::ring(uint64_t &rung)
{
    const uint8_t wishes = peer_wishes_->exchange(0);
    const bool asleep = (wishes & kCall) && board_ && board_->call(requester_lid_);
    if (!asleep && !(wishes & kRing))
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

bool Channel::is_copying(const std::atomic<Offer::State> &state) const
{
    return state.load() == Offer::copying && !socket_.has_hung_up() && !socket_.peer_has_ended();
}

void Channel::await_copy(const std::atomic<Offer::State> &state) const
{
    while (is_copying(state))
        sched_yield();
}

bool Channel::withdraw(Offer &offer, Wait wait) const
{
    Offer::State state = Offer::open;
    offer.state.compare_exchange_strong(state, Offer::closed);
    if (wait == Wait::no)
        return !is_copying(offer.state);
    await_copy(offer.state);
    return true;
}

News take_doorbells(int socket)
{
    std::array<char, 64> bells{};
    Letter answer;
    const ssize_t count = answer.receive(socket, 0, bells);
    News news{count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR), nullptr};
    try {
        if (answer.memory_size() == sizeof(Board))
            news.board = map<Board>(answer.memory);
    } catch (const std::system_error &) {
        // The responder goes on polling this ring.
    }
    return news;
}

} // namespace shmverbs
