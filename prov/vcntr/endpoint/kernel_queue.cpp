// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/kernel_queue.hpp"

#include "vcntr/base/log.hpp"

#include <cinttypes>

namespace vcntr {
namespace {

constexpr uint64_t kKernelFlags =
    FI_COMPLETION | FI_FENCE | FI_MORE | FI_INJECT | FI_REMOTE_CQ_DATA | FI_VCNTR_SIGNAL;

} // namespace

KernelQueue::KernelQueue(DomainCore &domain, PeerTable &peers, TxContext &tx,
                         const Options &options)
    : domain_(domain), peers_(peers), tx_(tx), options_(options)
{
    new (options_.memory) fi_vcntr_xpu_queue{};
    domain_.monitor.wake(*this);
}

/// It takes all that there is, so that none of a halted GPU's writes outlasts the halt.
bool KernelQueue::run() noexcept
{
    fi_vcntr_xpu_queue &queue = *options_.memory;
    const uint64_t first = taken_;
    try {
        for (; taken_ - first < FI_VCNTR_XPU_DEPTH; ++taken_) {
            fi_vcntr_xpu_command &command = queue.commands[taken_ % FI_VCNTR_XPU_DEPTH];
            if (std::atomic_ref(command.number).load(std::memory_order_acquire) != taken_ + 1 ||
                !post(fi_vcntr_xpu_command(command)))
                break;
        }
    } catch (const std::exception &) {
        report_exception(FI_LOG_EP_DATA);
    }
    if (taken_ == first)
        return true;
    std::atomic_ref(queue.taken).store(taken_, std::memory_order_release);
    last_work_ = util::Clock::now();
    domain_.worker.follow_up();
    domain_.worker.thread().hurry();
    domain_.monitor.wake(*this);
    return true;
}

/// Returns false if it has to be tried again.
bool KernelQueue::post(const fi_vcntr_xpu_command &command)
{
    const bool injects = command.flags & FI_INJECT;
    const iovec local{injects ? const_cast<uint64_t *>(&command.buf)
                              : reinterpret_cast<void *>(command.buf),
                      command.len};
    const fi_rma_iov remote{command.addr, command.len, command.key};
    void *descriptor = nullptr;
    Request request{.local = {&local, 1},
                    .descriptors = &descriptor,
                    .remote = {&remote, 1},
                    .context = reinterpret_cast<void *>(command.context),
                    .data = command.data,
                    .flags = (command.flags & kKernelFlags & ~FI_VCNTR_SIGNAL) |
                             options_.forced_flags | kOfKernel | FI_MORE,
                    .length = command.len,
                    .kind = OpKind::write,
                    .peer = peers_.at(command.dest_addr)};
    // To make room can make progress, and so halt the GPU counters.
    const bool has_room = !request.peer || tx_.queue.has_room(*request.peer);
    ssize_t result = check(command, request, descriptor);
    try {
        if (result == 0)
            result = has_room ? tx_.post(request) : -FI_EAGAIN;
    } catch (const Error &error) {
        result = -error.code().value;
    }
    if (result != 0 && result != -FI_EAGAIN)
        tx_.reject(request, static_cast<int>(-result));
    return result != -FI_EAGAIN;
}

/// Completes the request. Returns 0 or a negative code.
int KernelQueue::check(const fi_vcntr_xpu_command &command, Request &request, void *&descriptor)
{
    constexpr uint64_t kUseData = FI_REMOTE_CQ_DATA | FI_VCNTR_SIGNAL;
    // Its kernel may have been released by an error, and have gone on with unfinished data.
    if (domain_.monitor.gpu().halted())
        return -FI_ECANCELED;
    if ((command.flags & ~kKernelFlags) || (command.flags & kUseData) == kUseData)
        return refuse(FI_EBADFLAGS, "a kernel's write cannot have the flags 0x%" PRIx64,
                      command.flags);
    if (!request.peer)
        return refuse(FI_EINVAL, "a kernel writes to an address that av_lookup2 has not given, or "
                                 "that has been removed");
    if (const size_t limit = command.flags & FI_INJECT ? sizeof(command.buf) : options_.max_length;
        command.len > limit)
        return refuse(FI_EMSGSIZE, "a kernel's write has more than %zu bytes", limit);
    if (command.flags & FI_VCNTR_SIGNAL) {
        request.flags |= kSignals | FI_REMOTE_CQ_DATA;
        request.data = command.data % SignalTable::kMaxBound;
        request.tag = command.data / SignalTable::kMaxBound;
    }
    if (command.len == 0 || (command.flags & FI_INJECT))
        return 0;

    descriptor = reinterpret_cast<void *>(command.desc[0]);
    if (command.desc[1] > UINT32_MAX || !domain_.keys.is_open(descriptor, command.desc[1]))
        return refuse(FI_EINVAL, "a kernel's write has a descriptor that mr_get_xpu_desc has not "
                                 "given, or whose region has been closed");
    if (!request.region(0, kLocalRead))
        return refuse(FI_EACCES, "a kernel's write is outside the region of its descriptor");
    request.flags |= is_on_gpu(descriptor) ? FI_HMEM : 0;
    return 0;
}

} // namespace vcntr
