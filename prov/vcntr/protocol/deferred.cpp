// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/deferred.hpp"

#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

size_t words_for(size_t bytes)
{
    return (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t);
}

} // namespace

DeferredTransfer::DeferredTransfer(const Terms &on, Endpoint &endpoint, const Call &call,
                                   Worker &worker)
    : Trigger(on, &endpoint), endpoint_(endpoint), regions_(worker.regions()), call_(call),
      counter_(hold(call.request.counter)), kept_(&worker.monitor().memory())
{
    AtomicRequest &request = call_.request;
    const std::span descriptors(request.descriptors,
                                request.descriptors ? request.local.size() : 0);
    const bool injects = (request.flags & FI_INJECT) && call.kind != Op::Kind::receive &&
                         (call.kind != Op::Kind::read || (request.flags & FI_ATOMIC));
    const size_t copies = !injects ? 0 : !request.local.empty() + !request.compares.empty();
    kept_.resize(words_for(request.local.size_bytes() + descriptors.size_bytes() +
                           request.remote.size_bytes() + request.compares.size_bytes() +
                           request.results.size_bytes() + copies * request.length));

    size_t offset = 0;
    const std::span local = keep(request.local, offset);
    const std::span compares = keep(request.compares, offset);
    request.local = local;
    request.compares = compares;
    request.remote = keep(request.remote, offset);
    request.results = keep(request.results, offset);
    descriptors_ = keep<void *>(descriptors, offset);
    request.descriptors = descriptors_.empty() ? nullptr : descriptors_.data();
    for (size_t index = 0; index < descriptors_.size(); ++index)
        if (descriptors_[index])
            keys_[index] = static_cast<const Region *>(descriptors_[index])->rkey();
    if (injects) {
        keep_data(local, offset);
        keep_data(compares, offset);
    }
    ++endpoint_.triggers.waiting;
}

template <class T>
std::span<T> DeferredTransfer::keep(std::span<const T> list, size_t &offset)
{
    T *place = reinterpret_cast<T *>(kept_.data() + words_for(offset));
    offset += list.size_bytes();
    return {place, std::uninitialized_copy(list.begin(), list.end(), place)};
}

void DeferredTransfer::keep_data(std::span<iovec> parts, size_t &offset)
{
    for (iovec &part : parts) {
        std::byte *place = reinterpret_cast<std::byte *>(kept_.data()) + offset;
        util::copy(place, std::exchange(part.iov_base, place), part.iov_len);
        offset += part.iov_len;
    }
}

/// A transfer can do without them, unless it is a GPU's.
void DeferredTransfer::forget_closed_regions()
{
    for (size_t index = 0; index < descriptors_.size(); ++index) {
        if (!descriptors_[index] || regions_.find(keys_[index]) == descriptors_[index])
            continue;
        if (call_.request.flags & FI_HMEM)
            throw Error(FI_EINVAL,
                        "a region was closed while a GPU's transfer waited for a counter");
        descriptors_[index] = nullptr;
    }
}

bool DeferredTransfer::fire() noexcept
{
    ssize_t result = 0;
    try {
        forget_closed_regions();
        result = endpoint_.post(call_);
    } catch (const std::exception &) {
        result = report_exception(FI_LOG_EP_DATA);
    }
    endpoint_.triggers.fired += result != -FI_EAGAIN ? 1 : 0;
    if (result == 0 || result == -FI_EAGAIN)
        return result == 0;
    try {
        fail(static_cast<int>(-result));
        return true;
    } catch (const std::exception &) {
        report_exception(FI_LOG_EP_DATA);
        return false;
    }
}

bool DeferredUpdate::fire() noexcept
{
    if (change_ == &Counter::set && !counter_->settled())
        return false;
    try {
        (*counter_.*change_)(value_);
    } catch (const std::exception &) {
        report_exception(FI_LOG_CNTR);
    }
    return true;
}

bool DeferredTransfer::cancel() noexcept
try {
    fail(FI_ECANCELED);
    return true;
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_DATA);
    return false;
}

bool DeferredUpdate::cancel() noexcept
{
    try {
        counter_->count_failure();
    } catch (const std::exception &) {
        report_exception(FI_LOG_CNTR);
    }
    return true;
}

ssize_t Endpoint::post(const Call &call)
{
    const AtomicRequest &request = call.request;
    if (request.flags & FI_ATOMIC)
        return atomic(*call.peer, request);
    switch (call.kind) {
    case Op::Kind::send:
        return send(*call.peer, request);
    case Op::Kind::write:
        return write(*call.peer, request);
    case Op::Kind::read:
        return read(*call.peer, request);
    default:
        return receive(request, {call.peer, request.tag, call.ignore});
    }
}

ssize_t Endpoint::defer(const Call &call, Counter &counter, const Trigger::Terms &terms)
{
    if (call.kind == Op::Kind::receive)
        if (const int error = check_direct(call.request, {call.peer, 0, 0}))
            return error;
    worker_.queue(counter, worker_.monitor().make<DeferredTransfer>(terms, *this, call, worker_));
    return 0;
}

void Endpoint::reject(const Call &call, int error)
{
    const Request &request = call.request;
    const OpPool::Draft op = ops_.take(call.kind);
    op->peer = call.kind == Op::Kind::receive ? nullptr : call.peer;
    op->context = request.context;
    op->flags = request.flags & ~FI_REMOTE_CQ_DATA;
    op->length = op->overflow = 0;
    op->selector.tag = request.tag;
    op->parent = nullptr;
    op->watched = true;
    op->group = &reporter_.group(call.kind);
    choose_meter(*op, request);
    reporter_.report(*op, {error});
}

bool Endpoint::cancel_triggered(const void *context)
{
    const Trigger::Owned found = worker_.monitor().take_operation(this, context);
    if (found)
        static_cast<DeferredTransfer &>(*found).fail(FI_ECANCELED);
    return found != nullptr;
}

} // namespace vcntr
