// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/trigger/deferred_op.hpp"

#include "util/copy.hpp"
#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

size_t words_for(size_t bytes)
{
    return (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t);
}

} // namespace

DeferredTransfer::DeferredTransfer(const Terms &on, Context &context, const Request &given,
                                   const KeyTable &regions)
    : Trigger(on, &context), context_(context), regions_(regions), request_(given),
      peer_(refer_to(given.peer)), counter_(hold(given.counter))
{
    Request &request = request_;
    const std::span descriptors(request.descriptors,
                                request.descriptors ? request.local.size() : 0);
    const bool injects = (request.flags & FI_INJECT) && request.kind != OpKind::receive &&
                         (request.kind != OpKind::read || (request.flags & FI_ATOMIC));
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
    ++context_.triggers.waiting;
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
        if (!descriptors_[index] || regions_.is_open(descriptors_[index], keys_[index]))
            continue;
        if (request_.flags & FI_HMEM)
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
        result = context_.post(request_);
    } catch (const std::exception &) {
        result = report_exception(FI_LOG_EP_DATA);
    }
    context_.triggers.fired += result != -FI_EAGAIN ? 1 : 0;
    if (result == 0 || result == -FI_EAGAIN)
        return result == 0;
    return fail(static_cast<int>(-result));
}

bool DeferredTransfer::fail(int error) noexcept
try {
    reject(error);
    return true;
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_DATA);
    return false;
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

bool DeferredUpdate::cancel() noexcept
{
    try {
        counter_->count_failure();
    } catch (const std::exception &) {
        report_exception(FI_LOG_CNTR);
    }
    return true;
}

} // namespace vcntr
