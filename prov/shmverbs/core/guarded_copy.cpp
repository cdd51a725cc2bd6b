// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/guarded_copy.hpp"

#include "shmverbs/core/store.hpp"
#include "util/copy.hpp"
#include "util/fd.hpp"

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <csignal>

#include <fcntl.h>
#include <sys/mman.h>
#if defined(__x86_64__)
#include <fpu_control.h>
#endif

namespace shmverbs {
namespace {

/// The copy that a thread is making.
struct Attempt {
    uintptr_t memory;
    size_t size;
    uintptr_t fault;
    sigjmp_buf way_out;
};
[[gnu::tls_model("initial-exec")]] thread_local Attempt *attempt = nullptr;

struct sigaction replaced_segv;
struct sigaction replaced_bus;

/// Puts back what the kernel has changed for the handler, as a return from that would.
void restore(const ucontext_t &context)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(context.uc_mcontext.fpregs->mxcsr);
    _FPU_SETCW(context.uc_mcontext.fpregs->cwd);
#endif
    pthread_sigmask(SIG_SETMASK, &context.uc_sigmask, nullptr);
}

void pass_on(int number, siginfo_t *info, void *context)
{
    const struct sigaction &replaced = number == SIGSEGV ? replaced_segv : replaced_bus;
    const bool is_fault = info->si_code > 0;
    if (replaced.sa_handler == SIG_IGN && !is_fault)
        return;
    if (replaced.sa_handler == SIG_DFL || replaced.sa_handler == SIG_IGN) {
        // A fault comes again by itself, and so the core dump shows where it was.
        (void)signal(number, SIG_DFL);
        if (!is_fault || info->si_code == SI_KERNEL)
            (void)raise(number);
        return;
    }
    if (replaced.sa_flags & SA_RESETHAND)
        (void)signal(number, SIG_DFL);
    if (replaced.sa_flags & SA_SIGINFO)
        replaced.sa_sigaction(number, info, context);
    else
        replaced.sa_handler(number);
}

void on_fault(int number, siginfo_t *info, void *context)
{
    const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
    if (!attempt || info->si_code <= 0 || address - attempt->memory >= attempt->size)
        return pass_on(number, info, context);
    attempt->fault = address;
    restore(*static_cast<ucontext_t *>(context));
    siglongjmp(attempt->way_out, 1);
}

void install(int number, struct sigaction &replaced)
{
    sigaction(number, nullptr, &replaced);
    struct sigaction own = replaced;
    own.sa_sigaction = on_fault;
    // Go requires SA_ONSTACK of every handler, and another's own stack may be too small for it.
    own.sa_flags = SA_SIGINFO | (replaced.sa_handler == SIG_DFL
                                     ? SA_ONSTACK
                                     : replaced.sa_flags & (SA_NODEFER | SA_RESTART | SA_ONSTACK));
    sigaction(number, &own, nullptr);
}

/// Returns 0, or the address at which the copy has faulted.
template <void (*Copy)(std::byte *, const std::byte *, size_t)>
uintptr_t try_copy(const std::byte *memory, std::byte *to, const std::byte *from, size_t size)
{
    Attempt own; // NOLINT(cppcoreguidelines-pro-type-member-init): to clear it would be slow
    own.memory = reinterpret_cast<uintptr_t>(memory);
    own.size = size;
    if (sigsetjmp(own.way_out, 0) != 0)
        return std::exchange(attempt, nullptr)->fault;
    attempt = &own;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    Copy(to, from, size);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    attempt = nullptr;
    return 0;
}

void load(std::byte *to, const std::byte *from, size_t size)
{
    util::copy(to, from, size);
}

enum class Way { load, store };

bool try_part(Way way, std::byte *memory, std::byte *buffer, size_t size)
{
    return (way == Way::load ? try_copy<load>(memory, buffer, memory, size)
                             : try_copy<store>(memory, memory, buffer, size)) == 0;
}

/// A page of a shared mapping can be mapped once more, with another protection. The kernel reaches
/// a private one as it would for a debugger.
bool force_part(Way way, std::byte *memory, std::byte *buffer, size_t size)
{
    const size_t page = getpagesize();
    const size_t offset = reinterpret_cast<uintptr_t>(memory) % page;
    if (void *alias = mremap(memory - offset, 0, page, MREMAP_MAYMOVE); alias != MAP_FAILED) {
        const bool copied = mprotect(alias, page, way == Way::load ? PROT_READ : PROT_WRITE) == 0 &&
                            try_part(way, static_cast<std::byte *>(alias) + offset, buffer, size);
        munmap(alias, page);
        return copied;
    }
    const util::Fd file(open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC));
    const auto place = reinterpret_cast<off_t>(memory);
    return (way == Way::load
                ? pread(file.get(), buffer, size, place)
                : pwrite(file.get(), buffer, size, place)) == static_cast<ssize_t>(size);
}

[[gnu::cold]] bool copy_by_pages(Way way, const std::byte *memory, const std::byte *buffer,
                                 size_t size)
{
    const size_t page = getpagesize();
    for (size_t done = 0, part = 0; done < size; done += part) {
        auto *next = const_cast<std::byte *>(memory + done);
        auto *other = const_cast<std::byte *>(buffer + done);
        part = std::min(size - done, page - reinterpret_cast<uintptr_t>(next) % page);
        if (!try_part(way, next, other, part) && !force_part(way, next, other, part))
            return false;
    }
    return true;
}

} // namespace

void guard_copies()
{
    [[maybe_unused]] static const bool installed = [] {
        install(SIGSEGV, replaced_segv);
        install(SIGBUS, replaced_bus);
        return true;
    }();
}

bool guarded_load(std::byte *to, const std::byte *memory, size_t size)
{
    return try_copy<load>(memory, to, memory, size) == 0 ||
           copy_by_pages(Way::load, memory, to, size);
}

bool guarded_store(std::byte *memory, const std::byte *from, size_t size)
{
    const uintptr_t fault = try_copy<store>(memory, memory, from, size);
    if (fault == 0)
        return true;
    // No byte is stored twice. The pages before the fault have theirs, unless it was one word.
    const auto start = reinterpret_cast<uintptr_t>(memory);
    const size_t done = size == kWord ? 0 : std::max(fault - fault % getpagesize(), start) - start;
    return copy_by_pages(Way::store, memory + done, from + done, size - done);
}

} // namespace shmverbs
