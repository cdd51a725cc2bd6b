// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/gpu_bounce.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

GpuBounce::GpuBounce(const Caps &caps, Registrar &registrar, BouncePool &buffers, TimerHeap &timers,
                     RxQueue &queue, ControlSender &control, std::function<Peer &()> self)
    : buffers_(buffers), queue_(queue), control_(control), self_(std::move(self)),
      reader_(caps, registrar, [this](RxRequest &rx, Outcome outcome) { finish(rx, outcome); }),
      buffer_timer_(timers, [this](util::Time) {
          for (util::Queue<RxRequest> waiting = std::exchange(unbuffered_, {}); !waiting.empty();)
              start(waiting.pop());
      })
{}

void GpuBounce::fill(RxRequest &rx, Bytes data)
{
    rx.peer_ref = refer_to(rx.peer);
    ++rx.peer->gpu_bounce.under_way;
    try {
        rx.read_from = refer_to(&self_());
        rx.bounce = buffers_.try_take();
        if (!rx.bounce)
            rx.copy = std::make_unique_for_overwrite<std::byte[]>(rx.length);
    } catch (const std::exception &) {
        return finish(rx, {-report_exception(FI_LOG_MR)});
    }
    std::memcpy(rx.bounce ? rx.bounce.data : rx.copy.get(), data.data(), rx.length);
    start(rx);
}

void GpuBounce::start(RxRequest &rx)
{
    if (!rx.bounce) {
        rx.bounce = buffers_.try_take();
        if (!rx.bounce) {
            unbuffered_.push(rx);
            return buffers_.await(buffer_timer_);
        }
        std::memcpy(rx.bounce.data, rx.copy.get(), rx.length);
    }
    rx.remote.add({reinterpret_cast<uintptr_t>(rx.bounce.data), rx.length, rx.bounce.rkey});
    rx.read_from->connection().retry();
    reader_.read(rx, *rx.read_from);
}

void GpuBounce::finish(RxRequest &rx, Outcome outcome)
{
    Peer &sender = *rx.peer;
    queue_.finish(rx, outcome);
    if (--sender.gpu_bounce.under_way == 0 && sender.gpu_bounce.barrier)
        control_.acknowledge(sender, ControlSender::Purpose::completion,
                             *std::exchange(sender.gpu_bounce.barrier, {}), 0);
}

void GpuBounce::take_barrier(Peer &sender, uint32_t sequence)
{
    if (sender.gpu_bounce.under_way > 0)
        sender.gpu_bounce.barrier = sequence;
    else
        control_.acknowledge(sender, ControlSender::Purpose::reply, sequence, 0);
}

} // namespace vcntr
