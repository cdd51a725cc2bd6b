// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// An open device, and the wrappers that turn its methods into verbs.
#pragma once

#include "shmverbs/core/device_thread.hpp"
#include "shmverbs/rc/transport.hpp"
#include "shmverbs/srd/transport.hpp"

#include <cstring>
#include <type_traits>

namespace shmverbs {

/// Owns the parts of an open device. Each uses only those that are declared before it.
struct Context : ibv_context {
    explicit Context(const Settings &settings) : ibv_context{}, port(settings) {}

    static Context &of(ibv_context *context) { return *static_cast<Context *>(context); }

    rc::Transport &rc() const
    {
        assert(!port.settings.is_srd());
        return static_cast<rc::Transport &>(*transport);
    }
    srd::Transport &srd() const
    {
        assert(port.settings.is_srd());
        return static_cast<srd::Transport &>(*transport);
    }

    Port port;
    Network network{port.settings.is_srd() ? kSrdLids : kUnicastLids};
    std::unique_ptr<Transport> transport = make_transport();
    Engine engine{port, *transport, network.events};
    std::vector<Counter *> counters; ///< oldest first
    uint32_t counters_made = 0;
    util::Fd link_down; ///< see link_down_sign()
    DeviceThread thread{port, network, *transport, engine};

private:
    std::unique_ptr<Transport> make_transport()
    {
        if (port.settings.is_srd())
            return std::make_unique<srd::Transport>(port, network);
        return std::make_unique<rc::Transport>(port, network);
    }
};

// Each transport has its own verbs that post and poll, which go into ibv_context::ops.
namespace rc {
ibv_context_ops context_ops();
}
namespace srd {
ibv_context_ops context_ops();
/// Fills in a QP's ibv_wr_* entries, for the given IBV_QP_EX_WITH_* operations.
void set_wr_builders(ibv_qp_ex &qp, uint64_t operations);
} // namespace srd

/// Makes a counter. The caller holds the lock. Where `count` or `errors` is null, the counter keeps
/// that value in its own memory.
ibv_comp_cntr *create_counter(Context &context, const ibv_comp_cntr_init_attr &attr,
                              const shmverbs_counter_word *count,
                              const shmverbs_counter_word *errors);

/// Fills in a caller's structure, which may be of an older or a newer size.
template <class Attr>
void copy_out(Attr *to, size_t size, const Attr &from)
{
    std::memset(to, 0, size);
    std::memcpy(to, &from, std::min(size, sizeof(from)));
}

/// Runs the body of a verb, which reports failure by an exception. If the body returns nothing, the
/// result is 0 or an errno. If it returns a pointer, the result is that or null. A failure also
/// sets errno.
template <class Body>
auto verb(Body body) noexcept
{
    using Result = std::invoke_result_t<Body>;
    try {
        if constexpr (std::is_void_v<Result>) {
            body();
            return 0;
        } else {
            return body();
        }
    } catch (const std::system_error &error) {
        errno = error.code().value();
    } catch (...) {
        errno = ENOMEM;
    }
    if constexpr (std::is_void_v<Result>)
        return int{errno};
    else
        return Result{};
}

/// The same, for a body that takes the context and runs under its lock.
template <class Body>
auto verb(ibv_context *raw, Body body) noexcept
{
    return verb([&] {
        Context &context = Context::of(raw);
        const util::Guard guard(context.port.lock);
        return body(context);
    });
}

/// If a test has injected that STALL fault, sleeps until the test clears or replaces it.
void stall(Context &context, shmverbs_fault_kind kind);

/// The same as verb(), for one that is a command to the firmware on a NIC.
template <class Body>
auto control_verb(ibv_context *raw, Body body) noexcept
{
    stall(Context::of(raw), SHMVERBS_FAULT_STALL_CONTROL);
    return verb(raw, body);
}

} // namespace shmverbs
