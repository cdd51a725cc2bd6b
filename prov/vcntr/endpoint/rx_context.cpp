// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/rx_context.hpp"

namespace vcntr {

RxContext::RxContext(Services &services, std::function<Peer &()> self)
    : worker_(services.domain.worker),
      receives_directly_(services.iface.address().flags & Address::kDirectReceive),
      gpu_buffers_(services.domain.device, wire::kEagerLimit, kRemoteRead, services.chores,
                   worker_.timers()),
      queue(services.choice, services.control, writer),
      credit(services.status, services.domain.settings.unexpected_limit),
      multi(queue, matcher_.receives(false), writer),
      gpu(services.iface.caps(), services.registrar, gpu_buffers_, worker_.timers(), queue,
          services.control, std::move(self)),
      rendezvous(services.iface.caps(), services.registrar, queue, services.control, gpu),
      assembler(queue, rendezvous, credit),
      receiver(queue, matcher_, multi, rendezvous, assembler, gpu, credit, services.control),
      direct(services.domain.device, worker_, services.iface, services.registrar, queue),
      rma(services.domain.keys, services.groups, services.pool, services.control, services.status,
          writer),
      atomics(services.domain.keys, services.groups, rma, services.control)
{}

ssize_t RxContext::post(const Request &request)
{
    assert(worker_.lock().held());
    // A peek is to find what has arrived.
    if (queue.size() >= kMaxReceives || (request.flags & FI_PEEK)) {
        worker_.progress();
        if (queue.size() >= kMaxReceives)
            return -FI_EAGAIN;
    }
    return is_direct(request) ? direct.post(Request(request)) : receiver.post(request);
}

} // namespace vcntr
