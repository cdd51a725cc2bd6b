// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A caller can be a user-level thread with 16 KiB of stack. dlopen, a search for devices and
// fprintf to stderr each take about that much, so they run on a stack of the provider's.
#pragma once

namespace vcntr {

void call_on_roomy_stack(void (*function)(void *), void *argument);

/// Runs the body in this thread, and passes on what it throws. It costs a few system calls. If no
/// stack can be mapped, the body runs on the caller's.
template <class Body>
void on_roomy_stack(Body body)
{
    call_on_roomy_stack([](void *erased) { (*static_cast<Body *>(erased))(); }, &body);
}

} // namespace vcntr
