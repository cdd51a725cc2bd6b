// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// An open device, and the wrappers that turn its methods into verbs.
#pragma once

#include "shmverbs/engine.hpp"

#include <type_traits>

namespace shmverbs {

struct Context : ibv_context {
    Context() : ibv_context{} {}

    static Context &of(ibv_context *context) { return *static_cast<Context *>(context); }

    Port port;
    Engine engine{port};
    std::vector<Counter *> counters; ///< oldest first
    uint32_t counters_made = 0;
};

/// The data-path entries of ibv_context_ops.
ibv_context_ops data_path();

namespace srd {
ibv_context_ops data_path();
/// Fills in the ibv_wr_* entries, with those of the IBV_QP_EX_WITH_* operations alone.
void give_builders(ibv_qp_ex &qp, uint64_t operations);
} // namespace srd

/// Makes a counter, with the context's lock held. Its own words stand in for those that are null.
ibv_comp_cntr *create_counter(Context &context, const ibv_comp_cntr_init_attr &attr,
                              const shmverbs_counter_word *count,
                              const shmverbs_counter_word *errors);

/// Fills in a caller's structure, which can be of an older or a newer size.
template <class Attr>
void copy_out(Attr *to, size_t size, const Attr &from)
{
    std::memset(to, 0, size);
    std::memcpy(to, &from, std::min(size, sizeof(from)));
}

/// Hands a list to `post` up to the first request that it refuses.
template <class Wr, class Post>
int post_each(Wr *wr, Wr **bad, Post post)
{
    for (; wr; wr = wr->next) {
        if (const int error = post(*wr)) [[unlikely]] {
            *bad = wr;
            return error;
        }
    }
    return 0;
}

/// Runs a verb that reports failure by an exception. One that returns nothing yields 0 or an errno,
/// and one that returns a pointer yields it or null. Both set errno on failure.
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

/// The same, for a body that takes the context and needs its lock.
template <class Body>
auto verb(ibv_context *raw, Body body) noexcept
{
    return verb([&] {
        Context &context = Context::of(raw);
        const Engine::Guard guard(context.engine);
        return body(context);
    });
}

} // namespace shmverbs
