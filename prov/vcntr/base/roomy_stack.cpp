// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/base/roomy_stack.hpp"

#include <atomic>
#include <cstddef>
#include <exception>
#include <new>
#include <utility>

#include <sys/mman.h>
#include <ucontext.h>

namespace vcntr {
namespace {

/// A sanitizer must know every stack, and its own frames are too large for a small one anyway.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;
#elif defined(__has_feature)
constexpr bool kSanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool kSanitized = false;
#endif

/// It lies at the top of a mapping, with its stack below it and a guard at the bottom.
class Stack {
public:
    /// Null if there is no memory.
    static Stack *take()
    {
        if (Stack *stack = spare_.exchange(nullptr))
            return stack;
        void *start = mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED)
            return nullptr;
        mprotect(start, kGuard, PROT_NONE);
        return new (static_cast<std::byte *>(start) + kSize - sizeof(Stack)) Stack;
    }

    /// One is kept, so that a shortage of memory can still be logged.
    void give_back()
    {
        if (Stack *none = nullptr; !spare_.compare_exchange_strong(none, this))
            munmap(start(), kSize);
    }

    std::exception_ptr run(void (*function)(void *), void *argument)
    {
        function_ = function;
        argument_ = argument;
        getcontext(&callee_);
        callee_.uc_stack.ss_sp = start() + kGuard;
        callee_.uc_stack.ss_size = kSize - kGuard - sizeof(Stack);
        callee_.uc_link = &caller_;
        // glibc passes whole pointers here.
        makecontext(&callee_, reinterpret_cast<void (*)()>(enter), 1, this);
        swapcontext(&caller_, &callee_);
        return std::exchange(thrown_, nullptr);
    }

private:
    static constexpr size_t kSize = size_t{1} << 20;
    static constexpr size_t kGuard = size_t{64} << 10;

    static void enter(Stack *self)
    {
        try {
            self->function_(self->argument_);
        } catch (const std::exception &) {
            self->thrown_ = std::current_exception();
        }
    }

    std::byte *start() { return reinterpret_cast<std::byte *>(this + 1) - kSize; }

    static inline constinit std::atomic<Stack *> spare_ = nullptr;
    ucontext_t caller_{};
    ucontext_t callee_{};
    void (*function_)(void *) = nullptr;
    void *argument_ = nullptr;
    std::exception_ptr thrown_;
};

} // namespace

void call_on_roomy_stack(void (*function)(void *), void *argument)
{
    Stack *stack = kSanitized ? nullptr : Stack::take();
    if (!stack) {
        function(argument);
        return;
    }
    const std::exception_ptr thrown = stack->run(function, argument);
    stack->give_back();
    if (thrown)
        std::rethrow_exception(thrown);
}

} // namespace vcntr
