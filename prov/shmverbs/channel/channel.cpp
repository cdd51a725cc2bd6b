// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel/channel.hpp"

#include <array>
#include <cstring>

#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace shmverbs {
namespace {

/// Each segment starts at some multiple of this in its file. A poll reads the same words of every
/// segment, and at one common offset those would all compete for one set of the CPU's cache.
constexpr size_t kOffsetStep = Segment::kApart;

/// A message that passes a shared-memory file over a socket. The requester sends one with its LID
/// and the segment, and the responder replies with its WakeBitmap.
class FdMessage {
public:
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
    /// The size of the file that has arrived, or 0 if none has.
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
    msghdr message_{nullptr, 0, &data_, 1, control_.data(), control_.size(), 0};
};

} // namespace

Channel::Channel(Socket socket, Mapping<Segment> segment, Role role, uint16_t peer_lid)
    : segment_(std::move(segment)), peer_requests_(&segment_->of_responder),
      own_requests_(&segment_->of_requester), socket_(std::move(socket)), peer_lid_(peer_lid),
      peer_pid_(socket_.peer().pid)
{
    if (role == Role::responder)
        std::swap(own_requests_, peer_requests_);
    request_doorbell();
}

std::optional<Channel> Channel::open(Socket socket, uint16_t from, uint16_t to)
{
    const size_t offset = (from + to) * kOffsetStep % kMaxOffset;
    const util::Fd memory = create_memory(offset + sizeof(Segment));
    Channel channel(std::move(socket), map<Segment>(memory, offset), Role::requester, to);
    channel.segment().probe_address = reinterpret_cast<uintptr_t>(&channel.segment().probe_address);

    FdMessage greeting;
    greeting.lid = channel.requester_lid_ = from;
    if (!greeting.send(channel.fd(), memory))
        return std::nullopt;
    return channel;
}

std::optional<Channel> Channel::accept(Socket &socket, const util::Fd &wake_bitmap)
{
    FdMessage greeting;
    const ssize_t size = greeting.receive(socket.get(), MSG_PEEK);
    if (greeting.lacked_descriptor())
        throw std::system_error(EMFILE, std::generic_category());
    const size_t offset = greeting.memory_size() - sizeof(Segment);
    if (size != sizeof(greeting.lid) || offset >= kMaxOffset || offset % kOffsetStep != 0)
        return std::nullopt;
    Mapping<Segment> segment = map<Segment>(greeting.memory, offset);
    recv(socket.get(), &greeting.lid, sizeof(greeting.lid), 0);
    // If this fails, the responder merely never parks the ring.
    FdMessage().send(socket.get(), wake_bitmap);
    return Channel(std::move(socket), std::move(segment), Role::responder, greeting.lid);
}

void Channel::use_wake_bitmap(Mapping<WakeBitmap> bitmap)
{
    wake_bitmap_ = std::move(bitmap);
    segment_->has_wake_bitmap = true;
}

[[gnu::noinline]] void Channel::serve_wake_requests(uint64_t &doorbells)
{
    const uint8_t requests = peer_requests_->exchange(0);
    const bool asleep = (requests & kWakeBit) && wake_bitmap_ && wake_bitmap_->set(requester_lid_);
    if (!asleep && !(requests & kDoorbell))
        return;
    const char bell = 0;
    send(fd(), &bell, sizeof(bell), MSG_NOSIGNAL);
    ++doorbells;
}

bool Channel::copy(CmaCopy &copy, bool to_peer, std::span<const iovec> local, uint64_t address,
                   size_t length) const
{
    copy.remote.iov_base = reinterpret_cast<void *>(address);
    std::atomic_ref(copy.remote.iov_len).store(length);
    const auto call = to_peer ? process_vm_writev : process_vm_readv;
    const ssize_t copied =
        copy.revoked ? 0 : call(peer_pid_, local.data(), local.size(), &copy.remote, 1, 0);
    if (copied >= 0)
        errno = EFAULT; // the error to report for a partial copy
    return copied == static_cast<ssize_t>(length);
}

bool Channel::can_copy() const
{
    uint64_t word = 0;
    const iovec local{&word, sizeof(word)};
    CmaCopy probe{CmaCopy::copying};
    return copy(probe, false, {&local, 1}, segment_->probe_address, sizeof(word)) &&
           word == segment_->probe_address;
}

bool Channel::is_copying(CmaCopy &copy) const
{
    if (copy.state != CmaCopy::copying || socket_.has_hung_up() || socket_.peer_has_ended())
        return false;
    if (!socket_.peer_is_stopped())
        return true;
    // A thread stops only outside the copy. If it is stopped after this, it can copy nothing more.
    copy.revoked = true;
    std::atomic_ref(copy.remote.iov_len).store(0);
    return !socket_.peer_is_stopped();
}

void Channel::await_copy(CmaCopy &copy) const
{
    while (is_copying(copy))
        sched_yield();
}

bool Channel::withdraw(const std::function<bool(const CmaDescriptor &)> &which, Wait wait) const
{
    bool withdrawn = true;
    for (uint64_t position = served; position < descriptors_end;) {
        Record &record = *segment_->requests.at(position);
        position = record.end(position);
        if (record.is_short_write() || !(static_cast<Packet &>(record).flags() & kCma))
            continue;
        CmaDescriptor &descriptor = CmaDescriptor::of(static_cast<Packet &>(record));
        if (!which(descriptor))
            continue;
        descriptor.by_responder.claim(CmaCopy::closed);
        if (wait == Wait::yes)
            await_copy(descriptor.by_responder);
        withdrawn &= !is_copying(descriptor.by_responder);
    }
    return withdrawn;
}

SocketInput read_doorbells(int socket)
{
    std::array<char, 64> bells{};
    FdMessage answer;
    const ssize_t count = answer.receive(socket, 0, bells);
    SocketInput input{count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR), nullptr};
    try {
        if (answer.memory_size() == sizeof(WakeBitmap))
            input.wake_bitmap = map<WakeBitmap>(answer.memory);
    } catch (const std::system_error &) {
        // Without the bitmap, the responder merely never parks the ring.
    }
    return input;
}

} // namespace shmverbs
